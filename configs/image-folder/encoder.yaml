extends: encoder
out: runs/image-folder
data: data.yaml
