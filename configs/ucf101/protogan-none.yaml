# Table 3's ablation of the GAN.
name: protogan-none
out: runs/ucf101
data: data.yaml
model:
  class_path: lightning_modules.protogan.ProtoGAN
  init_args:
    condition: learned
    cptn: "{out}/cptn-none"
    pooling: none
    learning_rate: 1.0e-3
    weight_decay: 1.0e-4
trainer:
  max_epochs: 25
  check_val_every_n_epoch: 5
quick:
  trainer.max_epochs: 15
