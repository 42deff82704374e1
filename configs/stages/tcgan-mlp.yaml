# The generator with one hidden layer in place of the convolutions.
extends: tcgan
name: tcgan-mlp
model:
  init_args:
    body: mlp
