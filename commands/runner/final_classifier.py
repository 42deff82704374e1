"""How the classifier stage fits its module: once through the Trainer, and thousands of times through a twin."""

from typing import Any

import torch
from pytorch_lightning import Trainer

from commands.runner.cli import StageCLI
from commands.runner.recipes import OBSERVERS
from commands.runner.trainers import lightning_errors, listed, one_device_trainer
from datamodules.final_task import FinalTask
from fewforge.fast.linear_fits import Problem, Schedule, fit_side_by_side
from fewforge.methods.base import Head
from fewforge.methods.linear import NetworkHead, linear_head
from fewforge.utils.batches import Batch
from fewforge.utils.seeding import derive_seed, random_stream
from lightning_modules.base import Stage
from lightning_modules.classifier import FewShotClassifier

# The twin knows only the number of epochs. These are the Trainer's defaults for all else that changes a fit.
PLAIN_TRAINER = {
    **dict.fromkeys(("min_epochs", "min_steps", "max_time", "limit_train_batches", "gradient_clip_val", "plugins")),
    **{"max_steps": -1, "overfit_batches": 0, "accumulate_grad_batches": 1},
}
PROBE_ROWS, PROBE_WIDTH, PROBE_CLASSES = 24, 8, 3
PROBE_SCHEDULE = {"epochs": 2, "batch_size": 8}
PROBE_TOLERANCE = 1e-4


class FinalClassifiers:
    """Builds and fits the stage's modules, with the settings of its config."""

    def __init__(self, config: StageCLI) -> None:
        self.config = config
        arguments, epochs = config.module_arguments, config.options.trainer.max_epochs
        self.schedule = {
            "epochs": 1 if config.is_dev_run else epochs or Schedule.epochs,
            "batch_size": arguments.get("batch_size", Schedule.batch_size),
            "learning_rate": arguments.get("learning_rate", Schedule.learning_rate),
        }

    def module(self, problem: Problem) -> Stage:
        torch.manual_seed(derive_seed(problem.seed, "classifier"))
        return self.config.module(width=problem.features.shape[1], classes=problem.classes)

    def fit(self, module: Stage, problem: Problem, trainer: Trainer, test: Batch | None = None) -> Head:
        task = FinalTask(problem, self.schedule["batch_size"], test)
        with lightning_errors():
            trainer.fit(module, datamodule=task)
            if test and trainer.limit_test_batches:
                trainer.test(module, datamodule=task, verbose=False)
        network = module.export()
        return linear_head(network) or NetworkHead(network, torch.zeros(problem.classes))

    def fit_alone(self, problem: Problem, device: torch.device) -> Head:
        """The plain way to one of the evaluation's classifiers."""
        return self.fit(self.module(problem), problem, one_device_trainer(self.config, device.index))

    def twin_agrees(self) -> bool:
        """False for a subclass, another network or a Trainer that does more, and also if the module was edited."""
        given = vars(self.config.build("trainer"))
        acting = [callback for callback in listed(given["callbacks"]) if not isinstance(callback, OBSERVERS)]
        if self.config.module_class is not FewShotClassifier or self.config.module_arguments.network or acting:
            return False
        if any(given[key] != usual for key, usual in PLAIN_TRAINER.items()) or given["max_epochs"] < 1:
            return False
        rng, labels = random_stream("probe"), torch.arange(PROBE_ROWS) % PROBE_CLASSES
        features, weights = torch.randn(PROBE_ROWS, PROBE_WIDTH, generator=rng), torch.rand(PROBE_ROWS, generator=rng)
        problem = Problem(3 * features + 1, labels, weights, PROBE_CLASSES, steps_per_epoch=3, seed=0)
        schedule = Schedule(**self.schedule | PROBE_SCHEDULE)
        ((weight, bias),) = fit_side_by_side([problem], schedule, torch.device("cpu"), torch.float32)
        plain = _fitted_by_hand(self.module(problem), problem, schedule)(problem.features)
        return bool((problem.features @ weight.T + bias - plain).norm() <= PROBE_TOLERANCE * plain.norm())


def _fitted_by_hand(module: Any, problem: Problem, schedule: Schedule) -> Stage:
    """A Trainer would take longer to start than these few steps take."""
    loader: Any = FinalTask(problem, schedule.batch_size).train_dataloader()
    module.fit_scaling({"features": problem.features})
    optimizer = module.configure_optimizers()
    if not isinstance(optimizer, torch.optim.Optimizer):  # It has been given a schedule, which the twin lacks.
        return module
    for epoch in range(schedule.epochs):
        loader.sampler.set_epoch(epoch)
        for batch in loader:
            optimizer.zero_grad()
            module.training_step(batch).backward()
            optimizer.step()
    return module
