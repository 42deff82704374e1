# Episodes among the novel classes: those in testclasses.txt, or a seeded half.
name: classifier
out: runs/image-folder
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
quick:
  model.episodes: 100
