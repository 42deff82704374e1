extends: cptn-none
out: runs/ucf101
data: data.yaml
