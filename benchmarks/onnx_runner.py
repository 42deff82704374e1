"""Runs an exported file as another program would, with onnxruntime, numpy and Pillow alone.

It takes the file and a JSON list of pictures, and prints each picture's answer, probabilities and CPU seconds.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
import onnxruntime
from PIL import Image, ImageOps


def main() -> None:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(sys.argv[1], options)
    metadata = session.get_modelmeta().custom_metadata_map
    classes, side = json.loads(metadata["classes"]), int(metadata["least_side"])
    for path, draft in json.loads(Path(sys.argv[2]).read_text()):
        start = time.process_time()
        with Image.open(path) as picture:
            if draft:
                picture.draft("RGB", (side, side))
            image = np.asarray(ImageOps.exif_transpose(picture).convert("RGB"))
        probabilities, familiar, _ = session.run(None, {"image": image})
        answer = {"label": classes[probabilities.argmax()], "probabilities": probabilities.tolist()}
        print(json.dumps(answer | {"familiar": bool(familiar), "seconds": time.process_time() - start}))


if __name__ == "__main__":
    main()
