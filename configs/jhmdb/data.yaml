class_path: datamodules.video_features.VideoFeatureData
init_args:
  path: data/jhmdb
  novel_classes: 10
  split_by: source
  runs: 20
