# Class folders of videos. Each run takes half of the classes as novel.
class_path: datamodules.video_features.VideoFeatureData
init_args:
  path: data/videos
  split_by: source
  runs: 5
