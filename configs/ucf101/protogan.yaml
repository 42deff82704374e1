extends: protogan
out: runs/ucf101
data: data.yaml
