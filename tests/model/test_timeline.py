"""Long videos as merged, labelled time ranges."""

import csv
import tracemalloc
from itertools import pairwise

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from fewforge import Classifier
from fewforge.backbones import Backbone
from fewforge.backbones.encoding import Window, read_windows
from fewforge.backbones.motion import MOTION
from fewforge.errors import InputError
from fewforge.media import containers
from fewforge.media.timeline import Span
from fewforge.model.answers import timeline_answers
from fewforge.model.reading import window_entries
from fewforge.model.rules import Rule
from fewforge.model.timeline import segments
from tests.media.drawing import moving_patch, plain, texture, write_clip, write_frames
from tests.model.conftest import WAYS

STORY = [(0, 2, "up"), (2, 4, None), (4, 5, "left")]


@pytest.fixture(scope="module")
def model(actions, tmp_path_factory):
    Classifier(MOTION).teach(actions).save(path := tmp_path_factory.mktemp("timeline") / "model")
    return path


@pytest.fixture(scope="module")
def pictures():
    names = "up", "up", "rest", "rest", "left"
    return [picture for seed, name in enumerate(names, 10) for picture in moving_patch(WAYS[name], 10, seed)]


@pytest.fixture(scope="module")
def film(pictures, tmp_path_factory):
    return write_clip(tmp_path_factory.mktemp("film") / "film.mp4", pictures, qp="0")


@pytest.fixture(scope="module")
def corners():
    return Classifier(None).teach(np.eye(3, 4), list("abc"))


def story(lines):
    return [(line["start"], line["end"], line["label"]) for line in lines]


def test_one_pass_gives_the_actions_and_the_gap_between(run, model, film, monkeypatch):
    decoded, decode = [], containers.Video._decoded

    def counting(self, packet):
        decoded.extend(frames := decode(self, packet) or ())
        return frames

    monkeypatch.setattr(containers.Video, "_decoded", counting)
    outcome = run("classify", model, film, "--window=1", "--segments", "--json")
    assert story(outcome.lines()) == STORY and outcome.lines()[1]["reason"] == "unknown"
    assert len(decoded) == 50 and outcome.err == "1 answered.\n"


def test_every_form_tells_the_same(run, model, film, tmp_path):
    words = "classify", model, film, "--window=1", "--step=0.5", "--segments"
    rows = list(csv.DictReader(run(*words, "--csv").out.splitlines()))
    assert [(float(row["start"]), float(row["end"]), row["label"] or None) for row in rows] == STORY
    line = run(*words, "--html", tmp_path / "page.html").out.splitlines()[2]
    assert line.startswith("none of these") and line.endswith("[2 to 4 s]")
    assert (tmp_path / "page.html").read_text().count("<img") == 3
    assert None not in [line["label"] for line in run(*words, "--no-reject", "--json").lines()]
    for video in (film, film.read_bytes()):
        assert [(one.start, one.end, one.label) for one in Classifier.load(model).timeline(video, 1, 0.5)] == STORY


def test_plain_windows_are_not_merged(run, model, film):
    lines = run("classify", model, film, "--window=2", "--step=1.5", "--json").lines()
    assert [(line["start"], line["end"]) for line in lines] == [(0, 2), (1.5, 3.5), (3, 5)]
    assert all(line.keys() == {"path", "start", "end", "label", "probability"} for line in lines)


def test_each_file_has_its_own_timeline(run, model, film, pictures, tmp_path):
    texture(0, 64).save(tmp_path / "still.png")
    (tmp_path / "broken.mp4").write_bytes(b"no video")
    paths = (
        film,
        film,
        tmp_path / "broken.mp4",
        tmp_path / "still.png",
        write_frames(tmp_path / "frames", pictures[:10]),
    )
    flags = "--window=1", "--step=1", "--segments", "--frame-folders", "--json"
    outcome = run("classify", model, *paths, *flags, status=2)
    *films, still, frames = outcome.lines()
    assert story(films) == 2 * STORY and "start" not in still and story([frames]) == [(0, 0.4, "up")]
    assert "4 answered, 1 not read" in outcome.err


@pytest.mark.parametrize(
    "flags", ["--segments", "--step=1", "--window=1 --step=2 --segments", "--window=9 --step=0.01", "--no-reject"]
)
def test_senseless_flags_are_refused_before_the_model_opens(flags, run):
    with pytest.raises(SystemExit, match="2"):
        run("classify", "no model", "no video", *flags.split())


def test_a_timeline_needs_one_video(model, film):
    for wrong in ([film, film], texture(0, 64), film.parent):
        with pytest.raises(InputError, match="video"):
            Classifier.load(model).timeline(wrong, 1)


def test_a_cut_is_found_and_a_fast_pan_is_none(tmp_path):
    scene = texture(0, 400)
    pan = [scene.crop((8 * step, 0, 8 * step + 64, 64)) for step in range(32)]
    for name, frames, expected in (("pan", pan, ()), ("cut", [plain("red")] * 12 + [plain("blue")] * 20, (0.375,))):
        video = write_clip(tmp_path / f"{name}.mp4", frames, rate=32)
        assert [window.cuts for window in read_windows(Backbone(MOTION), video, 1, with_cuts=True)] == [expected]


@given(
    st.lists(st.integers(0, 3), min_size=1, max_size=40),
    st.sampled_from([0.1, 0.25, 0.3, 1.0]),
    st.lists(st.integers(1, 4000), max_size=10),
)
def test_segments_cover_the_video_and_neighbours_differ(corners, shown, step, cuts):
    spans = [Span(number * step, number * step + 1) for number in range(len(shown))]
    windows = [
        Window(span, torch.eye(4)[row], tuple(cut / 100 for cut in cuts if span.start + 0.01 < cut / 100 <= span.end))
        for span, row in zip(spans, shown, strict=True)
    ]
    found = list(segments(corners._predictor(), list("abc"), windows, Rule(reject=True)))
    assert found[0].start == 0 and found[-1].end == pytest.approx(spans[-1].end)
    assert all(one.end == other.start and one.label != other.label for one, other in pairwise(found))
    assert all(one.start < one.end and 0 <= one.probability <= 1 for one in found)


def test_a_detector_has_a_timeline():
    rows = torch.eye(8)[0] + 0.05 * torch.randn(12, 8, generator=torch.Generator().manual_seed(0))
    detector = Classifier(None).teach(rows, ["good"] * 12)
    windows = [Window(Span(at, at + 1), row) for at, row in enumerate([rows[0], rows[1], torch.eye(8)[3], rows[2]])]
    found = segments(detector._predictor(), ["good"], windows, Rule())
    assert [(one.end, one.label) for one in found] == [(2, "good"), (3, None), (4, "good")]


def test_memory_does_not_grow_with_the_video(corners, tmp_path):
    peaks = []
    for count in (100, 100, 600):
        windows = (Window(Span(at / 2, at / 2 + 1), torch.eye(4)[0], (at / 2 + 0.7,)) for at in range(count))
        tracemalloc.start()
        (answer,) = timeline_answers(corners, window_entries(tmp_path, tmp_path, windows), Rule(reject=True))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert answer.entry.place.span == (0, count / 2 + 0.5)
    assert peaks[2] < 1.5 * peaks[1]


def test_none_of_these_follows_the_motion(model, tmp_path):
    files = [write_clip(tmp_path / f"{name}.mp4", moving_patch(way, 10, seed=20), qp="0") for name, way in WAYS.items()]
    assert Classifier.load(model).predict(files, reject=True).tolist() == ["up", "left", None, None]
