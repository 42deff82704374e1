extends: cptn
out: runs/ucf101
data: data.yaml
