# Full precision.
trainer:
  precision: 32-true
