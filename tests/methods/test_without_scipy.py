"""What `teach` works out itself in order to start sooner, against SciPy."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.optimize import minimize
from scipy.sparse import coo_matrix
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import pdist, squareform
from scipy.special import betaincinv

from fewforge.methods.auto.optimiser import most_probable
from fewforge.methods.linkage import average_linkage, joined_groups
from fewforge.model.estimate import interval_of


def same_group(numbers):
    return (np.asarray(numbers)[:, None] == np.asarray(numbers)).tolist()


@given(st.integers(2, 40), st.floats(0.1, 3), st.integers(0, 999))
def test_average_linkage_equals_scipys(count, limit, seed):
    distances = pdist(np.random.default_rng(seed).normal(size=(count, 2)))
    expected = fcluster(linkage(distances, "average"), limit, "distance")
    assert same_group(average_linkage(squareform(distances), limit)) == same_group(expected)


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 9)), min_size=1, max_size=15))
def test_joined_groups_are_scipys_connected_components(pairs):
    first, second = torch.tensor(pairs).T
    components = connected_components(coo_matrix((np.ones(len(pairs)), (first, 10 + second)), (20, 20)), False)[1]
    assert same_group(joined_groups(first, second)) == same_group(components[first.numpy()])


def test_many_equal_rows_form_one_cluster():
    assert not average_linkage(np.zeros((300, 300)), 1).any()


@given(st.floats(0.001, 0.999), st.floats(1, 1e5))
def test_the_interval_equals_scipys(share, count):
    right, wrong = share * count, (1 - share) * count
    expected = betaincinv(right, wrong + 1, 0.025), betaincinv(right + 1, wrong, 0.975)
    assert interval_of(share, count) == pytest.approx(expected, abs=1e-4)


def test_the_optimiser_finds_each_problems_minimum_within_the_bounds():
    rng = torch.Generator().manual_seed(0)
    matrices, targets = torch.randn(6, 4, 3, generator=rng), 3 * torch.randn(6, 4, generator=rng)
    lowest, highest = torch.tensor([-2.0, 0.0, 0.0]), torch.ones(3)

    def misfit(points):
        return ((matrices @ points[..., None])[..., 0] - targets).square().add(1).sqrt().sum(1)

    def total(values):
        return float(misfit(torch.from_numpy(values).view(6, 3)).sum()) + values @ values / 2

    found = most_probable(misfit, torch.zeros(6, 3), (lowest, highest), torch.full((3,), 0.2), steps=12)
    matrices = matrices.double()
    expected = minimize(total, np.zeros(18), bounds=torch.stack([lowest, highest], 1).tolist() * 6).x
    np.testing.assert_allclose(found.flatten(), expected, atol=0.01)
    assert (found == lowest).any() and (found == highest).any()


def test_teaching_imports_no_scipy():
    script = (
        "import sys, numpy, fewforge\n"
        "rows = numpy.random.default_rng(0).normal(size=(6, 32)).repeat(2, 0)\n"
        "print(fewforge.Classifier(None).teach(rows, [0] * 6 + [1] * 6).estimate().groups, 'scipy' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["6", "False"]
