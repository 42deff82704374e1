"""Small models with random weights, saved as their libraries save them."""

import json

import numpy as np
import torch
import transformers
from PIL import Image
from tokenizers import Tokenizer, models, pre_tokenizers, processors
from torch.nn import functional as F

from fewforge.backbones import Backbone, extraction
from fewforge.backbones.text import TextEncoder
from tests import samples

PICTURES = [
    Image.fromarray(np.random.default_rng(seed).integers(0, 256, (4, 5, 3), np.uint8)).resize((90, 70))
    for seed in range(3)
]
TEXTS = ["blue bird", "a Red bird", "a small red bird on a Blue branch"]
WORDS = ["[UNK]", "[PAD]", "[CLS]", "a", "bird", "blue", "Blue", "branch", "on", "red", "Red", "small", "[SEP]"]
LAYERS = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2, "num_attention_heads": 2}
VISION = LAYERS | {"image_size": 32, "patch_size": 8}
TEXT = LAYERS | {"vocab_size": len(WORDS), "max_position_embeddings": 16}
TEXT |= {"pad_token_id": 1, "bos_token_id": 2, "eos_token_id": len(WORDS) - 1}
SQUARE = {"height": 32, "width": 32}


def randomised(network):
    """Fresh networks have unit norms and zero biases, which would hide a layer that is left out."""
    with torch.no_grad():
        for weight in network.parameters():
            weight.add_(0.1 * torch.randn_like(weight))
    return network.requires_grad_(False).eval()


def saved_model(folder, kind, settings, loader="AutoModel", **options):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **settings)
    loader = getattr(transformers, loader)
    network = randomised(loader.from_config(config) if hasattr(loader, "from_config") else loader(config))
    if norms := [module for module in network.modules() if isinstance(module, torch.nn.BatchNorm2d)]:
        for norm in norms:  # Without fitting statistics, the picture fades from layer to layer.
            norm.momentum = 1.0
            norm.weight.fill_(1)
        network.train()(torch.randn(8, 3, 64, 64))
    network.eval().save_pretrained(folder, **options)
    return network


def saved_tokenizer(folder, **options):
    tokenizer = Tokenizer(models.WordLevel({word: index for index, word in enumerate(WORDS)}, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    ends = [(word, WORDS.index(word)) for word in ("[CLS]", "[SEP]")]
    tokenizer.post_processor = processors.TemplateProcessing(single="[CLS] $A [SEP]", special_tokens=ends)
    wrapped = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, pad_token="[PAD]", unk_token="[UNK]", **options
    )
    wrapped.save_pretrained(folder)
    return wrapped


def write_json(path, value):
    return samples.write(path, json.dumps(value))


def saved_processor(folder, name, **settings):
    """Only the given settings are written, so the others are the library's defaults."""
    write_json(folder / "preprocessor_config.json", {"image_processor_type": f"{name}ImageProcessor", **settings})
    return transformers.AutoImageProcessor.from_pretrained(folder)


def library_pixels(processor):
    """The library's pixels for pictures that are squeezed to the size that it gives."""
    side = processor(PICTURES[0], return_tensors="pt").pixel_values.shape[-1]
    squeezed = [picture.resize((side, side), processor.resample) for picture in PICTURES]
    return processor(squeezed, do_resize=False, do_center_crop=False, return_tensors="pt").pixel_values


def features_of(backbone, sources=PICTURES, dtype=torch.float32):
    if not isinstance(backbone, Backbone):
        backbone = Backbone(str(backbone), inner_layers=False)
    backbone.to(torch.device("cpu")).encoders[0].dtype = dtype
    return extraction.extract_features(backbone, sources, cache=False)


def vectors_of(name, texts=TEXTS):
    return torch.from_numpy(TextEncoder(str(name)).encode(texts))


def assert_same(actual, expected):
    """Equal to within a small share of how much the rows differ from each other."""
    spread = (expected - expected.mean(0)).abs().max().item()
    assert spread > 1e-4 * expected.abs().max()
    torch.testing.assert_close(actual, expected, atol=1e-3 * spread, rtol=0)


def assert_same_directions(actual, expected):
    assert_same(actual, F.normalize(expected))


def saved_xclip(folder):
    """Twelve blocks keep the inner views apart, and leave the last block only its class token to compute."""
    integration = {"mit_hidden_size": 8, "mit_intermediate_size": 12, "mit_num_attention_heads": 4}
    vision = VISION | integration | {"num_frames": 4, "num_hidden_layers": 12}
    settings = {"vision_config": vision, "text_config": TEXT, "projection_dim": 8, "prompt_num_attention_heads": 2}
    network = saved_model(folder, "xclip", settings)
    colours = {"image_mean": [0.5, 0.4, 0.3], "image_std": [0.2, 0.3, 0.4]}
    processor = {"feature_extractor_type": "VideoMAEFeatureExtractor", "size": 32, "crop_size": 32, **colours}
    write_json(folder / "preprocessor_config.json", processor)
    saved_tokenizer(folder)
    return network
