# A narrower CPTN.
name: cptn
out: runs/demo-videos
data: data.yaml
model:
  class_path: lightning_modules.cptn.CPTN
  init_args:
    hidden: 128
    batch_size: 32
trainer:
  max_epochs: 30
quick:
  trainer.max_epochs: 2
