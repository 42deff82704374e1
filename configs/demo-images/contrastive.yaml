extends: contrastive
out: runs/demo-images
data: data.yaml
trainer:
  max_epochs: 60
quick:
  trainer.max_epochs: 2
