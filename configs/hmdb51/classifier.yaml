extends: generalized
out: runs/hmdb51
data: data.yaml
evaluation:
  paper: hmdb51
