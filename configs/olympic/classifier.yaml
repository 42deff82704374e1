extends: generalized
out: runs/olympic
data: data.yaml
evaluation:
  paper: olympic
