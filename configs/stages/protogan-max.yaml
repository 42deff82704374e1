# Table 3's ablation of the GAN.
extends: protogan
name: protogan-max
model:
  init_args:
    cptn: "{out}/cptn-max"
    pooling: max
