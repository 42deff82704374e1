# The learned generator that `auto` weighs. It is not part of the paper.
name: contrastive
model:
  class_path: lightning_modules.contrastive.ContrastiveGeneration
trainer:
  max_epochs: 30
  check_val_every_n_epoch: 5
quick:
  trainer.max_epochs: 10
