# The generator with one hidden layer in place of the convolutions.
name: tcgan-mlp
out: runs/flowers
data: data.yaml
model:
  class_path: lightning_modules.tcgan.TcGAN
  init_args:
    body: mlp
    learning_rate: 2.0e-4
trainer:
  max_epochs: 500
  check_val_every_n_epoch: 10
quick:
  trainer.max_epochs: 30
