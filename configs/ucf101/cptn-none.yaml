# Table 3's ablation of the CPTN.
name: cptn-none
out: runs/ucf101
data: data.yaml
model:
  class_path: lightning_modules.cptn.CPTN
  init_args:
    pooling: none
    learning_rate: 5.0e-3
    weight_decay: 5.0e-4
trainer:
  max_epochs: 50
  check_val_every_n_epoch: 5
quick:
  trainer.max_epochs: 20
