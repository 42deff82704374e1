# Seen and novel classes together.
name: classifier
out: runs/demo-videos
data: data.yaml
model:
  class_path: lightning_modules.classifier.FewShotClassifier
  init_args:
    generators:
      protogan: "{out}/protogan"
      protogan-sample: "{out}/protogan-sample"
    methods: [base, base-balanced, heuristic-proto, sample-proto, learned-proto, auto]
    shots: [1, 5]
    saved_method: learned-proto
    note: The data is synthetic.
