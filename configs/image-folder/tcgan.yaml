extends: tcgan
out: runs/image-folder
data: data.yaml
model:
  init_args:
    body: mlp
trainer:
  max_epochs: 200
