"""Reading images, videos, captions and the folders that hold them."""
