import re

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from fewforge import Classifier
from fewforge.backbones import Backbone
from fewforge.backbones.families import IMAGE_FAMILIES, SENTENCE_FAMILIES, VIDEO_FAMILIES
from fewforge.backbones.pretrained import Pretrained
from fewforge.backbones.processors import DEFAULTS, read_processor
from fewforge.errors import InputError
from fewforge.utils.feature_files import read_recipe
from tests import samples
from tests.backbones.tiny import (
    PICTURES,
    SQUARE,
    TEXT,
    VISION,
    assert_same,
    features_of,
    library_pixels,
    saved_model,
    saved_processor,
    saved_tokenizer,
    write_json,
)


def pooled(network, pixels):
    return network(pixels).pooler_output.flatten(1)


def class_token(network, pixels):
    return network(pixels).last_hidden_state[:, 0]


def patch_mean(network, pixels):
    return network(pixels).last_hidden_state.mean(1)


def projected(network, pixels):
    return network.get_image_features(pixels).pooler_output


def unmasked(network, pixels):
    network.config.mask_ratio = 0.0
    return class_token(network, pixels)


STAGES = {"hidden_sizes": [8, 16], "depths": [1, 1]}
SWIN = {"image_size": 32, "embed_dim": 8, "depths": [2, 1], "num_heads": [1, 2], "window_size": 4}
PAIR = {"vision_config": VISION, "text_config": TEXT}
# The settings of a small network of each family, and the vector that its library gives.
FAMILIES = {
    **dict.fromkeys(("vit", "deit", "beit", "dinov2", "dinov2_with_registers", "dinov3_vit"), (VISION, pooled)),
    **dict.fromkeys(("clip_vision_model", "siglip_vision_model", "aimv2_vision_model"), (VISION, pooled)),
    **dict.fromkeys(("clip", "chinese_clip", "aimv2"), (PAIR | {"projection_dim": 12}, projected)),
    **dict.fromkeys(("swin", "swinv2"), (SWIN, pooled)),
    **dict.fromkeys(("convnext", "convnextv2"), (STAGES | {"num_stages": 2}, pooled)),
    **dict.fromkeys(("mobilenet_v1", "mobilenet_v2"), ({"depth_multiplier": 0.1}, pooled)),
    "siglip": (PAIR, projected),
    "vit_mae": (VISION, unmasked),
    "vit_msn": (VISION, class_token),
    "ijepa": (VISION, patch_mean),
    "dinov3_convnext": (STAGES, pooled),
    "resnet": (STAGES | {"embedding_size": 8}, pooled),
    "regnet": (STAGES | {"embedding_size": 8, "groups_width": 4}, pooled),
    "bit": (STAGES | {"embedding_size": 8, "num_groups": 2, "hidden_sizes": [32, 64]}, pooled),
    "focalnet": (STAGES | {"image_size": 32, "embed_dim": 8, "focal_levels": [1, 1], "focal_windows": [3, 3]}, pooled),
    "efficientnet": ({"width_coefficient": 0.1, "depth_coefficient": 0.1, "hidden_dim": 128}, pooled),
    "mobilevit": ({"hidden_sizes": [8, 8, 8], "neck_hidden_sizes": [8] * 7}, pooled),
    "mobilevitv2": ({"width_multiplier": 0.125}, pooled),
}


def saved_family(folder, kind, loader="AutoModel", **changes):
    network = saved_model(folder, kind, FAMILIES[kind][0] | changes, loader)
    name, side = IMAGE_FAMILIES[kind], 64 if kind.startswith("mobilevit") else 32
    size = {"shortest_edge": side} if name == "ConvNext" else {"height": side, "width": side}
    return network, library_pixels(saved_processor(folder, name, size=size, crop_size=side))


@pytest.mark.parametrize("kind", IMAGE_FAMILIES)
def test_each_family_gives_its_librarys_features(kind, tmp_path):
    network, pixels = saved_family(tmp_path, kind)
    assert_same(features_of(tmp_path), FAMILIES[kind][1](network, pixels))


