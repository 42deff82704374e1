"""The jobs of the speed benchmark in which a pretrained network runs.

Whatever a side prepares once per machine is there beforehand: downloads, our compiled graphs, and the peers' ONNX
files and graphs. No features are cached. Loading the network is timed, and imports only in the cold jobs.
"""

import importlib
import os
import pickle
import shutil
import statistics
import tempfile
from functools import partial

import torch
from torch.nn import functional as F

import cli
from benchmarks import encoding_peers as peers
from benchmarks import inputs
from benchmarks.processes import RELEASE, measured, release_folder, timed
from fewforge import Classifier
from fewforge.backbones import DEFAULT_BACKBONE, DEFAULT_VIDEO_BACKBONE, Backbone
from fewforge.features import FeatureSet
from fewforge.utils import devices

MULTIPLY_ADDS = {peers.DINO: 6.1e9, peers.SIGLIP: 17.5e9, "clip": 35.8e9}
BOTH_NETWORKS = MULTIPLY_ADDS[peers.DINO] + MULTIPLY_ADDS[peers.SIGLIP]
RUNTIMES = ("ONNX Runtime", "ONNX Runtime, int8", "OpenVINO")
LOAD = "import sys, numpy, fewforge; fewforge.Classifier(sys.argv[1]).transform([numpy.zeros((9, 9, 3), 'u1')])"
PICTURES_COMPARED, COLD_STARTS, WARM_CALLS = 32, 3, 30


def use_fresh_cache(scratch, bf16=True):
    """From here on, this process and its children have a cache that holds only the compiled graphs."""
    if not (weights := scratch / ("weights" if bf16 else "weights-without-bf16")).exists():
        load = LOAD if bf16 else f"import {__name__} as jobs; jobs.without_bf16(); {LOAD}"
        measured("-c", load, f"{DEFAULT_BACKBONE}+{DEFAULT_VIDEO_BACKBONE}", FEWFORGE_CACHE=str(weights))
    shutil.rmtree(scratch / "cache", ignore_errors=True)
    os.environ["FEWFORGE_CACHE"] = str(shutil.copytree(weights, scratch / "cache"))
    os.sync()  # The cache's first commit would otherwise wait for the whole copy to reach the disk.


def without_bf16():
    """Hold every library to the instructions of a processor that has VNNI and no bfloat16."""
    os.environ["ONEDNN_MAX_CPU_ISA"] = "AVX512_CORE_VNNI"
    torch.cpu._is_avx512_bf16_supported = torch.cpu._is_amx_tile_supported = lambda: False
    devices.has_fast_bf16.cache_clear()


def peer_loader(side, name, scratch):
    """Does all that is not timed, and returns a function that loads the network."""
    if side not in RUNTIMES:
        peers.model_class(name), importlib.import_module("transformers").AutoImageProcessor
        return partial(peers.tuned_network if side == "tuned" else peers.plain_network, name)
    if not (file := scratch / f"{name.partition('/')[0]}.onnx").exists():
        peers.export_onnx(name, file)
    load = peers.openvino_network if side == "OpenVINO" else peers.onnx_runtime_network
    load(name, file := file.with_suffix(".int8") if "int8" in side else file)
    return partial(load, name, file)


def extract(name, make_folder, sizes, bf16, side, scratch):
    """The figure is the mean cosine to the float32 output for the whole picture, in percent."""
    if not bf16:
        without_bf16()
    paths = sorted((folder := make_folder(scratch, *sizes)).glob("*/*"))
    if side == "ours":
        use_fresh_cache(scratch, bf16)
        words = ["extract", str(folder), f"--out={scratch / 'rows.npz'}", f"--backbone={name}"]
        seconds, _ = timed(lambda: cli.main(words))
        features = FeatureSet.load(scratch / "rows.npz").outputs().features
    else:
        load = peer_loader(side, name, scratch)
        seconds, features = timed(lambda: peers.features_of([load()], paths, side != "plain"))
    rows = torch.linspace(0, len(paths) - 1, PICTURES_COMPARED).long()
    if not (exact := scratch / f"{folder.name}-{name.partition('/')[0]}.pt").exists():
        torch.save(peers.features_of([peers.plain_network(name)], [paths[row] for row in rows], False), exact)
    cosine = F.cosine_similarity(features[rows], torch.load(exact)).mean().item()
    return seconds, 100 * cosine, len(paths) * MULTIPLY_ADDS[name]


