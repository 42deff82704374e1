extends: contrastive
out: runs/cub
data: data.yaml
