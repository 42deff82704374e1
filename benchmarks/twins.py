"""Each fast twin of the Lightning modules beside its plain code, and each module beside the CPU."""

import time
from functools import partial

import torch
from pytorch_lightning import Callback, Trainer
from torch.utils.data import DataLoader

from commands.lightning_setup import quieten_lightning
from datamodules.final_task import FinalTask
from fewforge.fast.linear_fits import Problem, Schedule, fit_side_by_side
from fewforge.reports.tables import Table
from fewforge.reports.terminal import print_table
from fewforge.utils.devices import best_device, fast_dtype, has_fast_bf16
from lightning_modules.classifier import FewShotClassifier
from lightning_modules.contrastive import ContrastiveGeneration
from lightning_modules.cptn import CPTN
from lightning_modules.encoder import EncoderPretraining
from lightning_modules.protogan import ProtoGAN
from lightning_modules.stacks import stacked
from lightning_modules.tcgan import TcGAN

BATCH, CLASSES, WARM_STEPS = 64, 50, 2


def now(device):
    if device.type != "cpu":
        torch.accelerator.synchronize(device)
    return time.perf_counter()


class Stopwatch(Callback):
    def on_train_batch_start(self, trainer, module, batch, index):
        if index == WARM_STEPS:
            self.start = now(module.device)

    def on_train_epoch_end(self, trainer, module):
        self.seconds = now(module.device) - self.start


def trainer_on(device, epochs=1, **settings):
    quieten_lightning()
    quiet = {
        "logger": False,
        "enable_checkpointing": False,
        "enable_progress_bar": False,
        "enable_model_summary": False,
    }
    precision = "bf16-mixed" if has_fast_bf16(device.type) else "32-true"
    place = {"accelerator": device.type, "devices": 1 if device.index is None else [device.index]}
    return Trainer(max_epochs=epochs, precision=precision, limit_val_batches=0, **place, **quiet, **settings)


def step_seconds(module, device, steps, runs=(), **shapes):
    """Of so many steps on one random batch, which has `runs` in front for a stack."""
    batch = {name: torch.rand(*runs, BATCH, *shape, device=device) for name, shape in shapes.items()}
    batch["labels"] = torch.arange(BATCH, device=device).remainder(CLASSES).expand(*runs, -1)
    if runs:
        module.fit_targets({name: values[0].cpu() for name, values in batch.items()})
        module.statistics_of, module.prototypes = (), module.prototypes.to(device)
    stopwatch = Stopwatch()
    trainer_on(device, callbacks=[stopwatch]).fit(module, DataLoader([batch] * (WARM_STEPS + steps), batch_size=None))
    return stopwatch.seconds


def closed_form(device, steps, width):
    return [step_seconds(ProtoGAN(width, fast=fast), device, steps, features=[width]) for fast in (False, True)]


def stack(device, steps, kind, width, hidden, runs):
    modules = [kind(width, hidden=hidden) for _ in range(runs)]
    together = step_seconds(stacked(modules), device, steps, [runs], features=[width])
    return runs * step_seconds(modules[0], device, steps, features=[width]), together


def linear_fits(device, epochs, width, fits=5):
    rows, schedule = 10_000, Schedule(epochs)
    problem = Problem(torch.randn(rows, width), torch.arange(rows) % 101, torch.ones(rows), 101, rows // 256, 0)
    start = now(device)
    trainer_on(device, epochs).fit(FewShotClassifier(width), FinalTask(problem, schedule.batch_size))
    middle = now(device)
    fit_side_by_side([problem] * fits, schedule, device, fast_dtype(device))
    return fits * (middle - start), now(device) - middle


def twin_ratios(device, small=False):
    steps, width = (2, 64) if small else (20, 4096)
    # On a CPU, the command line stacks only networks that fit the cache together.
    stack_sizes = (64, 128, 3) if small or device.type == "cpu" else (width, 1024, 20)
    jobs = {
        f"The critic in closed form, {width} wide": partial(closed_form, device, steps, width),
        f"The critic in closed form, {width // 8} wide": partial(closed_form, device, 4 * steps, width // 8),
        **{
            f"{stack_sizes[2]} runs of {kind.__name__} in a stack, {stack_sizes[0]} wide": partial(
                stack, device, 5 * steps, kind, *stack_sizes
            )
            for kind in (CPTN, ProtoGAN)
        },
        f"Five linear fits side by side, {width // 8} wide": partial(linear_fits, device, steps // 2, width // 8),
    }
    captions = {"features": [256], "text": [10, 1024]}
    modules = {
        EncoderPretraining: {"images": [3, 256, 256]},
        TcGAN: captions,
        ContrastiveGeneration: captions,
        **{kind: {"features": [4096]} for kind in (CPTN, ProtoGAN, FewShotClassifier)},
    }
    for kind, shapes in modules.items() if device.type != "cpu" else ():
        jobs[f"{kind.__name__} on {device}, against the CPU"] = lambda kind=kind, shapes=shapes: [
            step_seconds(kind(), place, steps, **shapes) for place in (torch.device("cpu"), device)
        ]
    rows = []
    for name, job in jobs.items():
        slow, fast = job()
        rows.append([name, f"{slow:.2f}", f"{fast:.2f}", f"{slow / fast:.1f}"])
    return Table("", f"Speed on {device}, on synthetic features", ["job", "without, s", "with, s", "ratio"], rows)


if __name__ == "__main__":
    print_table(twin_ratios(best_device()))
