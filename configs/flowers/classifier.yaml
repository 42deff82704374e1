# The paper's protocol (Section 4.3). A way of null takes all novel classes.
name: classifier
out: runs/flowers
data: data.yaml
model:
  class_path: lightning_modules.classifier.FewShotClassifier
  init_args:
    generators:
      tcgan: "{out}/tcgan"
      contrastive: "{out}/contrastive"
    methods: [image-only, text-only, multimodal, auto]
    shots: [1, 2, 5, 10, 20]
    ways: [null, 5]
    episodes: 600
    ablations:
      - {variant: MLP body, method: multimodal, stage: "{out}/tcgan-mlp", ways: [null, 5], shots: [1, 5]}
    saved_method: multimodal
    paper: flowers
quick:
  model.episodes: 100
