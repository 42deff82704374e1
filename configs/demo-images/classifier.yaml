# Episodes among the twelve novel classes.
name: classifier
out: runs/demo-images
data: data.yaml
model:
  class_path: lightning_modules.classifier.FewShotClassifier
  init_args:
    generators:
      tcgan: "{out}/tcgan"
      contrastive: "{out}/contrastive"
    methods: [image-only, text-only, multimodal, auto]
    shots: [1, 5]
    saved_method: multimodal
    note: The data is synthetic.
quick:
  model.episodes: 50
