extends: protogan-sample
out: runs/video-folder
data: data.yaml
