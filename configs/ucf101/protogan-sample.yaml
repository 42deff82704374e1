extends: protogan-sample
out: runs/ucf101
data: data.yaml
