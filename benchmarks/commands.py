"""Every command and Python call of a practitioner, on a small and a large input, with the default backbones.

Commands are whole processes. Each size starts from a cache that holds only the compiled graphs, and the rows run in
order, so a row that says "cached" meets files that an earlier one encoded.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import av
import numpy as np

import cli
from benchmarks import inputs
from benchmarks.encoding_jobs import use_fresh_cache
from benchmarks.photos import data_folder
from benchmarks.processes import measured, timed
from fewforge import Classifier
from fewforge.reports.tables import Table
from fewforge.reports.terminal import print_table

# Classes and files per class to teach, the same for the pile to label, and the minutes of the long video.
SIZES = {"small": ((3, 4), (2, 10), 1), "large": ((20, 25), (40, 25), 60)}
FILM_SIZE, FILM_RATE, KEY_FRAME_SECONDS, WINDOW_SECONDS = (640, 360), 25, 2, 10


@inputs.kept
def flowers(folder, classes, each, skipped):
    from datamodules.datasets.flowers import read_flowers

    by_class = {}
    for item in read_flowers(data_folder() / "flowers").items:
        by_class.setdefault(item.label, []).append(item.path)
    for label in sorted(by_class, key=lambda label: -len(by_class[label]))[:classes]:
        (folder / label).mkdir()
        for path in by_class[label][skipped : skipped + each]:
            (folder / label / path.name).write_bytes(path.read_bytes())


@inputs.kept
def film(folder, minutes):
    """A synthetic film: one minute of joined clips, enlarged, which repeats."""
    with av.open(str(folder / "minute.mp4"), "w") as minute:
        options = {"preset": "veryfast", "g": str(KEY_FRAME_SECONDS * FILM_RATE)}
        stream, count = minute.add_stream("libx264", FILM_RATE, options), 0
        codec = stream.codec_context
        codec.width, codec.height = FILM_SIZE
        for path in sorted((data_folder() / "videos/jhmdb").glob("*/*"))[::15]:
            with av.open(str(path)) as clip:
                for frame in list(clip.decode(video=0))[: 60 * FILM_RATE - count]:
                    minute.mux(stream.encode(av.VideoFrame.from_ndarray(frame.to_ndarray(format="rgb24"))))
                    count += 1
        minute.mux(stream.encode())
    with av.open(str(folder / "film.mp4"), "w") as whole:
        for number in range(minutes):
            with av.open(str(folder / "minute.mp4")) as minute:
                stream = stream if number else whole.add_stream_from_template(minute.streams.video[0])
                for packet in (packet for packet in minute.demux(video=0) if packet.size):
                    shift = round(number * count / FILM_RATE / packet.time_base)
                    packet.pts, packet.dts, packet.stream = packet.pts + shift, packet.dts + shift, stream
                    whole.mux(packet)


def command_lines(scratch, out, size):
    taught, asked, minutes = SIZES[size]
    examples, pile = flowers(scratch, *taught, 0), flowers(scratch, *asked, taught[1])
    held_out, video = flowers(scratch, taught[0], asked[1], taught[1]), film(scratch, minutes) / "film.mp4"
    model, page, actions = out / "model", ("--html", out / "page.html"), out / "actions"
    return {
        "teach": ["teach", examples, "--out", model],
        "teach, cached": ["teach", examples, "--out", model],
        "check --html, cached": ["check", examples, *page],
        "classify": ["classify", model, pile],
        "classify, cached": ["classify", model, pile],
        "classify --html, cached": ["classify", model, pile, *page, "--examples", examples],
        "classify --sort-into, cached": ["classify", model, pile, "--sort-into", out / "sorted"],
        "suggest --html, cached": ["suggest", model, pile, *page],
        "score --html": ["score", model, held_out, *page],
        "extract, cached": ["extract", pile, "--out", out / "rows.npz"],
        "evaluate": ["evaluate", out / "rows.npz"] if size == "large" else None,
        "info": ["info", model],
        "export --bundle": ["export", model, "--bundle", out / "bundle"],
        "export --onnx": ["export", model, "--onnx", out / "model.onnx"],
        "classify, 12 megapixels": [
            "classify",
            model,
            inputs.camera_photos(scratch, *((1, 1), (4, 20))[size == "large"]),
        ],
        "teach, clips": ["teach", inputs.clips(scratch, taught[0], 4), "--out", actions],
        "classify, a film whole": ["classify", actions, video],
        "classify --window": ["classify", actions, video, "--window", WINDOW_SECONDS],
        "classify --window, cached": ["classify", actions, video, "--window", WINDOW_SECONDS],
    }


def python_calls(scratch, out, size):
    files = sorted(flowers(scratch, *SIZES[size][1], SIZES[size][0][1]).glob("*/*"))
    model = Classifier.load(out / "model")
    rows = model.transform(files, cache=True)
    model.predict(files[0])
    return {
        "Classifier.load": lambda: Classifier.load(out / "model"),
        "predict, one image": lambda: model.predict(files[1]),
        "predict, the pile's features": lambda: model.predict(rows),
        "suggest, the pile's features": lambda: model.suggest(rows),
        "teach one more row, and predict": lambda: model.teach(rows[:1], model.classes_[:1]).predict(rows[:1]),
        "check": model.check,
        "save": lambda: model.save(out / "copy"),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=SIZES)
    parser.add_argument("--keep", type=Path, metavar="DIR", help="work here, and leave the results to look at")
    options, cells = parser.parse_args(), {}
    sizes = [options.only] if options.only else list(SIZES)
    with tempfile.TemporaryDirectory() as folder:
        (scratch := options.keep or Path(folder)).mkdir(parents=True, exist_ok=True)
        for size in sizes:
            out = Path(tempfile.mkdtemp(prefix=size, dir=scratch))
            use_fresh_cache(scratch)
            for job, words in command_lines(scratch, out, size).items():
                if words:
                    seconds, (memory, _) = timed(lambda words=words: measured(cli.__file__, *words))
                    cells.setdefault(job, {})[size] = f"{seconds:.1f} s, {memory:.1f} GiB"
                    print(job, cells[job][size], sep=": ", file=sys.stderr)
            for job, call in python_calls(scratch, out, size).items():
                cells.setdefault(job, {})[size] = f"{1000 * np.median([timed(call)[0] for _ in range(3)]):.0f} ms"
    rows = [[job, *(own.get(size, "") for size in sizes)] for job, own in cells.items()]
    print_table(Table("", "Commands, and calls in a warm process", ["job", *sizes], rows))


if __name__ == "__main__":
    main()
