extends: episodes
out: runs/cub
data: data.yaml
evaluation:
  shots: [1, 2, 5, 10, 20]
  ways: [null, 20, 10, 5] # Null takes all novel classes.
  ablations:
    - {variant: MLP body, method: multimodal, stage: "{out}/tcgan-mlp", ways: [null, 5], shots: [1, 5]}
    - {variant: 1 caption, method: multimodal, captions: 1, ways: [null], shots: [1, 2, 5]}
    - {variant: 2 captions, method: multimodal, captions: 2, ways: [null], shots: [1, 2, 5]}
    - {variant: 5 captions, method: multimodal, captions: 5, ways: [null], shots: [1, 2, 5]}
  paper: cub
  figures: true
