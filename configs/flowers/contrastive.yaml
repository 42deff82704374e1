extends: contrastive
out: runs/flowers
data: data.yaml
