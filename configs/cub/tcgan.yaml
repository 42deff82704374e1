extends: tcgan
out: runs/cub
data: data.yaml
