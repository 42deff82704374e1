class_path: datamodules.image_text.ImageTextData
init_args:
  path: data/cub
  layout: cub
  backbone: "{out}/encoder/network-0.safetensors"
