"""Each job of the speed benchmark, for fewforge (`ours`) or its peer.

A job returns its seconds, a figure that both sides must agree on, and the multiply-adds that the plain way needs.
One that starts a process adds that process's peak memory.
Imports and reading feature files are not timed, except in the jobs that start a process.
"""

import shutil
import time
from functools import partial

import torch
from PIL import Image
from pytorch_lightning.callbacks import Checkpoint

import cli
from benchmarks import plain
from benchmarks.photos import data_folder
from benchmarks.processes import measured
from commands.lightning_setup import quieten_lightning
from commands.runner.config_files import CONFIGS
from fewforge import Classifier
from fewforge.backbones import DEFAULT_BACKBONE
from fewforge.evaluation.runs import draw_run
from fewforge.evaluation.splits import choose_split
from fewforge.evaluation.stored import StoredFeatures
from fewforge.features import FeatureSet
from fewforge.generators.gaussian import GaussianGenerator
from fewforge.methods.base import LinearHead
from fewforge.methods.linear import Linear
from fewforge.utils.devices import best_device

WARM_STEPS = 5
DINO = "facebook/dinov2-small"


def now():
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter()


def timed(work):
    start = now()
    result = work()
    return now() - start, result


def birds():
    return FeatureSet.load(data_folder() / "features/cub_halfresnet18.npz")


def episodes(way, shot, count, ours, scratch):
    data = birds()
    pool, work = data.take(torch.from_numpy(data.novel).nonzero()[:, 0]), count * way * way * 15 * data.width
    if ours:
        seconds, results = timed(lambda: StoredFeatures(data, "image-only").in_episodes(way, shot, 15, count))
        return seconds, results.rows[0].top1, work
    from easyfsl.methods import SimpleShot
    from easyfsl.utils import evaluate

    loader = plain.easyfsl_loader(pool.features, pool.labels, way, shot, count)
    seconds, accuracy = timed(lambda: evaluate(SimpleShot(), loader, "cpu", use_tqdm=False))
    return seconds, 100 * accuracy, work


class Stopwatch(Checkpoint):
    """It derives from Checkpoint so that it counts as only watching, and runs may still be stacked."""

    seconds, metrics = 0.0, None

    def on_train_end(self, trainer, module):
        Stopwatch.metrics = trainer.callback_metrics

    def on_train_batch_start(self, trainer, module, batch, index):
        if (trainer.current_epoch, index) == (0, WARM_STEPS):
            self.start = now()

    def on_train_batch_end(self, trainer, module, outputs, batch, index):
        if trainer.is_last_batch and trainer.current_epoch + 1 == trainer.max_epochs:
            Stopwatch.seconds += now() - self.start


def stage_steps(config, data, scratch, loss, *keys):
    arguments = [
        f"--config={CONFIGS / config}",
        f"--data.path={data}",
        f"--out={scratch / 'out'}",
        f"--trainer.callbacks+={__name__}.Stopwatch",
    ]
    cli.main(["fit", *arguments, *keys])
    return Stopwatch.seconds, Stopwatch.metrics[f"train/{loss}"].item()


def plain_steps(steps, last):
    losses = [next(steps) for _ in range(WARM_STEPS)]
    seconds, rest = timed(lambda: list(steps))
    return seconds, torch.stack((losses + rest)[-last:]).mean().item()


def protogan(runs, ours, scratch):
    """On synthetic non-negative features of the paper's width."""
    torch.manual_seed(0)
    labels, steps = torch.arange(102).repeat_interleave(75), 40
    data = FeatureSet.from_arrays((torch.randn(102, 4096)[labels] + torch.randn(len(labels), 4096)).relu(), labels)
    work = runs * (steps - WARM_STEPS) * 64 * 4096 * 1024 * 52
    if ours:
        data.save(scratch / "wide.npz")
        keys = [
            "--model.condition=heuristic",
            f"--data.runs={runs}",
            "--trainer.max_epochs=1",
            f"--trainer.limit_train_batches={steps}",
        ]
        return *stage_steps("ucf101/protogan.yaml", scratch / "wide.npz", scratch, "reconstruction", *keys), work
    base = data.take(torch.arange(52 * 75))
    results = [plain_steps(plain.protogan_steps(base, steps, best_device()), steps) for _ in range(runs)]
    return sum(seconds for seconds, _ in results), sum(loss for _, loss in results) / runs, work


def tcgan(ours, scratch):
    data, epochs = birds(), 5
    base = data.take(torch.from_numpy(~data.novel).nonzero()[:, 0])
    steps = len(base) // 64
    work = epochs * steps * 64 * 5_600_000
    if ours:
        path = data_folder() / "features/cub_halfresnet18.npz"
        return *stage_steps(
            "cub/tcgan.yaml",
            path,
            scratch,
            "discriminator_loss",
            f"--trainer.max_epochs={epochs}",
            "--trainer.accelerator=cpu",
        ), work
    return *plain_steps(plain.tcgan_steps(base, epochs * steps), steps), work


