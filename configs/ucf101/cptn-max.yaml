extends: cptn-max
out: runs/ucf101
data: data.yaml
