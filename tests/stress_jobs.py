"""The commands that `make stress` runs, and how to tell that what they wrote is whole."""

import os
import re
import shutil
import sqlite3
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
import onnxscript  # noqa: F401  Imported before forking, as it takes seconds.
import torch

from fewforge import Classifier
from fewforge.backbones.windows import cached_windows
from fewforge.features import FeatureSet
from fewforge.media.folders import as_item
from fewforge.media.synthetic import draw_images, kinds, write_video
from fewforge.utils.files import file_digest
from fewforge.utils.storage import load_network
from lightning_modules.checkpoints import read_checkpoint
from tests import samples
from tests.backbones import tiny
from tests.backbones.test_int8 import SETTINGS
from tests.media.drawing import moving_patch, write_frames

ADVICE = re.compile("Free some space|Delete that file")
PICTURES = [samples.picture(number, seed=7) for number in range(2)]
CACHE_BYTES = 100_000


@dataclass
class Job:
    """`words`, `result` and `prepare` each take the folder that the command writes to.

    Attributes:
        kept: Patterns of the prepared files whose content must never be lost.
        resumed: Patterns of the files that a second run must not write again.
        all_or_nothing: Whether the result must at every moment be the earlier one or the final one.
        works_once: Whether a second run is refused, as what it names is gone.
    """

    words: Callable
    result: Callable
    prepare: Callable = lambda out: None
    kept: tuple = ()
    resumed: tuple = ()
    all_or_nothing: bool = False
    works_once: bool = False
    needs_space: bool = True
    environment: dict = field(default_factory=dict)


def is_same(one, other):
    """Features depend in their last bits on the batch that a file was in."""
    if isinstance(one, np.ndarray | torch.Tensor):
        return np.shape(one) == np.shape(other) and np.allclose(one, other, rtol=1e-3, atol=1e-4)
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(is_same, one, other))
    return one == other


def visible(folder, pattern="*"):
    """A name that starts with a dot is a temporary one."""
    paths = (path for path in sorted(folder.rglob(pattern)) if path.is_file())
    return [path for path in paths if not any(part[0] == "." for part in path.relative_to(folder).parts)]


def check_whole(out, root):
    """Every file that has its real name must load, and every copy must equal an input."""
    originals = {file_digest(path) for name in ("pile", "frames", "own") for path in visible(root / name)}

    def is_intact(path):
        with closing(sqlite3.connect(path)) as database:
            return database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]

    checks = {
        "*.npz": FeatureSet.load,
        "*.ckpt": read_checkpoint,
        "network-*": load_network,
        "model.json": lambda path: len(Classifier.load(path.parent).classes_),
        "results.json": lambda path: samples.results_of(path.parent),
        "*.onnx": lambda path: onnx.load(path).graph.node,
        "*.html": lambda path: path.read_text("utf-8").rstrip().endswith("</html>"),
        "*.sqlite": is_intact,
        "sorted/**/*": lambda path: file_digest(path) in originals,
    }
    for pattern, check in checks.items():
        for path in visible(out, pattern):
            assert check(path), f"{path} is not whole"


def model_in(name):
    def result(out):
        if not (out / name / "model.json").exists():
            return None
        model = Classifier.load(out / name)
        return [tuple(model.classes_), model.contents.digests, model.predict_proba(PICTURES)]

    return result


def files_below(name):
    return lambda out: {path.relative_to(out): file_digest(path) for path in visible(out / name)}


def pictures_on_page(out):
    page = out / "page.html"
    return sorted(re.findall(r"base64,([\w+/=]+)", page.read_text("utf-8"))) if page.exists() else None


def exported(out):
    if not (out / "model.onnx").exists():
        return None
    graph = onnx.load(out / "model.onnx")
    return [{entry.key: entry.value for entry in graph.metadata_props}, len(graph.graph.node)]


def cached(out, digests):
    """Which of the digests the cache still holds."""
    stored = b"".join(path.read_bytes() for path in out.glob("cache/*.sqlite"))
    return {digest for digest in digests if digest.encode() in stored}


