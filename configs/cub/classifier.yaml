# The paper's protocol (Section 4.3). A way of null takes all novel classes.
name: classifier
out: runs/cub
data: data.yaml
model:
  class_path: lightning_modules.classifier.FewShotClassifier
  init_args:
    generators:
      tcgan: "{out}/tcgan"
      contrastive: "{out}/contrastive"
    methods: [image-only, text-only, multimodal, auto]
    shots: [1, 2, 5, 10, 20]
    ways: [null, 20, 10, 5]
    episodes: 600
    ablations:
      - {variant: MLP body, method: multimodal, stage: "{out}/tcgan-mlp", ways: [null, 5], shots: [1, 5]}
      - {variant: 1 caption, method: multimodal, captions: 1, ways: [null], shots: [1, 2, 5]}
      - {variant: 2 captions, method: multimodal, captions: 2, ways: [null], shots: [1, 2, 5]}
      - {variant: 5 captions, method: multimodal, captions: 5, ways: [null], shots: [1, 2, 5]}
    saved_method: multimodal
    paper: cub
    figures: true
quick:
  model.episodes: 100
