extends: encoder
out: runs/flowers
data: data.yaml