def classifier_fits(ours, scratch):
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

    seconds, heads = timed(partial(Linear.fit_many, jobs) if ours else with_scikit_learn)
    hits = []
    for run, head in zip(runs, heads, strict=True):
        rows, classes = (
            torch.cat([run.seen_test, run.novel_test(1)]),
            torch.cat([data.labels[run.train].unique(), data.labels[run.shots(1)]]),
        )
        hits.append(classes[head.scores(data.features[rows]).argmax(1)] == data.labels[rows])
    work = sum(30 * len(method.problem(shots, seen).labels) * 2 * 384 * 101 for method, shots, seen in jobs)
    return seconds, 100 * torch.cat(hits).float().mean().item(), work


def photo_folder(scratch, classes, each):
    """Birds enlarged to the 500 pixels of CUB's own files."""
    for folder in sorted((data_folder() / "cub/CUB_200_2011/images").iterdir())[:classes]:
        (scratch / "photos" / folder.name).mkdir(parents=True)
        for path in sorted(folder.iterdir())[:each]:
            Image.open(path).convert("RGB").resize((500, 375), Image.Resampling.BICUBIC).save(
                scratch / "photos" / folder.name / path.name, quality=90
            )
    return scratch / "photos"


def encoder(ours, scratch):
    folder, epochs = photo_folder(scratch, 10, 40), 4
    classes, work = sorted(path.name for path in folder.iterdir()), epochs * 320 * 3 * 480_000_000
    quieten_lightning()
    if not ours:
        return *timed(lambda: plain.train_encoder(folder, classes[:8], epochs)), work
    (folder / "testclasses.txt").write_text("\n".join(classes[8:]))
    for name in classes:
        (folder / name / "description.txt").write_text("a bird")
    keys = [
        f"--config={CONFIGS / 'image-folder/encoder.yaml'}",
        f"--data.path={folder}",
        f"--out={scratch / 'out'}",
        f"--trainer.max_epochs={epochs}",
    ]
    seconds, _ = timed(lambda: cli.main(["fit", *keys, f"--trainer.callbacks+={__name__}.Stopwatch"]))
    return seconds, Stopwatch.metrics["train/loss"].item(), work


def extract(kind, ours, scratch):
    """The figure is the mean cosine between features, which moves if any feature does."""
    folder = photo_folder(scratch, 10, 24) if kind == "images" else scratch / "clips"
    for source in sorted((data_folder() / "videos/jhmdb").iterdir())[:12] if kind == "videos" else ():
        (folder / source.name).mkdir(parents=True)
        for path in sorted(source.iterdir())[:5]:
            shutil.copy(path, folder / source.name)
    if ours:
        seconds, _ = timed(
            lambda: cli.main(["extract", str(folder), f"--out={scratch / 'rows.npz'}", f"--backbone={DINO}"])
        )
        features = FeatureSet.load(scratch / "rows.npz").outputs().features
    else:
        network = plain.transformers_encoder(DINO)
        seconds, features = timed(lambda: plain.extract(network, sorted(folder.glob("*/*"))))
    units = torch.nn.functional.normalize(features)
    return seconds, 100 * (units @ units.T).mean().item(), 240 * 6_100_000_000


def process(*words):
    """The best seconds of five cold processes, with its peak memory and the lines that it printed."""
    seconds, (memory, lines) = min(timed(lambda: measured(*words)) for _ in range(5))
    return seconds - min(timed(lambda: measured("-S", "-c", ""))[0] for _ in range(3)), memory, lines


def classify(ours, scratch):
    paths = sorted(photo_folder(scratch, 3, 2).glob("*/*"))
    model = Classifier().teach(paths[::2], [path.parent.name for path in paths[::2]])
    model.save(scratch / "model")
    torch.save(
        {
            "classes": model.classes_.tolist(),
            "means": model.contents.as_taught(model.contents.examples).outputs().features,
        },
        scratch / "means.pt",
    )
    words = (
        [cli.__file__, "classify", scratch / "model"]
        if ours
        else [plain.__file__, DEFAULT_BACKBONE, scratch / "means.pt"]
    )
    seconds, memory, lines = process(*words, paths[4])
    return seconds, 100.0 * any(line.startswith(paths[4].parent.name) for line in lines), 23_600_000_000, memory


def show_help(ours, scratch):
    seconds, memory, _ = process(*([cli.__file__, "pipeline", "--help"] if ours else ["-c", "import torch"]))
    return seconds, None, None, memory


# Each job with its target ratio, and how far its two figures may differ. Losses differ with the random numbers too.
JOBS = {
    "episodes, 5-way 1-shot": (partial(episodes, 5, 1, 20_000), 50, 0.3),
    "episodes, 50-way 1-shot": (partial(episodes, 50, 1, 3000), 20, 0.3),
    "episodes, 50-way 5-shot": (partial(episodes, 50, 5, 3000), 10, 0.3),
    "ProtoGAN steps": (
        partial(protogan, 20 if torch.cuda.is_available() else 1),
        20 if torch.cuda.is_available() else 3,
        0.05,
    ),
    "tcGAN steps": (tcgan, 2, 0.3),
    "classifier fits": (classifier_fits, 10, 0.3),
    "encoder training": (encoder, 4 if torch.cuda.is_available() else 2.5, 0.3),
    "extract, images": (partial(extract, "images"), 2.5, 0.3),
    "extract, videos": (partial(extract, "videos"), 2.5, 0.3),
    "classify, cold": (classify, 3, 0),
    "--help": (show_help, 2, None),
}
