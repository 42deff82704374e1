extends: protogan-none
out: runs/ucf101
data: data.yaml
