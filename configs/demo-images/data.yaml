# The synthetic pictures that `fewforge demo` draws.
class_path: datamodules.image_text.ImageTextData
init_args:
  path: runs/demo/data/images
  backbone: "{out}/encoder/network-0.safetensors"
  text_encoder: hashed
  novel_classes: 12
  validation_classes: 6
