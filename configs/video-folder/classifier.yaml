extends: generalized
out: runs/video-folder
data: data.yaml
