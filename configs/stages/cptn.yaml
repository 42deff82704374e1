# The video paper's CPTN (Section 4.1).
name: cptn
model:
  class_path: lightning_modules.cptn.CPTN
  init_args:
    pooling: average
    learning_rate: 5.0e-3
    weight_decay: 5.0e-4
trainer:
  max_epochs: 50
  check_val_every_n_epoch: 5
quick:
  trainer.max_epochs: 20
