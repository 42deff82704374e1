# The video paper's protocol (Section 4.2): seen and novel classes together.
extends: classifier
evaluation:
  generators:
    protogan: "{out}/protogan"
    protogan-sample: "{out}/protogan-sample"
  methods:
    - base
    - base-balanced
    - heuristic-proto
    - sample-proto
    - {method: learned-proto, shots: [1, 2, 3, 4, 5]}
    - base-offset
    - anchored-proto
    - auto
  shots: [1, 3, 5]
  ablations:
    - {variant: without pruning, method: learned-proto, pruned: false, shots: [1, 5]}
  saved_method: learned-proto
