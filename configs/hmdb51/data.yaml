# The paper splits by clip, which puts clips of one source video on both sides and inflates accuracy.
class_path: datamodules.video_features.VideoFeatureData
init_args:
  path: data/hmdb51
  paper_backbone: c3d:data/c3d.pickle
  novel_classes: 25
  split_by: clip
  runs: 20
