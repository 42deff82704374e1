# For GPUs without bfloat16. On a CPU, Lightning turns it into bf16-mixed.
trainer:
  precision: 16-mixed
