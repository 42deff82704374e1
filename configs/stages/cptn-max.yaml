# Table 3's ablation of the CPTN.
extends: cptn
name: cptn-max
model:
  init_args:
    pooling: max
