"""Small synthetic inputs, in the formats that users have."""

import io
import json
import os
import pickle
import random
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch
from scipy.io import savemat

from fewforge.backbones.resnet import HalfResNet
from fewforge.features import FeatureSet
from fewforge.media.synthetic import draw_frames, kinds
from fewforge.utils.storage import load_network, save_network

ROOT = Path(__file__).parents[1]


def command(*arguments, **environment):
    """Run a command in a process of its own."""
    words = [sys.executable, ROOT / "cli.py", *map(str, arguments)]
    return subprocess.run(words, capture_output=True, text=True, env=os.environ | environment, timeout=400)


def image_pipeline(data, out, *more):
    keys = ["--data.novel_classes=3", "--data.validation_classes=2", "--model.batch_size=8"]
    return ["pipeline", "demo-images", f"--data={data}", f"--out={out}", "--quick", *keys, *map(str, more)]


def video_pipeline(data, out, *more):
    return [
        "pipeline",
        "demo-videos",
        f"--data={data}",
        f"--out={out}",
        "--quick",
        "--model.hidden=32",
        *map(str, more),
    ]


def results_of(out):
    return json.loads((out / "results.json").read_text())["results"]


def weights_of(out, stage, run=0):
    return load_network(out / stage / f"network-{run}.safetensors").state_dict()


def captioned_features(classes=40, each=24, width=32, novel=10, text_noise=0.5, seed=0):
    """Examples vary mostly along a few directions that all classes share. Captions give a noisy view of the class."""
    rng = np.random.default_rng(seed)
    labels = np.arange(classes).repeat(each)
    centres = rng.normal(size=(classes, width))[labels]
    features = (
        centres + rng.normal(size=centres.shape) + rng.normal(size=(len(labels), 3)) @ rng.normal(size=(3, width))
    )
    text = (centres @ rng.normal(size=(width, 24)) / width**0.5)[:, None] + text_noise * rng.normal(
        size=(len(labels), 3, 24)
    )
    return FeatureSet.from_arrays(
        features, [f"class {label:03}" for label in labels], text, novel=labels >= classes - novel
    )


def clip_features(classes=14, sources=8, width=32, signed=True, seed=0):
    """Three look-alike clips from each source."""
    rng = np.random.default_rng(seed)
    labels, groups = np.arange(classes).repeat(3 * sources), np.arange(classes * sources).repeat(3)
    features = rng.normal(size=(classes, width))[labels] + rng.normal(size=(classes * sources, width))[groups]
    features += 0.3 * rng.normal(size=features.shape)
    return FeatureSet.from_arrays(
        features if signed else features.clip(0), [f"action {label:03}" for label in labels], groups=groups
    )


def picture(number=0, seed=0):
    return draw_frames(kinds(72)[number % 72], random.Random(f"{number} {seed}"))[0]


def random_encoder(path):
    torch.manual_seed(0)
    network = HalfResNet(32, dense_layers=0)
    network(
        torch.from_numpy(np.stack([picture(number).resize((32, 32)) for number in range(32)])).permute(0, 3, 1, 2) / 255
    )
    save_network(network, path)
    return path


def _save_with_processor(model, folder, processor):
    with torch.no_grad():
        for weight in model.parameters():  # Fresh biases and scales are all alike, which would hide a mix-up.
            weight.add_(0.05 * torch.randn_like(weight))
    model.save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text(json.dumps(processor))
    return folder


def tiny_dino(folder):
    from transformers import Dinov2Config, Dinov2Model

    torch.manual_seed(0)
    model = Dinov2Model(
        Dinov2Config(hidden_size=32, num_hidden_layers=2, num_attention_heads=2, image_size=48, patch_size=8)
    )
    return _save_with_processor(
        model, folder, {"size": {"shortest_edge": 40}, "do_center_crop": True, "crop_size": {"height": 32, "width": 32}}
    )


