extends: tcgan
out: runs/demo-images
data: data.yaml
model:
  init_args:
    batch_size: 32
trainer:
  max_epochs: 60
quick:
  trainer.max_epochs: 2
