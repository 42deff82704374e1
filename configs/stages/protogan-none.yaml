# Table 3's ablation of the GAN.
extends: protogan
name: protogan-none
model:
  init_args:
    cptn: "{out}/cptn-none"
    pooling: none
