# `fewforge dashboard` creates this view. `lines` are plotted against the epoch; `media` are tables and pictures.
name: fewforge
sections:
  Encoder and CPTN:
    lines: [train/loss, train/accuracy]
  tcGAN:
    lines: [train/generator_loss, train/discriminator_loss, train/kl]
  ProtoGAN:
    lines: [train/critic_distance, train/penalty, train/reconstruction, train/embedding]
  Gradient norms:
    lines:
      - gradient_norm/encoder
      - gradient_norm/cptn
      - gradient_norm/generator
      - gradient_norm/discriminator
      - gradient_norm/critic
  Held-out base classes:
    lines: [validation/one_shot_accuracy, validation/loss, validation/mean_distance]
  Results:
    media: [tables/results, figures/accuracy]
