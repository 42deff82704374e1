extends: protogan
out: runs/hmdb51
data: data.yaml
