# Class folders with a caption file beside each image. To train the encoder from scratch instead, set
# backbone: "{out}/encoder/network-0.safetensors"
class_path: datamodules.image_text.ImageTextData
init_args:
  path: data/images
  layout: folders
  backbone: facebook/dinov2-small