def tiny_siglip(folder):
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast, SiglipConfig, SiglipModel

    words = ["<pad>", "<unk>", *sorted({word for kind in kinds(72) for word in kind.name.split()})]
    tokenizer = Tokenizer(models.WordLevel({word: index for index, word in enumerate(words)}, "<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="<pad>", unk_token="<unk>").save_pretrained(folder)
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = SiglipConfig(
        text_config=sizes
        | {"vocab_size": len(words), "max_position_embeddings": 16, "bos_token_id": None, "eos_token_id": None},
        vision_config=sizes | {"image_size": 32, "patch_size": 8},
    )
    return _save_with_processor(SiglipModel(config), folder, {"size": {"height": 32, "width": 32}})


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def encoded(image, kind="JPEG", **options):
    image.save(data := io.BytesIO(), kind, **options)
    return data.getvalue()


def write_cub(root, classes=6, each=3, novel=2, captions=True):
    folder, names = root / "CUB_200_2011", [f"{number:03}.Bird_{number}" for number in range(1, classes + 1)]
    files = [(label, f"{name}/Bird_{label}_{index:04}") for label, name in enumerate(names, 1) for index in range(each)]
    for number, (label, stem) in enumerate(files):
        write(folder / "images" / f"{stem}.jpg", encoded(picture(label, number)))
        if captions:
            write(
                root / "text_c10" / f"{stem}.txt",
                "".join(f"a {kinds(72)[label % 72].name}\ufffd\ufffdbird {line}\n\n" for line in range(10)),
            )
    write(folder / "classes.txt", "".join(f"{number} {name}\n" for number, name in enumerate(names, 1)))
    write(folder / "images.txt", "".join(f"{number} {stem}.jpg\n" for number, (_, stem) in enumerate(files, 1)))
    write(
        folder / "image_class_labels.txt", "".join(f"{number} {label}\n" for number, (label, _) in enumerate(files, 1))
    )
    write(
        folder / "bounding_boxes.txt", "".join(f"{number} 4.0 6.0 50.0 52.0\n" for number in range(1, len(files) + 1))
    )
    if novel:
        write(root / "testclasses.txt", "\r\n".join(names[-novel:]))
    return [stem for _, stem in files]


def write_flowers(root, classes=5, each=3, novel=2):
    labels = list(range(classes, 0, -1)) * each
    for number, label in enumerate(labels, 1):
        write(root / "jpg" / f"image_{number:05}.jpg", encoded(picture(label, number)))
        write(
            root / "text_c10" / f"class_{label:05}" / f"image_{number:05}.txt",
            f"a {kinds(72)[label % 72].name} flower\n",
        )
    savemat(root / "imagelabels.mat", {"labels": np.array([labels], np.uint8)})
    write(root / "testclasses.txt", "\n".join(f"class_{label:05}" for label in range(1, novel + 1)))


def write_stackgan(folder, stems, vectors, as_list=False):
    write(folder / "filenames.pickle", pickle.dumps(stems, 0).replace(b"\n", b"\r\n"))
    write(folder / "char-CNN-RNN-embeddings.pickle", pickle.dumps(list(vectors) if as_list else vectors, 2))


def seq_bytes(frames, layout=201, trailer=8, counted=True):
    width, height = frames[0].size
    stride = width * height * 3 + 16
    header = struct.pack(
        "<I24sii512s9Id",
        0xFEED,
        "Norpix seq".encode("utf-16-le"),
        3,
        1024,
        b"",
        width,
        height,
        24,
        8,
        0,
        layout,
        len(frames) * counted,
        0,
        stride,
        25.0,
    )
    if layout == 200:
        return header.ljust(1024, b"\0") + b"".join(
            frame.tobytes("raw", "BGR").ljust(stride, b"\0") for frame in frames
        )
    images = [encoded(frame, "JPEG" if layout == 201 else "PNG") for frame in frames]
    return header.ljust(1024, b"\0") + b"".join(
        struct.pack("<I", len(data) + 4) + data + struct.pack("<IH", 7, 9).ljust(trailer, b"\0") for data in images
    )


def blob_bytes(values):
    return struct.pack("<5i", 1, len(values), 1, 1, 1) + np.asarray(values, "<f4").tobytes()


class RunsCode:
    """Unpickling this creates a file."""

    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return open, (self.path, "w")
