extends: tcgan
out: runs/flowers
data: data.yaml
