# Table 3's ablation of the CPTN.
extends: cptn
name: cptn-none
model:
  init_args:
    pooling: none
