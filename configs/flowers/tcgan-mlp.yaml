extends: tcgan-mlp
out: runs/flowers
data: data.yaml