def test_the_docs_list_every_family():
    listed = set(re.findall(r"`([\w-]+)`", (samples.ROOT / "docs/backbones.md").read_text()))
    assert listed >= {*IMAGE_FAMILIES, *SENTENCE_FAMILIES}


@pytest.mark.parametrize(
    ("kind", "changes", "vector"),
    [
        ("aimv2_vision_model", {"use_head": False}, patch_mean),
        ("siglip_vision_model", {"vision_use_head": False}, patch_mean),
        ("dinov2", {"use_swiglu_ffn": True}, pooled),
        ("beit", {"use_mean_pooling": False}, pooled),
    ],
)
def test_settings_that_change_a_network(kind, changes, vector, tmp_path):
    network, pixels = saved_family(tmp_path, kind, **changes)
    assert_same(features_of(tmp_path), vector(network, pixels))


def test_beit_without_a_stored_pooler_takes_the_mean(tmp_path):
    _, pixels = saved_family(tmp_path, "beit", "BeitForMaskedImageModeling")
    assert_same(features_of(tmp_path), pooled(transformers.AutoModel.from_pretrained(tmp_path), pixels).detach())


@pytest.mark.parametrize("kind", ["vit", "deit", "beit", "swin", "convnext", "dinov2", "ijepa", "clip", "siglip"])
def test_a_fine_tuned_classifier_gives_the_features_of_its_network(kind, tmp_path):
    loader = "DeiTForImageClassificationWithTeacher" if kind == "deit" else "AutoModelForImageClassification"
    classifier, pixels = saved_family(tmp_path, kind, loader)
    network = getattr(classifier, "vision_model", None) or classifier.base_model
    vector = {"vit": class_token, "deit": class_token, "ijepa": patch_mean}.get(kind, pooled)
    assert_same(features_of(tmp_path), vector(network, pixels))
    assert not Backbone(str(tmp_path)).encoders[0].reads_text


def test_a_fine_tuned_siglip_can_be_taught_under_class_names(tmp_path):
    saved_family(tmp_path, "siglip", "AutoModelForImageClassification")
    model = Classifier(str(tmp_path)).teach(PICTURES[:2], ["blue jay", "cardinal"])
    assert list(model.predict(PICTURES[:2])) == ["blue jay", "cardinal"]


def test_weights_in_several_files(tmp_path):
    network = saved_model(tmp_path, "siglip", PAIR, max_shard_size="10KB")
    pixels = library_pixels(saved_processor(tmp_path, "Siglip", size=SQUARE))
    assert_same(features_of(tmp_path), projected(network, pixels))
    next(tmp_path.glob("model-*.safetensors")).unlink()
    with pytest.raises(InputError, match="one of its parts"):
        Backbone(str(tmp_path))


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        *((name, {}) for name in DEFAULTS if name not in VIDEO_FAMILIES.values()),
        ("ViT", {"do_normalize": False}),
        ("ViT", {"do_rescale": False, "image_mean": [120, 110, 100], "image_std": [60, 50, 70]}),
        ("ViT", {"rescale_factor": 1 / 127.5, "image_mean": 1.0, "image_std": 2.0}),
        ("Beit", {"size": 40, "do_center_crop": True, "crop_size": 36}),
        ("EfficientNet", {"image_std": [0.47, 0.48, 0.46], "resample": 0, "size": SQUARE}),
        ("EfficientNet", {"rescale_offset": True, "rescale_factor": 1 / 127.5, "do_normalize": False}),
        ("EfficientNet", {"include_top": False}),
        ("MobileViT", {"do_flip_channel_order": False}),
    ],
)
def test_pixels_are_prepared_as_the_library_prepares_them(name, settings, tmp_path):
    expected = library_pixels(saved_processor(tmp_path, name, **settings))
    own = read_processor(Pretrained("model", tmp_path, ""))
    pixels = torch.stack([torch.tensor(own.preprocess(picture)) for picture in PICTURES]) / 255
    pixels = ((pixels - torch.tensor(own.mean)) / torch.tensor(own.std)).movedim(-1, 1)
    assert_same(pixels.flip(1) if own.bgr else pixels, expected)


