# Learns captions to features on the base classes.
name: tcgan
out: runs/image-folder
data: data.yaml
model:
  class_path: lightning_modules.tcgan.TcGAN
  init_args:
    body: mlp
trainer:
  max_epochs: 200
  check_val_every_n_epoch: 10
quick:
  trainer.max_epochs: 30
