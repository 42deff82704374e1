"""Scripts on transformers, ONNX Runtime, OpenVINO and scikit-learn.

A `plain` one is what the libraries' own examples lead to. A `tuned` one has our allocator, the fastest precision of
its library and the faster of its two attentions. It also prepares its pixels directly, on threads, a batch ahead.
"""

import sys

if __name__ == "__main__" and sys.argv[1] == "tuned":
    from fewforge.allocator import keep_freed_memory

    keep_freed_memory()

import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch.nn import functional as F

DINO, SIGLIP = "facebook/dinov2-small", "google/siglip-base-patch16-224"
COLOURS = {DINO: ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)), SIGLIP: ((0.5,) * 3, (0.5,) * 3)}
SIDE, BATCH = 224, 8
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
COPIES = (Image.Transpose.FLIP_LEFT_RIGHT, Image.Transpose.ROTATE_90, Image.Transpose.ROTATE_270)


def model_class(name):
    import transformers

    return transformers.SiglipVisionModel if name == SIGLIP else transformers.Dinov2Model


def fastest_dtype():
    return torch.bfloat16 if DEVICE == "cuda" or torch.cpu._is_avx512_bf16_supported() else torch.float32


def plain_network(name):
    """From a list of pictures to their features. It squeezes each picture to a square, as fewforge does."""
    from transformers import AutoImageProcessor

    model = model_class(name).from_pretrained(name).to(DEVICE)
    processor = AutoImageProcessor.from_pretrained(name, do_center_crop=False, size={"height": SIDE, "width": SIDE})
    return lambda pictures: model(**processor(pictures, return_tensors="pt").to(DEVICE)).pooler_output.cpu()


def pixels_of(name, pictures):
    mean, deviation = map(torch.tensor, COLOURS[name])
    return torch.from_numpy(np.stack(pictures)).float().div_(255 * deviation).sub_(mean / deviation).movedim(3, 1)


def tuned_network(name):
    dtype = fastest_dtype()
    attention = "eager" if (DEVICE, dtype) == ("cpu", torch.bfloat16) else "sdpa"
    model = model_class(name).from_pretrained(name, dtype=dtype, attn_implementation=attention).to(DEVICE)
    return lambda pictures: model(pixels_of(name, pictures).to(DEVICE, dtype)).pooler_output.float().cpu()


def export_onnx(name, file):
    """The float32 graph, and beside it one with ONNX Runtime's dynamic int8 products."""
    from onnxruntime.quantization import quantize_dynamic

    class Pooled(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = model_class(name).from_pretrained(name)

        def forward(self, pixels):
            return self.model(pixels).pooler_output

    blank = torch.zeros(BATCH, 3, SIDE, SIDE)
    torch.onnx.export(Pooled().eval(), (blank,), file, input_names=["pixels"], opset_version=20, dynamo=False)
    quantize_dynamic(file, file.with_suffix(".int8"), per_channel=True, op_types_to_quantize=["MatMul"])


def onnx_runtime_network(name, file):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"])
    return lambda pictures: torch.from_numpy(
        session.run(None, {"pixels": pixels_of(name, pictures).contiguous().numpy()})[0]
    )


def openvino_network(name, file):
    from fewforge.fast.graphs import openvino  # Its own import would report to its makers.

    settings = {"INFERENCE_NUM_THREADS": torch.get_num_threads(), "CACHE_DIR": str(file.parent / "compiled")}
    settings["INFERENCE_PRECISION_HINT"] = "bf16" if fastest_dtype() == torch.bfloat16 else "f32"
    model = openvino().Core().compile_model(file, "CPU", settings)
    return lambda pictures: torch.from_numpy(model(pixels_of(name, pictures).contiguous().numpy())[0])


@torch.inference_mode()
def features_of(networks, paths, tuned, copies=()):
    """Each network's unit features side by side. Every file's `copies` follow it."""

    def pictures_of(path):
        picture = Image.open(path).convert("RGB")
        picture = picture.resize((SIDE, SIDE), Image.Resampling.BICUBIC) if tuned else picture
        return [picture, *map(picture.transpose, copies)]

    rows, batch = [], []
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        for number, pictures in enumerate((pool.map if tuned and len(paths) > 1 else map)(pictures_of, paths), 1):
            if len(batch := batch + pictures) >= BATCH or number == len(paths):
                rows.append(torch.cat([F.normalize(network(batch)) for network in networks], 1))
                batch = []
    return torch.cat(rows)


class Script:
    """A classifier on both networks."""

    def __init__(self, side):
        self.tuned = side == "tuned"
        self.networks = [(tuned_network if self.tuned else plain_network)(name) for name in (DINO, SIGLIP)]

    def teach(self, folder, file):
        from sklearn.linear_model import LogisticRegression

        paths = sorted(folder.glob("*/*"))
        labels = np.repeat([path.parent.name for path in paths], 1 + len(COPIES))
        fit = LogisticRegression(C=100).fit(features_of(self.networks, paths, self.tuned, COPIES).numpy(), labels)
        file.write_bytes(pickle.dumps((fit.classes_, fit.coef_, fit.intercept_)))

    def predict(self, taught, path):
        classes, weight, bias = taught
        return classes[(features_of(self.networks, [path], self.tuned).numpy() @ weight.T + bias).argmax()]


if __name__ == "__main__":  # SIDE teach FILE FOLDER, or SIDE classify FILE PICTURE
    script, (stored, given) = Script(sys.argv[1]), map(Path, sys.argv[3:])
    if sys.argv[2] == "teach":
        script.teach(given, stored)
    else:
        print(script.predict(pickle.loads(stored.read_bytes()), given))
