# The image paper's protocol (Section 4.3): episodes among the novel classes.
extends: classifier
evaluation:
  generators:
    tcgan: "{out}/tcgan"
    contrastive: "{out}/contrastive"
  methods: [image-only, text-only, multimodal, auto]
  shots: [1, 5]
  episodes: 600
  text_weight: 1.0
  saved_method: multimodal
quick:
  evaluation.episodes: 100
