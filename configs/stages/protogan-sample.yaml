# The GAN of the Sample-Proto baseline.
extends: protogan
name: protogan-sample
model:
  init_args:
    condition: sample
    cptn: null
