extends: cptn
out: runs/demo-videos
data: data.yaml
model:
  init_args:
    hidden: 128
    batch_size: 32
trainer:
  max_epochs: 30
quick:
  trainer.max_epochs: 2
