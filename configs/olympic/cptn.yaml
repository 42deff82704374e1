extends: cptn
out: runs/olympic
data: data.yaml
