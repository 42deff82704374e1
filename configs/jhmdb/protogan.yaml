extends: protogan
out: runs/jhmdb
data: data.yaml
