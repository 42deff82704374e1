extends: cptn
out: runs/hmdb51
data: data.yaml
