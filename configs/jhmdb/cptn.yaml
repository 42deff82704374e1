extends: cptn
out: runs/jhmdb
data: data.yaml
