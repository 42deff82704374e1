extends: encoder
out: runs/demo-images
data: data.yaml
model:
  init_args:
    image_size: 56
    batch_size: 32
    schedule: cosine
    least_crop_area: 0.7
    caption_weight: 1.0
    dense_layers: 0
trainer:
  max_epochs: 40
quick:
  trainer.max_epochs: 2
  model.image_size: 32
