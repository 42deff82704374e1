extends: protogan-max
out: runs/hmdb51
data: data.yaml
