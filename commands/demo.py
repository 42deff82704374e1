"""`demo`: both papers and the practitioner's path, on synthetic data and with no download."""

import argparse
from pathlib import Path

from commands.options import CommandParser


def parse(argv: list[str]) -> argparse.Namespace:
    parser = CommandParser("demo", "Draw synthetic pictures and clips, then run everything on them.")
    parser.writing.add_argument("--out", type=Path, default=Path("runs/demo"), metavar="DIR", help="default: runs/demo")
    return parser.parse_args(argv)


def main(argv: list[str]) -> None:
    out = parse(argv).out

    from commands import pipeline, score, teach
    from fewforge.media.synthetic import draw_clips, draw_images, kinds

    classes, encoder = kinds(72), out / "images" / "encoder" / "network-0.safetensors"
    print("1. Multimodal Prototypical Networks on synthetic captioned pictures")
    draw_images(out / "data" / "images", classes[:48], each=24)
    pipeline.main(["demo-images", "--data", str(out / "data" / "images"), "--out", str(out / "images")])

    print("\n2. ProtoGAN on synthetic clips, through the encoder of step 1")
    draw_clips(out / "data" / "videos", classes[48:68], sources=10)
    pipeline.main(
        [
            "demo-videos",
            "--data",
            str(out / "data" / "videos"),
            "--out",
            str(out / "videos"),
            "--data.backbone",
            str(encoder),
        ]
    )

    print("\n3. Four new classes from three pictures each")
    examples, unseen = out / "data" / "examples", out / "data" / "unseen"
    draw_images(examples, classes[68:], each=3, seed=1, captions=False)
    draw_images(unseen, classes[68:], each=10, seed=2, captions=False)
    teach.main([str(examples), "--out", str(out / "model"), "--backbone", str(encoder)])
    score.main([str(out / "model"), str(unseen)])
    draw_answers(out / "model", examples, unseen, out / "answers.png")
    print(f"See {out / 'answers.png'}, and try: python cli.py classify {out / 'model'} {unseen}")


def draw_answers(model: Path, examples: Path, unseen: Path, target: Path) -> None:
    """Each class's examples, beside the model's answers for its first unseen pictures."""
    from matplotlib.figure import Figure

    from fewforge import Classifier
    from fewforge.model.answers import answers
    from fewforge.reports.figures import RIGHT, WRONG, draw_picture

    classifier, figure = Classifier.load(model), Figure((9.5, 5.2), layout="constrained")
    left, right = figure.subfigures(1, 2, width_ratios=(3, 5))  # type: ignore[misc]
    left.suptitle("teach: three synthetic examples per class", fontsize=10)
    right.suptitle("classify: unseen pictures", fontsize=10)
    for name, taught, asked in zip(classifier.classes_, left.subplots(4, 3), right.subplots(4, 4), strict=True):
        for axes, path in zip(taught, sorted((examples / name).iterdir()), strict=False):
            draw_picture(axes, path)
        taught[1].set_xlabel(name, fontsize=8)
        for axes, answer in zip(asked, answers(classifier, [unseen / name]), strict=False):
            assert isinstance(answer, dict)
            draw_picture(axes, Path(answer["path"]), colour=RIGHT if answer["label"] == name else WRONG)
            axes.set_xlabel(f"{answer['label']}\n{answer['probability']:.0%}", fontsize=7)
    figure.savefig(target, dpi=90)
