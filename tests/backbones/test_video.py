"""X-CLIP, V-JEPA 2 and optical flow, on whole clips, time ranges and windows."""

import tracemalloc
from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from torch.nn import functional as F

from fewforge import Classifier
from fewforge.backbones import Backbone, windows
from fewforge.backbones.base import Encoder
from fewforge.backbones.class_names import as_gerund, name_vectors
from fewforge.backbones.encoding import encode, read_windows
from fewforge.backbones.extraction import extract, extract_features, extract_items
from fewforge.backbones.motion import MOTION
from fewforge.errors import InputError
from fewforge.features import FeatureSet, widths_of
from fewforge.media import containers
from fewforge.media.folders import Item, as_item
from fewforge.media.images import Preprocess
from fewforge.media.timeline import Span
from fewforge.media.videos import read_frames
from tests.backbones import tiny
from tests.media.drawing import moving_patch, texture, write_clip, write_frames
from tests.test_architecture import loaded_by

UP, DOWN, LEFT, RIGHT = (0, -1), (0, 1), (-1, 0), (1, 0)
LOSSLESS = {"qp": "0", "g": "10"}


@pytest.fixture(scope="module")
def xclip(tmp_path_factory):
    folder = tmp_path_factory.mktemp("xclip")
    return folder, tiny.saved_xclip(folder)


@pytest.fixture
def backbone(xclip):
    return in_float32(Backbone(f"{xclip[0]}+{MOTION}"))


@pytest.fixture(scope="module")
def film(tmp_path_factory):
    """Five seconds, with another motion in each."""
    frames = [frame for seed, way in enumerate((UP, LEFT, DOWN, RIGHT, UP)) for frame in moving_patch(way, 10, seed)]
    return write_clip(tmp_path_factory.mktemp("film") / "film.mp4", frames, **LOSSLESS), frames


@pytest.fixture
def decoded(monkeypatch):
    """The times of all frames that FFmpeg decodes."""
    times, plain = [], containers.Video._decoded

    def counting(self, packet):
        frames = plain(self, packet)
        times.extend(frame.time for frame in frames or ())
        return frames

    monkeypatch.setattr(containers.Video, "_decoded", counting)
    return times


class ChunkMeans(Encoder):
    name = revision = "chunk means"
    preprocess, clip_frames = Preprocess((4, 4), 4), 5

    def load(self):
        return lambda pixels: pixels.mean(2).flatten(1)


def in_float32(backbone):
    for encoder in backbone.to(torch.device("cpu")).encoders:
        encoder.dtype = torch.float32
    return backbone


def clips_of(folder, clips):
    return [Item(write_frames(folder / str(n), clip), "", frame_folder=True) for n, clip in enumerate(clips)]


def views_of(backbone, sources):
    features = extract_features(backbone, sources, cache=False).split(widths_of(backbone.views), 1)
    return dict(zip((view.name for view in backbone.views), features, strict=True))


def library_pixels(folder, clips):
    processor = transformers.VideoMAEImageProcessor.from_pretrained(folder)
    squeezed = [[frame.resize((32, 32), Image.Resampling.BILINEAR) for frame in clip] for clip in clips]
    return processor(squeezed, return_tensors="pt").pixel_values


def test_xclip_equals_transformers(xclip, tmp_path):
    (folder, network), clips = xclip, [moving_patch(UP, 12, seed) for seed in range(3)]
    pixels = library_pixels(folder, [clip[1::3] for clip in clips])
    expected = network.get_video_features(pixel_values=pixels, output_hidden_states=True)
    views = views_of(in_float32(Backbone(str(folder))), clips_of(tmp_path, clips))
    tiny.assert_same(views["xclip output"], expected.pooler_output)

    frames = network.vision_model(pixels.flatten(0, 1), output_hidden_states=True)
    tiny.assert_same_directions(views["xclip frames"], frames.pooler_output.unflatten(0, (3, 4)).mean(1))
    tokens = [F.layer_norm(states, (16,)).unflatten(0, (3, 4)) for states in frames.hidden_states]
    patches = tokens[11][:, :, 1:]
    weights = patches.var(1, correction=0).mean(2, keepdim=True).clamp(min=1e-3) ** 2
    tiny.assert_same_directions(views["xclip moving"], (weights * patches.mean(1)).sum(1))
    slopes = np.polyfit(range(4), tokens[10][:, :, 0].transpose(0, 1).flatten(1), 1)[0].reshape(3, 16)
    tiny.assert_same_directions(F.normalize(views["xclip trend"][:, :-1]), torch.from_numpy(slopes).float())