def test_a_processor_under_its_older_name(tmp_path):
    network = saved_model(tmp_path, "clip", PAIR)
    settings = {"feature_extractor_type": "CLIPFeatureExtractor", "size": 40, "crop_size": 32}
    write_json(tmp_path / "preprocessor_config.json", settings)
    pixels = library_pixels(transformers.AutoImageProcessor.from_pretrained(tmp_path))
    assert_same(features_of(tmp_path), projected(network, pixels))


def test_a_processor_that_was_saved_with_its_tokenizer(tmp_path):
    network = saved_model(tmp_path, "clip", PAIR)
    processor = transformers.CLIPImageProcessor(size=32, crop_size=32, image_mean=[0.1, 0.2, 0.3])
    transformers.CLIPProcessor(processor, saved_tokenizer(tmp_path)).save_pretrained(tmp_path)
    assert not (tmp_path / "preprocessor_config.json").exists()
    assert_same(features_of(tmp_path), projected(network, library_pixels(processor)))


@pytest.mark.parametrize(
    ("kind", "advice"),
    [
        *((kind, "For video, use") for kind in ("videomae", "timesformer", "vivit")),
        ("siglip2", "siglip2-base-patch16-224"),
        ("bert", "text encoder"),
        ("detr", "Choose a timm model"),
    ],
)
def test_other_families_are_refused_by_name(kind, advice, tmp_path):
    write_json(tmp_path / "config.json", {"model_type": kind})
    with pytest.raises(InputError, match=f"{re.escape(str(tmp_path))} .*{kind}.*{advice}"):
        Backbone(str(tmp_path))


@pytest.mark.parametrize("kind", ["vit", "siglip"])
@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"size": 48}, "fits its config.json"),
        ({"size": {"height": 32, "width": 64}}, "32 by 64"),
        ({"size": {"longest_edge": 32}}, "damaged"),
        ({"size": 32, "image_processor_type": "DonutImageProcessor"}, "DonutImageProcessor"),
        ({}, "no preprocessor_config.json"),
    ],
)
def test_a_processor_that_cannot_be_followed_is_named(kind, settings, cause, tmp_path):
    saved_model(tmp_path, kind, FAMILIES[kind][0])
    write_json(tmp_path / "preprocessor_config.json", settings)
    with pytest.raises(InputError, match=cause):
        features_of(tmp_path)


def test_missing_weights_are_never_left_random(tmp_path):
    saved_family(tmp_path, "vit")
    weights = load_file(tmp_path / "model.safetensors")
    del weights["layernorm.bias"]
    save_file(weights, tmp_path / "model.safetensors")
    with pytest.raises(InputError, match=r"lacks weights such as layernorm\.bias"):
        features_of(tmp_path)


@pytest.mark.parametrize("kind", ["vit_mae", "ijepa", "mobilevit"])
def test_a_recipe_of_another_variant_is_refused(kind, tmp_path):
    saved_family(tmp_path, kind)
    recipe = read_recipe(Backbone(str(tmp_path)).describe())
    assert torch.equal(features_of(Backbone.from_recipe(recipe)), features_of(tmp_path))
    del recipe["encoders"][0]["variant"]
    with pytest.raises(InputError, match=f"ran {re.escape(str(tmp_path))} differently"):
        Backbone.from_recipe(recipe)


def test_a_recipe_keeps_its_own_mean_and_deviation(tmp_path):
    network, _ = saved_family(tmp_path, "efficientnet")
    recipe = Backbone(str(tmp_path)).describe()
    recipe["encoders"][0] |= {"mean": [0.5] * 3, "std": [0.5] * 3}
    pixels = library_pixels(transformers.EfficientNetImageProcessor(size=SQUARE, include_top=False))
    assert_same(features_of(Backbone.from_recipe(recipe)), pooled(network, pixels))
