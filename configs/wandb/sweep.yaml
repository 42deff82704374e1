# Tunes the tcGAN on held-out base classes of CUB: `wandb sweep configs/wandb/sweep.yaml`, then `wandb agent ID`.
# It expects the encoder of `pipeline cub --out runs/cub --data.validation_classes 20`.
program: cli.py
project: fewforge
method: bayes
metric: {name: validation/one_shot_accuracy, goal: maximize}
parameters:
  model.learning_rate: {distribution: log_uniform_values, min: 0.00005, max: 0.001}
  model.kl_weight: {values: [0.5, 1, 2, 4]}
  model.body: {values: [convolutions, mlp]}
command:
  - ${env}
  - ${interpreter}
  - ${program}
  - fit
  - --config=configs/cub/tcgan.yaml
  - --name=sweep
  - --wandb=fewforge
  - --data.validation_classes=20
  - --trainer.max_epochs=50
  - ${args}
