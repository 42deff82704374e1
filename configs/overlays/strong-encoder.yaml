# A stronger recipe for the paper's encoder, for `pipeline`. It also learns from the captions of base images.
encoder:
  model:
    learning_rate: 3.0e-3
    schedule: cosine
    weight_decay: 0.1
    label_smoothing: 0.1
    least_crop_area: 0.3
    colour_jitter: 0.2
    caption_weight: 1.0
    dense_layers: 0
