# Runs only if data.yaml names this stage's network as the backbone.
name: encoder
out: runs/image-folder
data: data.yaml
model:
  class_path: lightning_modules.encoder.EncoderPretraining
  init_args:
    image_size: 224
trainer:
  max_epochs: 200
  check_val_every_n_epoch: 5
quick:
  trainer.max_epochs: 10
  model.image_size: 64
