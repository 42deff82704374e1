# The GAN of the Sample-Proto baseline.
name: protogan-sample
out: runs/demo-videos
data: data.yaml
model:
  class_path: lightning_modules.protogan.ProtoGAN
  init_args:
    condition: sample
    hidden: 128
    batch_size: 32
trainer:
  max_epochs: 80
quick:
  trainer.max_epochs: 2
