# The paper's generator.
name: tcgan
out: runs/demo-images
data: data.yaml
model:
  class_path: lightning_modules.tcgan.TcGAN
  init_args:
    batch_size: 32
trainer:
  max_epochs: 60
  check_val_every_n_epoch: 10
quick:
  trainer.max_epochs: 2
