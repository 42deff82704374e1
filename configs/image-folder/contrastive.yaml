extends: contrastive
out: runs/image-folder
data: data.yaml
