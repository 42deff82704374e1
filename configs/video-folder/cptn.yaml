extends: cptn
out: runs/video-folder
data: data.yaml
