"""The image paper's equations, against values worked out by hand."""

import pytest
import torch

from fewforge.features import FeatureSet
from fewforge.generators.tcgan import TextGenerator
from fewforge.methods.prototypes import Prototypes


class Scaling(torch.nn.Module):
    def __init__(self, factor):
        super().__init__()
        self.factor = factor

    def forward(self, text, random):
        return (self.factor * text,)


@pytest.fixture
def generator():
    """Two snapshots that multiply a caption by 1 and by 3, so by 2 on average."""
    network = TextGenerator(2, 2, snapshots=2)
    network.snapshots = torch.nn.ModuleList([Scaling(1), Scaling(3)])
    return network


@pytest.fixture
def shots():
    text = [[[1, 0], [3, 0]], [[0, 4], [0, 0]], [[1, 1], [1, 1]]]
    return FeatureSet.from_arrays([[1, 0], [3, 2], [0, 10]], ["a", "a", "b"], text)


def test_eq_1_is_the_mean_of_the_shots(shots):
    assert Prototypes().prototypes(shots).tolist() == [[2, 1], [0, 10]]


def test_eq_2_picks_the_nearest_prototype_by_cosine(shots):
    scores = Prototypes().fit(shots).scores(torch.tensor([[0.0, 1.0], [30.0, 40.0]]))
    # The first query is nearer to a by Euclid, and the second has the larger inner product with b.
    assert scores.argmax(1).tolist() == [1, 0]
    assert (scores / 20).tolist() == [pytest.approx([5**-0.5, 1]), pytest.approx([2 / 5**0.5, 0.8])]


def test_eq_9_averages_captions_and_then_images(shots, generator):
    # Class a: its images' captions average to (2, 0) and (0, 4), and those to (1, 2).
    assert Prototypes(generator, use_images=False).prototypes(shots).tolist() == [[2, 4], [2, 2]]


def test_eq_10_blends_by_lambda(shots, generator):
    assert Prototypes(generator).prototypes(shots).tolist() == [[2, 2.5], [1, 6]]
    assert Prototypes(generator, text_weight=3).prototypes(shots).tolist() == [[2, 3.25], [1.5, 4]]


def test_a_class_without_captions_keeps_its_image_prototype(shots, generator):
    shots.text[2] = 0
    assert Prototypes(generator).prototypes(shots).tolist() == [[2, 2.5], [0, 10]]
