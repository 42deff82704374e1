extends: tcgan-mlp
out: runs/cub
data: data.yaml