def command_line(side, scratch):
    return release_folder(scratch) / "cli.py" if side == RELEASE else cli.__file__


def cold(scratch, *words, starts=COLD_STARTS):
    """The least seconds of several new processes, and the lines that the last one printed."""
    times = []
    for _ in range(starts):
        use_fresh_cache(scratch)
        seconds, (_, lines) = timed(lambda: measured(*words))
        times.append(seconds)
    return min(times) - timed(lambda: measured("-S", "-c", ""))[0], lines


def extract_clips(side, scratch):
    """The whole command, with each release's default backbone."""
    folder = inputs.clips(scratch, 20, 5)
    seconds, _ = cold(scratch, command_line(side, scratch), "extract", folder, "--out", scratch / "rows.npz", starts=1)
    return seconds, None, 100 * MULTIPLY_ADDS["clip"]


def teach_words(side, scratch, folder, model):
    if side in ("tuned", "plain"):
        return [peers.__file__, side, "teach", model, folder]
    return [command_line(side, scratch), "teach", folder, "--out", model]


def teach(side, scratch):
    """Both sides also encode three copies of each photo. Only ours reads the names and estimates its accuracy."""
    with tempfile.TemporaryDirectory() as out:
        seconds, _ = cold(scratch, *teach_words(side, scratch, inputs.photos(scratch, 10, 5), f"{out}/model"), starts=1)
    return seconds, None, 50 * (1 + len(peers.COPIES)) * BOTH_NETWORKS


def taught(side, scratch, classes, each):
    """A side's model, and a photo that it has not seen."""
    side = "tuned" if side == "plain" else side
    if not (model := scratch / f"model-{side}-{classes}").exists():
        use_fresh_cache(scratch)
        measured(*teach_words(side, scratch, inputs.photos(scratch, classes, each), model))
    return model, sorted(inputs.photos(scratch, 1, each + 1).glob("*/*"))[-1]


def classify(side, scratch):
    model, photo = taught(side, scratch, 3, 2)
    script = [peers.__file__, side] if side in ("tuned", "plain") else [command_line(side, scratch)]
    seconds, lines = cold(scratch, *script, "classify", model, photo)
    return seconds, 100.0 * any(line.startswith(photo.parent.name) for line in lines), BOTH_NETWORKS


def predict(side, scratch):
    """The median call, after twice as many to warm up."""
    file, photo = taught(side, scratch, 3, 2)
    use_fresh_cache(scratch)
    if side == "ours":
        ask = partial(Classifier.load(file).predict, [photo])
    else:
        ask = partial(peers.Script(side).predict, pickle.loads(file.read_bytes()), photo)
    calls = [timed(ask) for _ in range(WARM_CALLS * (1 if side == "plain" else 3) + 10)][-WARM_CALLS:]
    is_right = calls[0][1] == photo.parent.name
    return (
        statistics.median(seconds for seconds, _ in calls),
        100.0 * float(is_right.sum() if side == "ours" else is_right),
        BOTH_NETWORKS,
    )


def show_help(side, scratch):
    words = [cli.__file__, "pipeline", "--help"] if side == "ours" else ["-c", "import torch"]
    return cold(scratch, *words)[0], None, None


def rounds_to_int8():
    return Backbone().encoders[0].int8


LOOPS = ("tuned", "plain")
# Each job with its goal, how far its figures may differ, and its peers. The goal is set against the first.
JOBS = {}
for title, network in (("SigLIP", peers.SIGLIP), ("DINOv2", peers.DINO)):
    JOBS |= {
        f"extract, photos, {title}": (
            partial(extract, network, inputs.photos, (10, 20), True),
            2,
            1,
            (*LOOPS, *RUNTIMES),
        ),
        f"extract, no bfloat16, {title}": (
            partial(extract, network, inputs.photos, (6, 16), False),
            2.5,
            1,
            ("tuned",),
        ),
        f"extract, 12 megapixels, {title}": (
            partial(extract, network, inputs.camera_photos, (4, 20), True),
            4,
            3,
            LOOPS,
        ),
    }
JOBS |= {
    "extract, clips": (extract_clips, 3, None, (RELEASE,)),
    "teach, cold": (teach, 1.5, None, LOOPS),
    "predict, warm": (predict, 2, 0, LOOPS),
    "classify, cold": (classify, 3, 0, (*LOOPS, RELEASE)),
    "--help": (show_help, 2, None, ("plain",)),
}
