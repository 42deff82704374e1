# The default where the device has bfloat16 instructions.
trainer:
  precision: bf16-mixed
