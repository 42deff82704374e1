import os
import shutil

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import save_file
from torch import nn
from torch.nn import functional as F

from fewforge.backbones import Backbone, extraction, pieces
from fewforge.features import FeatureSet
from fewforge.media.synthetic import draw_clips, kinds, write_video
from fewforge.media.videos import read_frames
from tests import samples
from tests.backbones.tiny import features_of

PICTURES = [samples.picture(number).resize((32, 32)) for number in range(3)]


def normalised(pictures):
    return torch.from_numpy(np.stack(pictures)).permute(0, 3, 1, 2) / 127.5 - 1


@pytest.mark.parametrize("kind", ["tiny_dino", "tiny_siglip"])
def test_the_lean_transformer_equals_the_librarys(request, kind):
    folder = request.getfixturevalue(kind)
    model = transformers.AutoModel.from_pretrained(folder)
    expected = getattr(model, "vision_model", model)(normalised(PICTURES)).pooler_output
    torch.testing.assert_close(features_of(folder, PICTURES), expected, atol=1e-4, rtol=1e-4)
    assert F.cosine_similarity(features_of(folder, PICTURES, torch.bfloat16), expected).min() > 0.999


@pytest.mark.parametrize("layout", ["c3d.pickle", "mmaction"])
def test_c3d_in_each_checkpoint_layout(tmp_path, layout):
    """A narrow C3D, written out plainly."""
    torch.manual_seed(0)
    names, layers, weights = ["1", "2", "3a", "3b", "4a", "4b", "5a", "5b"], [], {}
    pools = {
        "1": nn.MaxPool3d((1, 2, 2)),
        "2": nn.MaxPool3d(2),
        "3b": nn.MaxPool3d(2),
        "4b": nn.MaxPool3d(2),
        "5b": nn.MaxPool3d(2, padding=(0, 1, 1)),
    }
    for name in names:
        layer = nn.Conv3d(3 if name == "1" else 4, 4, 3, padding=1)
        nn.init.kaiming_normal_(layer.weight)
        stored = f"conv{name}" if layout == "c3d.pickle" else f"conv{name if len(name) > 1 else name + 'a'}.conv"
        weights |= {f"{stored}.{key}": value for key, value in layer.state_dict().items()}
        layers += [layer, nn.ReLU(), pools.get(name, nn.Identity())]
    plain = nn.Sequential(*layers, nn.Flatten(), fc6 := nn.Linear(64, 24), nn.ReLU())
    weights |= {f"fc6.{key}": value for key, value in fc6.state_dict().items()}
    torch.save(
        weights if layout == "c3d.pickle" else {"state_dict": weights},
        tmp_path / "weights",
        _use_new_zipfile_serialization=False,
    )

    write_video(tmp_path / "clip.avi", [samples.picture(number).resize((172, 128)) for number in range(35)])
    frames = [
        frame.picture().resize((171, 128), 2).crop((30, 8, 142, 120)) for frame in read_frames(tmp_path / "clip.avi")
    ]
    pixels = torch.from_numpy(np.stack(frames[:32])).float()
    pixels = (
        pixels.flip(3) - torch.tensor([90.25, 97.66, 101.41])
        if layout == "c3d.pickle"
        else pixels - torch.tensor([104, 117, 128])
    )
    expected = plain(pixels.view(2, 16, 112, 112, 3).permute(0, 4, 1, 2, 3)).mean(0, keepdim=True)
    torch.testing.assert_close(
        features_of(f"c3d:{tmp_path / 'weights'}", [tmp_path / "clip.avi"]), expected, atol=0.02, rtol=0.01
    )


def test_a_backbone_without_weights_is_an_error(run, pictures, tiny_dino, tmp_path):
    torch.save({"conv1.weight": torch.ones(1)}, tmp_path / "partial")
    torch.save(samples.RunsCode(tmp_path / "ran"), tmp_path / "hostile")
    empty = shutil.copytree(tiny_dino, tmp_path / "empty")
    save_file({}, empty / "model.safetensors")
    cases = {
        "c3d": "Sports-1M",
        f"c3d:{tmp_path}/partial": "conv1.bias",
        f"c3d:{tmp_path}/hostile": "plain weights",
        f"r3d_18:{tmp_path}/partial": "weights",
        empty: "lacks",
    }
    for backbone, named in cases.items():
        assert named in run("extract", pictures, "--out", tmp_path / "x.npz", "--backbone", backbone, status=2).err
    assert not (tmp_path / "ran").exists()


def test_offline_a_missing_backbone_is_named(pictures, tmp_path):
    done = samples.command(
        "teach", pictures, "--out", tmp_path / "model", HF_HUB_OFFLINE="1", HF_HUB_CACHE=str(tmp_path / "hub")
    )
    assert (
        done.returncode == 2
        and "facebook/dinov2-small is not on this machine" in done.stderr
        and "Traceback" not in done.stderr
    )


def test_a_broken_video_is_named_and_costs_no_work(run, encoder, monkeypatch, tmp_path):
    draw_clips(tmp_path / "UCF-101", kinds(2), sources=2)
    broken = samples.write(tmp_path / "UCF-101" / kinds(2)[0].name / "broken.avi", b"RIFF no video")
    arguments = "extract", tmp_path, "--out", tmp_path / "clips.npz", "--backbone", encoder
    assert "broken.avi" in run(*arguments, status=2).err
    broken.unlink()
    monkeypatch.setattr(pieces, "sample_pictures", lambda *_: pytest.fail("decoded again"))
    run(*arguments)
    assert FeatureSet.load(tmp_path / "clips.npz").sources.tolist() == [0, 0, 1, 1, 2, 2, 3, 3]


def test_a_changed_image_or_backbone_is_not_served_from_the_cache(encoder, tiny_dino, tmp_path):
    path = tmp_path / "a.bmp"
    PICTURES[0].save(path)
    (before,), status = extraction.extract_features(Backbone(str(encoder)), [path]), path.stat()
    PICTURES[1].save(path)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    (after,) = extraction.extract_features(Backbone(str(encoder)), [path])
    assert path.stat().st_size == status.st_size and not torch.equal(before, after)
    assert len(extraction.extract_features(Backbone(str(tiny_dino), inner_layers=False), [path])[0]) == 32
