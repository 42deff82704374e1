# The video paper's GAN (Section 4.1). It serves Learned-Proto and Heuristic-Proto.
name: protogan
model:
  class_path: lightning_modules.protogan.ProtoGAN
  init_args:
    condition: learned
    cptn: "{out}/cptn"
    pooling: average
    learning_rate: 1.0e-3
    weight_decay: 1.0e-4
trainer:
  max_epochs: 25
  check_val_every_n_epoch: 5
quick:
  trainer.max_epochs: 15
