# A narrower GAN, with more epochs as these are short.
name: protogan
out: runs/demo-videos
data: data.yaml
model:
  class_path: lightning_modules.protogan.ProtoGAN
  init_args:
    cptn: "{out}/cptn"
    hidden: 128
    batch_size: 32
trainer:
  max_epochs: 80
quick:
  trainer.max_epochs: 2
