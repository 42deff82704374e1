class_path: datamodules.image_text.ImageTextData
init_args:
  path: data/flowers
  layout: flowers
  backbone: "{out}/encoder/network-0.safetensors"
