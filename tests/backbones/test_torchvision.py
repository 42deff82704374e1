import numpy as np
import pytest
import torch
import torchvision
from torch import nn
from torchvision.models.video import mvit, resnet, swin_transformer

from fewforge.backbones import Backbone
from fewforge.backbones.clips import TORCHVISION_MODELS
from fewforge.backbones.encoding import read_windows
from fewforge.backbones.frame_rates import at_rate
from fewforge.media.synthetic import write_video
from fewforge.media.videos import Frame, read_frames
from tests import samples
from tests.backbones.tiny import features_of, randomised

FILE_RATE = 30


@pytest.fixture(autouse=True)
def small_networks(monkeypatch):
    """torchvision's own builders, with fewer or narrower blocks."""
    video_resnet, swin, multiscale = resnet.VideoResNet, swin_transformer.SwinTransformer3d, mvit.MViT

    def small_resnet(block, convolutions, _, stem):
        network = video_resnet(block, convolutions, [1] * 4, stem)
        network.layer1 = nn.AvgPool3d((1, 4, 4))
        return network

    narrow = {"patch_size": [2, 32, 32], "embed_dim": 8, "depths": [2], "num_heads": [2]}
    block = mvit.MSBlockConfig(1, 8, 8, [], [], [], [])
    coarse = {"block_setting": [block] * 2, "patch_embed_stride": (2, 32, 32)}
    monkeypatch.setattr(resnet, "VideoResNet", small_resnet)
    monkeypatch.setattr(swin_transformer, "SwinTransformer3d", lambda **settings: swin(**settings | narrow))
    monkeypatch.setattr(mvit, "MViT", lambda **settings: multiscale(**settings | coarse))


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    path = tmp_path_factory.mktemp("clip") / "clip.mp4"
    write_video(path, [samples.picture(number).resize((240, 180)) for number in range(64)], FILE_RATE)
    return path


def saved_network(architecture, path):
    torch.manual_seed(0)
    network = randomised(torchvision.models.get_model(architecture))
    torch.save(network.state_dict(), path)
    network.fc = network.head = nn.Identity()
    return network


def library_features(architecture, network, pictures, length):
    frames = torch.from_numpy(np.stack(pictures)).permute(0, 3, 1, 2).contiguous()
    transform = torchvision.models.get_model_weights(architecture)["KINETICS400_V1"].transforms()
    return network(transform(frames.unflatten(0, (-1, length)))).mean(0, keepdim=True)


def distance(actual, expected):
    return (actual - expected).norm() / expected.norm()


@pytest.mark.parametrize("architecture", TORCHVISION_MODELS)
def test_each_model_follows_its_published_recipe(architecture, clip, tmp_path):
    published = torchvision.models.get_model_weights(architecture)["KINETICS400_V1"].meta["_docs"]
    rate, length = (float(published.split(f"`{key}=")[1].split("`")[0]) for key in ("frame_rate", "clip_len"))
    network = saved_network(architecture, tmp_path / "weights")
    pictures = [frame.picture() for frame in read_frames(clip)][:: int(FILE_RATE / rate)]
    expected = library_features(architecture, network, pictures, int(length))
    assert distance(features_of(f"{architecture}:{tmp_path / 'weights'}", [clip]), expected) < 1e-5


def test_a_short_clip_fills_one_chunk(tmp_path):
    network = saved_network("r3d_18", tmp_path / "weights")
    write_video(tmp_path / "clip.mp4", [samples.picture(0), samples.picture(1)], 15)
    pictures = [frame.picture() for frame in read_frames(tmp_path / "clip.mp4") for _ in range(8)]
    backbone = Backbone(f"r3d_18:{tmp_path / 'weights'}")
    expected = library_features("r3d_18", network, pictures, 16)
    assert distance(features_of(backbone, [tmp_path / "clip.mp4"]), expected) < 1e-5
    (window,) = (one.features for one in read_windows(backbone, tmp_path / "clip.mp4", window=1))
    assert distance(window, expected) < 1e-5


def test_a_recipe_without_a_frame_rate_keeps_every_frame(clip, tmp_path):
    network = saved_network("mvit_v1_b", tmp_path / "weights")
    recipe = Backbone(f"mvit_v1_b:{tmp_path / 'weights'}").describe()
    del recipe["encoders"][0]["variant"]
    backbone = Backbone.from_recipe(recipe)
    frames = np.stack([backbone.encoders[0].preprocess(frame.picture()) for frame in read_frames(clip)])
    pixels = (torch.from_numpy(frames).unflatten(0, (-1, 16)).movedim(-1, 1) / 255 - 0.45) / 0.225
    assert backbone.describe() == recipe
    assert distance(features_of(backbone, [clip]), network(pixels).mean(0)) < 1e-5


@pytest.mark.parametrize(
    ("times", "shown"),
    [
        ([round(number / 30, 3) for number in range(8)], [0, 2, 4, 6]),
        ([5 + number / 25 for number in range(10)], [0, 1, 3, 5, 6, 8]),
        ([0, 0.1, 0.2, 0.3], [0, 0, 1, 2, 2, 3]),
        ([0, 0.3, 0.32, 0.34], [0, 0, 0, 0, 0, 2]),
        ([0], [0]),
    ],
)
def test_frames_are_taken_by_time(times, shown):
    frames = [Frame(seconds, lambda number=number: number) for number, seconds in enumerate(times)]
    assert [frame.picture() for frame in at_rate(frames, 15)] == shown