def test_xclip_reads_names_as_transformers_does(xclip):
    folder, network = xclip
    tokens = tiny.saved_tokenizer(folder)(tiny.TEXTS, padding=True, return_tensors="pt")
    expected = network.get_text_features(tokens["input_ids"], tokens["attention_mask"]).pooler_output
    tiny.assert_same_directions(tiny.vectors_of(folder), expected)
    assert name_vectors(Backbone(f"{folder}+{MOTION}").views, ["red", "blue"], {})["red"].shape == (8,)


def test_vjepa_equals_transformers_at_its_own_size(tmp_path):
    sizes = {"crop_size": 28, "patch_size": 14, "frames_per_clip": 6, "hidden_size": 24, "pred_hidden_size": 12}
    layers = {"num_attention_heads": 2, "num_hidden_layers": 2, "pred_num_attention_heads": 2}
    network = tiny.saved_model(tmp_path / "model", "vjepa2", sizes | layers | {"pred_num_hidden_layers": 1})
    (processor := transformers.VJEPA2VideoProcessor(crop_size=28)).save_pretrained(tmp_path / "model")
    # At the processor's short side already, since Pillow and torchvision round differently when they resize.
    clips = [[frame.resize((48, 32)) for frame in moving_patch(UP, 18, seed)] for seed in range(3)]
    pixels = processor([clip[1::3] for clip in clips], return_tensors="pt").pixel_values_videos
    features = tiny.features_of(tmp_path / "model", clips_of(tmp_path, clips))
    tiny.assert_same(features, network.get_vision_features(pixels).mean(1))


def test_a_still_is_a_clip_without_motion(backbone, tmp_path):
    still = texture(0, 64)
    frozen, moving = clips_of(tmp_path, [[still] * 7, moving_patch(UP)])
    alone, among_clips = extract_features(backbone, [still]), extract_features(backbone, [still, frozen, moving])
    torch.testing.assert_close(among_clips[:2], alone.expand(2, -1), atol=1e-4, rtol=0)
    views = views_of(backbone, [still, moving])
    for name in ("flow output", "flow either way", "xclip trend"):
        assert views[name][0, -1] == pytest.approx(1) and views[name][1, -1] < 0.9


def test_motion_is_told_apart_whatever_the_scene_and_the_camera(tmp_path):
    ways = (UP, DOWN, LEFT, RIGHT)
    clips = [moving_patch(way) for way in ways] + [moving_patch(way, 20, seed=5, pan=8) for way in ways]
    views = views_of(Backbone(MOTION), clips_of(tmp_path, clips))
    assert (views["flow output"][4:] @ views["flow output"][:4].T).argmax(1).tolist() == [0, 1, 2, 3]
    up, down, left, right = views["flow either way"][:4]
    assert (left - right).norm() < (up - down).norm() / 2
    assert views["flow camera"][:4, -1].min() > 2 * views["flow camera"][4:, -1].max()


def test_a_mirror_leaves_the_either_way_view_as_it_is():
    encoder, flow = Backbone(MOTION).encoders[0], torch.randn(16, 2, 32, 32, generator=torch.manual_seed(0))
    flow[:, :, 5:15, 3:12] += torch.tensor([6.0, 3.0])[:, None, None]
    mirrored = flow.flip(3) * torch.tensor([-1.0, 1.0])[:, None, None]
    one, other = (encoder.network(own).split(widths_of(encoder.views)) for own in (flow, mirrored))
    assert (one[1] - other[1]).norm() < 1e-3 < (one[0] - other[0]).norm() / 20


def test_slow_footage_still_shows_motion(tmp_path):
    path = write_clip(tmp_path / "lapse.mp4", moving_patch(UP, 40), rate=1)
    assert views_of(Backbone(MOTION), [path])["flow output"][0, -1] < 0.5


