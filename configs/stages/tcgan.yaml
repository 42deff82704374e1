# The image paper's generator (Section 4.2).
name: tcgan
model:
  class_path: lightning_modules.tcgan.TcGAN
  init_args:
    body: convolutions
    learning_rate: 2.0e-4
trainer:
  max_epochs: 500
  check_val_every_n_epoch: 10
quick:
  trainer.max_epochs: 30
