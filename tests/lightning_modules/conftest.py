"""Each module at a small size, with rows for it as a researcher's own data set would give them."""

import multiprocessing
from dataclasses import dataclass

import pytest
import torch
from pytorch_lightning import Trainer
from pytorch_lightning.strategies import DDPStrategy
from torch.utils.data import DataLoader

from commands.lightning_setup import quieten_lightning
from lightning_modules.classifier import FewShotClassifier
from lightning_modules.contrastive import ContrastiveGeneration
from lightning_modules.cptn import CPTN
from lightning_modules.encoder import EncoderPretraining
from lightning_modules.protogan import ProtoGAN
from lightning_modules.tcgan import TcGAN

WIDTH, TEXT_WIDTH, CLASSES, EACH, BATCH = 16, 12, 4, 8, 8


@dataclass
class Case:
    kind: type
    settings: dict
    monitor: str
    example: torch.Tensor
    output: tuple

    def __call__(self, **settings):
        torch.manual_seed(0)
        return self.kind(**self.settings | settings)

    def loader(self, first_class=0, shuffle=True):
        torch.manual_seed(0)
        return DataLoader(rows(first_class), BATCH, shuffle=shuffle)

    def held_out(self):
        return self.loader(0 if self.kind is FewShotClassifier else CLASSES, shuffle=False)


def rows(first_class):
    rng, labels = torch.Generator().manual_seed(first_class), torch.arange(CLASSES).repeat_interleave(EACH)

    def around_class_means(*shape):
        return torch.randn(CLASSES, *shape, generator=rng)[labels] + 0.3 * torch.randn(
            len(labels), *shape, generator=rng
        )

    columns = around_class_means(WIDTH), around_class_means(2, TEXT_WIDTH), around_class_means(3, 18, 18).sigmoid()
    return [
        {"features": features, "text": text, "images": images, "labels": first_class + label}
        for features, text, images, label in zip(*columns, labels.tolist(), strict=True)
    ]


def ramp(*shape):
    return torch.linspace(0, 1, torch.Size(shape).numel()).view(shape)


CASES = {
    "encoder": Case(
        EncoderPretraining,
        {"classes": CLASSES, "text_width": TEXT_WIDTH, "image_size": 16, "caption_weight": 1, "schedule": "cosine"},
        "validation/one_shot_accuracy",
        ramp(3, 3, 16, 16),
        (3, 256),
    ),
    "tcgan": Case(
        TcGAN,
        {"width": WIDTH, "text_width": TEXT_WIDTH, "classes": CLASSES, "snapshots": 2},
        "validation/one_shot_accuracy",
        ramp(3, TEXT_WIDTH),
        (3, WIDTH),
    ),
    "contrastive": Case(
        ContrastiveGeneration,
        {"width": WIDTH, "text_width": TEXT_WIDTH, "hidden": 8},
        "validation/loss",
        ramp(3, 2, TEXT_WIDTH),
        (3, WIDTH),
    ),
    "cptn": Case(CPTN, {"width": WIDTH, "hidden": 8}, "validation/loss", ramp(3, WIDTH), (3, 128)),
    "protogan": Case(
        ProtoGAN, {"width": WIDTH, "hidden": 8, "critic_steps": 2}, "validation/mean_distance", ramp(3, 128), (3, WIDTH)
    ),
    "classifier": Case(
        FewShotClassifier, {"width": WIDTH, "classes": CLASSES}, "validation/top1", ramp(3, WIDTH), (3, CLASSES)
    ),
}


@pytest.fixture(params=CASES)
def case(request):
    return CASES[request.param]


def trainer(**settings):
    quieten_lightning()
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    checkpoints = {
        "enable_checkpointing": any(hasattr(one, "best_model_path") for one in settings.get("callbacks", ()))
    }
    return Trainer(**{"accelerator": "cpu", "max_epochs": 1} | quiet | checkpoints | settings)


class FromServer(DDPStrategy):
    def setup_environment(self):
        """Ranks get the parent's tensors in shared memory. Lightning copies them only when it spawns."""
        for tensor in (*self.lightning_module.parameters(), *self.lightning_module.buffers()):
            tensor.data = tensor.data.clone()
        super().setup_environment()


def two_processes():
    """A server imports the modules once for all ranks. A plain fork fails once autograd has started its threads."""
    multiprocessing.set_forkserver_preload(["torch._dynamo", *(case.kind.__module__ for case in CASES.values())])
    return {"devices": 2, "strategy": FromServer(start_method="forkserver")}


def fitted(module, *loaders, **settings):
    trainer(**settings).fit(module, *loaders)
    return module


def answer(module, case):
    torch.manual_seed(1)
    with torch.no_grad():
        return module.eval()(case.example)
