# The paper's generalized protocol (Section 4.2).
name: classifier
out: runs/video-folder
data: data.yaml
model:
  class_path: lightning_modules.classifier.FewShotClassifier
  init_args:
    generators:
      protogan: "{out}/protogan"
      protogan-sample: "{out}/protogan-sample"
    methods:
      - base
      - base-balanced
      - heuristic-proto
      - sample-proto
      - learned-proto
      - auto
    shots: [1, 3, 5]
    ablations:
      - {variant: without pruning, method: learned-proto, pruned: false, shots: [1, 5]}
    saved_method: learned-proto
