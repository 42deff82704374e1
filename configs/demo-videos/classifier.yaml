extends: generalized
out: runs/demo-videos
data: data.yaml
evaluation:
  methods: [base, base-balanced, heuristic-proto, sample-proto, learned-proto, anchored-proto, auto]
  shots: [1, 5]
  ablations: []
  note: The data is synthetic.
