"""The jobs of the speed benchmark that train something. Imports and reading feature files are not timed."""

import shutil
import tempfile
from functools import partial
from pathlib import Path

import torch
from pytorch_lightning.callbacks import Checkpoint

import cli
from benchmarks import inputs
from benchmarks import training_peers as peers
from benchmarks.photos import data_folder
from benchmarks.processes import now, timed
from commands.lightning_setup import quieten_lightning
from commands.runner.config_files import CONFIGS
from fewforge.evaluation.runs import draw_run
from fewforge.evaluation.splits import choose_split
from fewforge.features import FeatureSet
from fewforge.generators.gaussian import GaussianGenerator
from fewforge.methods.base import LinearHead
from fewforge.methods.linear import Linear
from fewforge.utils.devices import best_device

WARM_STEPS = 5


def fresh(scratch):
    """An earlier run would count as up to date."""
    return Path(tempfile.mkdtemp(dir=scratch))


def birds():
    return FeatureSet.load(data_folder() / "features/cub_halfresnet18.npz")


class Stopwatch(Checkpoint):
    """It derives from Checkpoint so that it counts as only watching, and runs may still be stacked."""

    seconds, metrics = 0.0, None

    def on_train_end(self, trainer, module):
        Stopwatch.metrics = trainer.callback_metrics

    def on_train_batch_start(self, trainer, module, batch, index):
        if trainer.current_epoch == 0 and index <= WARM_STEPS:
            self.start = now()

    def on_train_batch_end(self, trainer, module, outputs, batch, index):
        if trainer.is_last_batch and trainer.current_epoch + 1 == trainer.max_epochs:
            Stopwatch.seconds += now() - self.start


def stage_steps(config, data, scratch, loss, *keys):
    arguments = [
        f"--config={CONFIGS / config}",
        f"--data.path={data}",
        f"--out={fresh(scratch)}",
        f"--trainer.callbacks+={__name__}.Stopwatch",
    ]
    cli.main(["fit", *arguments, *keys])
    return Stopwatch.seconds, Stopwatch.metrics[f"train/{loss}"].item()


def plain_steps(steps, last):
    losses = [next(steps) for _ in range(WARM_STEPS)]
    seconds, rest = timed(lambda: list(steps))
    return seconds, torch.stack((losses + rest)[-last:]).mean().item()


def protogan(runs, side, scratch):
    """On synthetic non-negative features of the paper's width."""
    torch.manual_seed(0)
    labels, steps = torch.arange(102).repeat_interleave(75), 40
    data = FeatureSet.from_arrays((torch.randn(102, 4096)[labels] + torch.randn(len(labels), 4096)).relu(), labels)
    work = runs * (steps - WARM_STEPS) * 64 * 4096 * 1024 * 52
    if side == "ours":
        data.save(scratch / "wide.npz")
        keys = [
            "--model.condition=heuristic",
            f"--data.runs={runs}",
            "--trainer.max_epochs=1",
            f"--trainer.limit_train_batches={steps}",
        ]
        return *stage_steps("ucf101/protogan.yaml", scratch / "wide.npz", scratch, "reconstruction", *keys), work
    base = data.take(torch.arange(52 * 75))
    results = [
        plain_steps(peers.protogan_steps(base, steps, best_device(), side == "tuned"), steps) for _ in range(runs)
    ]
    return sum(seconds for seconds, _ in results), sum(loss for _, loss in results) / runs, work


def tcgan(side, scratch):
    data, epochs = birds(), 5
    base = data.take(torch.from_numpy(~data.novel).nonzero()[:, 0])
    steps = len(base) // 64
    work = epochs * steps * 64 * 5_600_000
    if side == "ours":
        path = data_folder() / "features/cub_halfresnet18.npz"
        return *stage_steps(
            "cub/tcgan.yaml",
            path,
            scratch,
            "discriminator_loss",
            f"--trainer.max_epochs={epochs}",
            "--trainer.accelerator=cpu",
        ), work
    return *plain_steps(peers.tcgan_steps(base, epochs * steps, side == "tuned"), steps), work


def classifier_fits(side, scratch):
    """Twenty UCF101 runs at one shot, each on its real and Gaussian-generated features."""
    from sklearn.linear_model import LogisticRegression

    data, jobs = FeatureSet.load(data_folder() / "features/ucf101_dinov2s.npz"), []
    runs = [draw_run(data, choose_split(data, run=index), index, 0, False) for index in range(20)]
    for run in runs:
        jobs.append((method := Linear(GaussianGenerator()), shots := data.take(run.shots(1)), seen := run.seen(data)))
        method.learn_base(seen)
        method.generated(shots)

    def with_scikit_learn():
        problems = (method.problem(shots, seen) for method, shots, seen in jobs)
        fits = (LogisticRegression().fit(problem.features.numpy(), problem.labels.numpy()) for problem in problems)
        return [
            LinearHead(torch.from_numpy(fit.coef_).float(), torch.from_numpy(fit.intercept_).float()) for fit in fits
        ]

    seconds, heads = timed(partial(Linear.fit_many, jobs) if side == "ours" else with_scikit_learn)
    hits = []
    for run, head in zip(runs, heads, strict=True):
        rows, classes = (
            torch.cat([run.seen_test, run.novel_test(1)]),
            torch.cat([data.labels[run.train].unique(), data.labels[run.shots(1)]]),
        )
        hits.append(classes[head.scores(data.features[rows]).argmax(1)] == data.labels[rows])
    work = sum(30 * len(method.problem(shots, seen).labels) * 2 * 384 * 101 for method, shots, seen in jobs)
    return seconds, 100 * torch.cat(hits).float().mean().item(), work


def encoder(side, scratch):
    folder, epochs = shutil.copytree(inputs.enlarged_birds(scratch, 10, 40), fresh(scratch) / "birds"), 4
    classes, work = sorted(path.name for path in folder.iterdir()), epochs * 320 * 3 * 480_000_000
    quieten_lightning()
    if side != "ours":
        return *timed(lambda: peers.train_encoder(folder, classes[:8], epochs, side == "tuned")), work
    (folder / "testclasses.txt").write_text("\n".join(classes[8:]))
    for name in classes:
        (folder / name / "description.txt").write_text("a bird")
    keys = [
        f"--config={CONFIGS / 'image-folder/encoder.yaml'}",
        f"--data.path={folder}",
        f"--out={fresh(scratch)}",
        f"--trainer.max_epochs={epochs}",
    ]
    seconds, _ = timed(lambda: cli.main(["fit", *keys, f"--trainer.callbacks+={__name__}.Stopwatch"]))
    return seconds, Stopwatch.metrics["train/loss"].item(), work


PEERS = ("tuned", "plain")
# Each job with its goal, how far its figures may differ, and its peers. Losses differ with the random numbers too.
JOBS = {
    "ProtoGAN steps": (partial(protogan, 20 if torch.cuda.is_available() else 1), 2, 0.05, PEERS),
    "tcGAN steps": (tcgan, 2, 0.3, PEERS),
    "classifier fits": (classifier_fits, 2, 0.3, PEERS),
    "encoder training": (encoder, 2, 0.3, PEERS),
}
LOSSES = ("ProtoGAN steps", "tcGAN steps", "encoder training")
