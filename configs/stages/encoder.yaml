# The image paper's encoder and recipe (Section 4.2).
name: encoder
model:
  class_path: lightning_modules.encoder.EncoderPretraining
  init_args:
    image_size: 224
    learning_rate: 1.0e-3
trainer:
  max_epochs: 200
  check_val_every_n_epoch: 5
quick:
  trainer.max_epochs: 10
  model.image_size: 64
