# The GAN of the Sample-Proto baseline.
name: protogan-sample
out: runs/video-folder
data: data.yaml
model:
  class_path: lightning_modules.protogan.ProtoGAN
  init_args:
    condition: sample
    learning_rate: 1.0e-3
    weight_decay: 1.0e-4
trainer:
  max_epochs: 25
  check_val_every_n_epoch: 5
quick:
  trainer.max_epochs: 15
