"""What the final classifier is trained and tested on."""

from pytorch_lightning import LightningDataModule
from torch.utils.data import DataLoader

from datamodules.few_shot import HELD_OUT_BATCH_SIZE
from datamodules.loaders import Shuffle, device_of, held_out_loader, training_loader
from fewforge.fast.linear_fits import Problem
from fewforge.utils.batches import Batch, Rows


class FinalTask(LightningDataModule):
    """
    Args:
        problem: Real and generated rows, from `fewforge.methods.linear.Linear.problem`.
        test: The `features` and `labels` of the test rows, and whether each is `novel`.
    """

    def __init__(self, problem: Problem, batch_size: int, test: Batch | None = None) -> None:
        super().__init__()
        self.problem, self.batch_size, self.test = problem, batch_size, test or {}

    def train_dataloader(self) -> DataLoader[Batch]:
        problem = self.problem
        columns = {"features": problem.features, "labels": problem.labels, "weights": problem.weights}
        rows, shuffle = Rows(columns, device_of(self.trainer)), Shuffle(len(problem.labels), problem.seed)
        return training_loader(rows, [shuffle], problem.steps_per_epoch, self.batch_size, self.trainer)

    def val_dataloader(self) -> list[DataLoader[Batch]]:
        """The few shots are all needed for training."""
        return []

    def test_dataloader(self) -> DataLoader[Batch]:
        return held_out_loader(Rows(self.test, device_of(self.trainer)), HELD_OUT_BATCH_SIZE, self.trainer)
