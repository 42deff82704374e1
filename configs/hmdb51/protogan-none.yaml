extends: protogan-none
out: runs/hmdb51
data: data.yaml