def test_features_depend_on_time_and_not_on_the_file(backbone, tmp_path, decoded):
    frames = moving_patch(UP, 10)
    plain = write_clip(tmp_path / "plain.mp4", frames, **LOSSLESS)
    expected = extract_features(backbone, [plain], cache=False)
    assert len(decoded) == len(frames)
    others = [
        write_clip(tmp_path / "doubled.mp4", [frame for frame in frames for _ in range(2)], rate=20, **LOSSLESS),
        write_clip(tmp_path / "long sound.mkv", frames, sound=3, **LOSSLESS),
        Item(
            write_frames(tmp_path / "frames", [frame.picture() for frame in read_frames(plain)]), "", frame_folder=True
        ),
    ]
    torch.testing.assert_close(extract_features(backbone, others), expected.expand(3, -1), atol=1e-4, rtol=0)


@pytest.mark.parametrize("kind", ["video default", "image network", "chunks"])
def test_a_window_equals_its_range_and_a_clip_of_its_frames(kind, backbone, tiny_dino, film, tmp_path):
    others = {"image network": str(tiny_dino), "chunks": [ChunkMeans()]}
    backbone, (path, frames) = in_float32(Backbone(others[kind])) if kind in others else backbone, film
    spans, features = zip(*((one.span, one.features) for one in read_windows(backbone, path, 2, 0.8)), strict=True)
    assert np.allclose(spans, [(0, 2), (0.8, 2.8), (1.6, 3.6), (2.4, 4.4), (3.2, 5)])
    ranges = [Item(path, "", span=span) for span in reversed(spans)]
    cuts = [frames[round(10 * span.start) : round(10 * span.end)] for span in spans]
    clips = [write_clip(tmp_path / f"{number}.mp4", cut, **LOSSLESS) for number, cut in enumerate(cuts)]
    tiny.assert_same(torch.stack(list(encode(backbone, ranges))).flip(0), torch.stack(features))
    tiny.assert_same(extract_features(backbone, clips, cache=False), torch.stack(features))


def test_overlapping_windows_take_one_pass(backbone, film, decoded):
    assert len(list(read_windows(backbone, film[0], window=2, step=0.25))) == 13
    assert len(decoded) == len(set(decoded)) == 50


def test_windows_need_no_more_memory_in_a_longer_video(tmp_path):
    backbone, peaks = Backbone(MOTION), []
    for seconds in (30, 30, 150):
        path = write_clip(tmp_path / f"{seconds}.mp4", [texture(0, 32)] * 2 * seconds, rate=2)
        tracemalloc.start()
        assert sum(1 for _ in read_windows(backbone, path, window=4, step=2)) == seconds // 2 - 1
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.5 * peaks[1]


@pytest.mark.parametrize(("window", "step"), [(0, 1), (1, -1), (float("nan"), 1), (float("inf"), 1), (10, 0.05)])
def test_senseless_windows_are_refused(window, step, film):
    with pytest.raises(InputError, match="step"):
        next(read_windows(Backbone(MOTION), film[0], window, step))


def test_ranges_have_their_own_digest_and_share_a_group(backbone, film, tmp_path, decoded):
    copy = tmp_path / "copy.mp4"
    copy.write_bytes(film[0].read_bytes())
    other = write_clip(tmp_path / "other.mp4", moving_patch(UP, 20))
    places = [(film[0], 3, 4), (other, 0, 1), (film[0], 0, 1), (film[0], 1.5, 3.5), (copy, 3.0, 4.0)]
    items = [Item(path, "a", span=Span(start, end)) for path, start, end in places]
    rows = extract_items(backbone, items)
    assert len(set(rows.digests)) == 4 and rows.digests[0] == rows.digests[4] and rows.hashes.any(1).all()
    assert rows.groups.tolist().count(rows.groups[0]) == 4 and rows.ids[3] == "a/film.mp4#t=1.5,3.5"
    assert len(decoded) < 2 * 50 + 20
    decoded.clear()
    assert torch.equal(extract_items(backbone, items).features, rows.features) and not decoded


def test_a_range_past_the_end_fails_alone(backbone, film):
    spans = Span(4, 5.4), Span(4, 9), Span(0, 1), Span(5, 5.5), Span(4, 5)
    rounded_up, too_long, good, too_late, last = extract(backbone, [Item(film[0], "", span=span) for span in spans])
    assert "ends after 5.00 seconds" in str(too_long) and "5-5.5" in str(too_late) and good.features.any()
    torch.testing.assert_close(rounded_up.features, last.features, atol=1e-4, rtol=0)


