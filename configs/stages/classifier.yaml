# The linear layer of the video paper (Section 3.4), for every method that has one.
name: classifier
model:
  class_path: lightning_modules.classifier.FewShotClassifier
  init_args:
    learning_rate: 1.0e-3
    batch_size: 256
trainer:
  max_epochs: 30
