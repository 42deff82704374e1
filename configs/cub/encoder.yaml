extends: encoder
out: runs/cub
data: data.yaml
