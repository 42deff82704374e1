extends: generalized
out: runs/ucf101
data: data.yaml
evaluation:
  paper: ucf101
