# Log to this W&B project.
wandb: fewforge
