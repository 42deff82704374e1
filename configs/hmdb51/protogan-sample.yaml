extends: protogan-sample
out: runs/hmdb51
data: data.yaml
