extends: cptn-none
out: runs/hmdb51
data: data.yaml
