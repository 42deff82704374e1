"""The constants of `anchored-proto`, on base classes that the GAN left out. No novel class is read.

The classes that choose them are novel in other runs. So `--confirm` scores a pipeline's runs without them.
"""

import argparse
import sys
from dataclasses import replace
from itertools import product
from pathlib import Path

import torch

import cli
from commands.runner.config_files import CONFIGS, read_config
from datamodules.video_features import VideoFeatureData
from fewforge.evaluation.evaluator import Evaluator, Protocol
from fewforge.evaluation.trials import Trial
from fewforge.methods.anchored import AnchoredProto
from fewforge.methods.linear import Linear
from fewforge.reports.tables import Table, results_table
from fewforge.reports.terminal import print_table
from fewforge.utils.seeding import derive_seed
from fewforge.utils.storage import load_network, network_path

PRIOR_SHOTS = (0, 0.25, 0.5, 1, 2)
SPREADS = (1, 2, 3)
SHOTS = (1, 5)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("features", type=Path, help="a feature file")
    parser.add_argument("--held-out", type=int, default=20, help="how many base classes the GAN leaves out")
    parser.add_argument("--runs", type=int, default=1)
    parser.add_argument("--episodes", type=int, default=10)
    parser.add_argument("--out", type=Path, default=Path("runs/anchoring"))
    parser.add_argument("--confirm", type=Path, metavar="DIR", help="the --out of a video pipeline on these features")
    options = parser.parse_args()
    (confirm if options.confirm else choose)(options)


def confirm(options):
    settings = read_config(options.confirm / "protogan/config.yaml")["data"]["init_args"]
    data = VideoFeatureData(**settings | {"path": str(options.features)})
    chose = VideoFeatureData(str(options.features), validation_classes=options.held_out).runs[0].split.validation
    runs = [
        replace(run, novel=tuple(rows for rows in run.novel if not chose[data.index.labels[rows[0]]]))
        for run in data.runs
    ]

    def build(trial, run):
        protogan = load_network(network_path(options.confirm / "protogan", run.index))
        return trial.build({"protogan": protogan}, False, derive_seed(data.seed, run.index))

    trials = [Trial("base-offset"), Trial("anchored-proto")]
    rows = Evaluator(data.features, runs, trials, Protocol(True, SHOTS, by_source=data.by_source), build).rows()
    print_table(results_table([row.to_json() for row in rows]))


def choose(options):
    out, keys = options.out / options.features.stem, {"validation_classes": options.held_out, "runs": options.runs}
    for stage in ("cptn", "protogan"):
        arguments = [f"--config={CONFIGS}/video-folder/{stage}.yaml", f"--data.path={options.features}", f"--out={out}"]
        if status := cli.main(["fit", *arguments, *(f"--data.{key}={value}" for key, value in keys.items())]):
            sys.exit(status)

    data = VideoFeatureData(str(options.features), **keys)
    settings = {f"{prior} {spread}": (prior, spread) for prior, spread in product(PRIOR_SHOTS, SPREADS)}

    def build(trial, run):
        if trial.method not in settings:
            return Linear(balanced=True)
        return AnchoredProto(load_network(network_path(out / "protogan", run.index)), *settings[trial.method])

    trials = [Trial(name) for name in ("base-balanced", *settings)]
    runs = [run.for_validation(data.index) for run in data.runs]
    rows = Evaluator(data.features, runs, trials, Protocol(False, SHOTS, episodes=options.episodes), build).rows()
    top1 = {(row.method, row.shot): row.top1 for row in rows}
    cells = []
    for name, values in settings.items():
        gains = torch.tensor([top1[name, shot] - top1["base-balanced", shot] for shot in SHOTS])
        cells.append([*values, *(f"{gain:+.1f}" for gain in (*gains, gains.mean()))])
    header = ["prior shots", "spread", *(f"{shot} shots" for shot in SHOTS), "mean"]
    print_table(Table("", "Top-1 among held-out base classes, less that of base-balanced", header, cells))


if __name__ == "__main__":
    main()
