extends: protogan
out: runs/video-folder
data: data.yaml