def draw_inputs(root, run):
    draw_images(root / "pictures", kinds(10), each=24)
    draw_images(root / "taught", kinds(3), each=4, captions=False)
    draw_images(root / "more", kinds(16)[10:13], each=5, captions=False)
    draw_images(root / "pile", kinds(3), each=12, seed=1, captions=False)  # Its folders share their file names.
    mislabelled = shutil.copytree(root / "pile", root / "mislabelled")
    first, second, _ = sorted(mislabelled.iterdir())
    (first / "000.png").rename(second / "moved.png")
    shutil.copy(first / "001.png", first / "copy.png")
    for seed in range(6):
        write_frames(root / f"frames/take {seed}", moving_patch((1, 0), 4, seed))
    samples.write(root / "own/000.png", "a user's own file")
    samples.clip_features().save(root / "clips.npz")
    shutil.make_archive(root / "archive", "zip", root / "pile")
    samples.random_encoder(root / "encoder.safetensors")
    run(["teach", root / "taught", "--out", root / "model", "--backbone", root / "encoder.safetensors"])
    run(["teach", root / "taught", "--out", root / "vit", "--backbone", samples.tiny_dino(root / "dino")])
    run(["export", root / "vit", "--bundle", root / "bundle"])
    run(samples.video_pipeline(root / "clips.npz", root / "experiment", "--runs=1"))


