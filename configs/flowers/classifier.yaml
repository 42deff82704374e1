extends: episodes
out: runs/flowers
data: data.yaml
evaluation:
  shots: [1, 2, 5, 10, 20]
  ways: [null, 5] # Null takes all novel classes.
  ablations:
    - {variant: MLP body, method: multimodal, stage: "{out}/tcgan-mlp", ways: [null, 5], shots: [1, 5]}
  paper: flowers
