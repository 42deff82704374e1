# The synthetic clips that `fewforge demo` draws.
class_path: datamodules.video_features.VideoFeatureData
init_args:
  path: runs/demo/data/videos
  backbone: runs/demo/images/encoder/network-0.safetensors
  novel_classes: 6
  runs: 3
