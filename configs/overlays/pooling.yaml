# ProtoGAN's Table 3, for `pipeline ucf101` and `pipeline hmdb51`. Each row needs a CPTN and a GAN of its own.
classifier:
  evaluation:
    ablations+:
      - {variant: max pooling, method: learned-proto, stage: "{out}/protogan-max", shots: [1, 5]}
      - {variant: no pooling, method: learned-proto, stage: "{out}/protogan-none", shots: [1, 5]}
