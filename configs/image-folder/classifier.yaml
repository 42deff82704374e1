extends: episodes
out: runs/image-folder
data: data.yaml
