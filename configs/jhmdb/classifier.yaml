extends: generalized
out: runs/jhmdb
data: data.yaml
