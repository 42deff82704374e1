extends: protogan-sample
out: runs/jhmdb
data: data.yaml
