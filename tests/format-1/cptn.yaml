name: cptn
model:
  class_path: lightning_modules.cptn.CPTN
  init_args: {hidden: 8, batch_size: 32}
data:
  class_path: datamodules.video_features.VideoFeatureData
  init_args: {path: features.npz, backbone: none, novel_classes: 3}
trainer:
  precision: 32-true
