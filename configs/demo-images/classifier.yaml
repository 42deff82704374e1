extends: episodes
out: runs/demo-images
data: data.yaml
evaluation:
  note: The data is synthetic.
quick:
  evaluation.episodes: 50