def jobs(root: Path, run):
    """`run` carries out a command in another process."""
    draw_inputs(root, run)
    encoder, model, pile = root / "encoder.safetensors", root / "model", root / "pile"
    first, second, _ = sorted((root / "taught").iterdir())
    forgotten = {file_digest(path) for path in first.iterdir()}
    config = samples.ROOT / "configs/demo-videos/protogan-sample.yaml"

    def copy_of(name, *more):
        def prepare(out):
            for source, target in ((name, "model"), *zip(more, more, strict=True)):
                shutil.copytree(root / source, out / target)

        return prepare

    def extract(*words):
        return Job(
            lambda out: ["extract", *words, "--out", out / "rows.npz", "--backbone", encoder, "--text-encoder=hashed"],
            lambda out: FeatureSet.load(out / "rows.npz").features,
        )

    tiny.saved_model(root / "wide", "dinov2", SETTINGS["dinov2"])
    tiny.write_json(root / "wide/preprocessor_config.json", {"size": 32})
    write_video(root / "film.mp4", moving_patch((1, 0), 100))

    def windows(out):
        with mock.patch.dict(os.environ, FEWFORGE_CACHE=str(out / "cache")):
            found = cached_windows(Classifier.load(model).network, as_item(root / "film.mp4"), 0.1, None, False, True)
            return [window.features for window in found]

    def edit(*words, source="model", works_once=False):
        return Job(
            lambda out: ["teach", *words, "--from", out / "model", "--out", out / "model"],
            model_in("model"),
            copy_of(source),
            all_or_nothing=True,
            works_once=works_once,
        )

    def teach(*words, prepare=lambda out: None):
        words = ["teach", root / "more", "--backbone", encoder, *words, "--out"]
        return Job(lambda out: [*words, out / "model"], model_in("model"), prepare, all_or_nothing=True)

    def bundle(*words, prepare=lambda out: None):
        words = ["export", root / "vit", *words, "--bundle"]
        return Job(lambda out: [*words, out / "model"], model_in("model"), prepare, all_or_nothing=True)

    def copying(*words, needs_space=True):
        return Job(
            lambda out: [*words, out / "sorted"],
            files_below("sorted"),
            lambda out: shutil.copytree(root / "own", out / "sorted" / first.name),
            kept=("sorted/*/000.png",),
            needs_space=needs_space,
        )

    def page(*words):
        return Job(
            lambda out: [*words, "--html", out / "page.html"],
            pictures_on_page,
            lambda out: samples.write(out / "page.html", "<html>an earlier page</html>"),
            all_or_nothing=True,
        )

    def forgetting(out):
        """The cache may be cleared before the model is saved, but never after."""
        result = model_in("model")(out)
        assert first.name in result[0] or not cached(out, forgotten), "a forgotten class is still in the cache"
        return result

    def through_a_small_cache(out):
        assert sum(path.stat().st_size for path in out.glob("cache/*.sqlite")) <= CACHE_BYTES
        return FeatureSet.load(out / "rows.npz").features

    return {
        "extract": extract(root / "pictures"),
        "extract --unlabelled": extract(pile, "--unlabelled"),
        "a cache at its limit": Job(
            extract(root / "pictures", "--unlabelled").words,
            through_a_small_cache,
            environment={"FEWFORGE_CACHE_GB": str(CACHE_BYTES / 1e9)},
        ),
        "the cache of compiled graphs": Job(
            lambda out: ["extract", root / "more", "--backbone", root / "wide", "--out", out / "rows.npz"],
            lambda out: FeatureSet.load(out / "rows.npz").features,
        ),
        "the cache of windows": Job(lambda out: ["classify", model, root / "film.mp4", "--window=0.1"], windows),
        "teach": teach(),
        "teach --replace": teach("--replace", prepare=copy_of("model")),
        "teach --from": edit(root / "more"),
        "teach --from a bundle": edit(root / "more", source="bundle"),
        "teach --remove": edit("--remove", first / "000.png", works_once=True),
        "teach --rename": edit("--rename", f"{first.name}={second.name}", works_once=True),
        "teach --forget": Job(
            edit("--forget", first.name).words,
            forgetting,
            copy_of("model", "cache"),
            all_or_nothing=True,
            works_once=True,
        ),
        "export --onnx": Job(
            lambda out: ["export", root / "vit", "--onnx", out / "model.onnx"], exported, all_or_nothing=True
        ),
        "export --bundle": bundle(),
        "export --bundle --replace": bundle("--replace", prepare=copy_of("model")),
        "classify --sort-into": copying("classify", model, pile, "--sort-into"),
        "classify --sort-into --link": copying("classify", model, pile, "--link", "--sort-into", needs_space=False),
        "classify --sort-into with frames": copying(
            "classify", model, root / "frames", "--frame-folders", "--sort-into"
        ),
        "suggest --copy-to": copying("suggest", model, pile, "--count=12", "--copy-to"),
        "classify --html": page("classify", model, pile),
        "suggest --html": page("suggest", model, pile, "--examples", root / "taught"),
        "check --html": page("check", root / "mislabelled", "--backbone", encoder),
        "score --html": page("score", model, root / "mislabelled"),
        "download --archive": Job(
            lambda out: ["download", "folders", "--archive", root / "archive.zip", "--out", out], files_below("folders")
        ),
        "fit": Job(
            lambda out: [
                *("fit", "--config", config, "--data.path", root / "clips.npz", "--out", out),
                *("--trainer.max_epochs=6", "--model.runs_at_once=2", "--checkpoint_seconds=0"),
            ],
            lambda out: [list(samples.weights_of(out, "protogan-sample", run).values()) for run in range(3)],
            resumed=("*/network-*",),
        ),
        "pipeline": Job(
            lambda out: samples.image_pipeline(
                root / "pictures", out, "--checkpoint_seconds=0", "--model.batch_size=32"
            ),
            lambda out: np.array([row["top1"] for row in samples.results_of(out)]),
            resumed=("*/network-*",),
        ),
        "pipeline over an earlier run": Job(
            lambda out: samples.video_pipeline(root / "clips.npz", out, "--runs=1", "--seed=1"),
            lambda out: np.array([row["harmonic"] for row in samples.results_of(out)]),
            lambda out: shutil.copytree(root / "experiment", out, dirs_exist_ok=True),
            kept=("results.json", "report.html", "model/[!.]*", "*/network-*"),
        ),
    }