def test_a_damaged_video_fails_each_of_its_ranges(backbone, film, tmp_path):
    (cut := tmp_path / "cut.mp4").write_bytes(film[0].read_bytes()[:3000])
    items = [Item(path, "", span=Span(start, start + 1)) for path in (cut, film[0]) for start in (0, 2)]
    assert [isinstance(result, InputError) for result in extract(backbone, items)] == [True, True, False, False]


def test_a_frame_folder_is_cached_until_a_frame_changes(backbone, tmp_path):
    frames = moving_patch(UP)
    item, renamed = clips_of(tmp_path, [frames])[0], write_frames(tmp_path / "b", frames, "{:03}.png", first=7)
    first, same = extract(backbone, [item, replace(item, path=renamed)])
    assert first.digest == same.digest and first.hash.any()
    texture(9, 64).save(item.path / "frame2.png")
    changed = extract(backbone, [item])[0]
    assert changed.digest != first.digest and not torch.allclose(changed.features, first.features, atol=1e-3)
    assert "is not a file" in str(extract(backbone, [item.path])[0])


def test_outputs_keep_appearance_and_motion_and_the_recipe_reopens(backbone, film, tmp_path):
    items = [Item(film[0], "a")]
    extract_items(backbone, items).save(tmp_path / "rows.npz")
    rows = FeatureSet.load(tmp_path / "rows.npz")
    assert torch.equal(
        extract_features(in_float32(Backbone.from_recipe(rows.recipe)), items, cache=False), rows.features
    )
    narrow = extract_items(in_float32(Backbone(backbone.name, inner_layers=False)), items)
    assert [view.name for view in narrow.views] == ["xclip output", "flow output"]
    assert narrow.views == rows.outputs().views and narrow.recipe == rows.outputs().recipe
    torch.testing.assert_close(narrow.features, rows.outputs().features)
    rows.recipe["encoders"][1]["revision"] = "histograms-0"
    with pytest.raises(InputError, match="has changed"):
        Backbone.from_recipe(rows.recipe)


def test_a_model_learns_up_from_down_and_classifies_without_transformers(xclip, run, tmp_path):
    for name, way in (("up", UP), ("down", DOWN)):
        for seed in range(6):
            (folder := tmp_path / ("taught" if seed < 3 else "new") / name).mkdir(parents=True, exist_ok=True)
            write_clip(folder / f"{seed}.mp4", moving_patch(way, seed=seed))
    texture(7, 64).save(tmp_path / "taught" / "up" / "still.png")
    run("teach", tmp_path / "taught", "--backbone", f"{xclip[0]}+{MOTION}", "--out", tmp_path / "model")
    new = sorted((tmp_path / "new").glob("*/*.mp4"))
    assert list(Classifier.load(tmp_path / "model").predict(new)) == [path.parent.name for path in new]
    loaded = loaded_by(["classify", str(tmp_path / "model"), str(new[0]), str(tmp_path / "taught/up/still.png")])
    assert "cv2" in loaded and not loaded & {"transformers", "torchvision"}


def test_names_of_actions_are_also_read_as_gerunds():
    names = ("sit down", "wave", "brush hair", "see", "swing bat", "horse riding", "7 up", "猫")
    expected = ["sitting down", "waving", "brushing hair", "seeing", "swinging bat", "horse riding", "7 up", "猫"]
    assert list(map(as_gerund, names)) == expected


def test_windows_come_from_the_cache_and_a_stopped_pass_leaves_no_gap(film, tmp_path, monkeypatch):
    monkeypatch.setenv("FEWFORGE_CACHE", str(tmp_path))
    monkeypatch.setattr(windows, "FILES_PER_COMMIT", 2)
    backbone, video = Backbone(MOTION), as_item(film[0])

    def listed(found):
        return [(one.span, one.cuts, one.features.tolist()) for one in found]

    expected = listed(read_windows(backbone, video, 1, 0.7, with_cuts=True))
    assert len(listed(islice(windows.cached_windows(backbone, video, 1, 0.7, True, True), 3))) == 3 < len(expected)
    assert listed(windows.cached_windows(backbone, video, 1, 0.7, True, True)) == expected
    assert len(listed(windows.cached_windows(backbone, video, 1, 1, True, True))) < len(expected)
    monkeypatch.setattr(windows, "read_windows", None)
    assert listed(windows.cached_windows(backbone, video, 1, 0.7, True, True)) == expected
    with pytest.raises(TypeError):
        listed(windows.cached_windows(backbone, video, 1, 0.7, True, cache=False))
