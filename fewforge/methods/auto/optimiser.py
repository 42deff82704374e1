"""A few steps of damped BFGS within bounds, on many small problems at once.

There is no line search and no test for convergence. So all problems take the same steps together, and a rounding error
cannot change the way that one of them takes.
"""

from collections.abc import Callable

import torch
from torch import Tensor

LONGEST_STEP = 1.5  # In standard deviations.
# Powell's damping: one step may lower the curvature along its direction to this share.
LEAST_CURVATURE_SHARE = 0.2
TINY = 1e-6


@torch.enable_grad()
def most_probable(
    misfit: Callable[[Tensor], Tensor], start: Tensor, bounds: tuple[Tensor, Tensor], curvatures: Tensor, steps: int
) -> Tensor:
    """From (E, P) points toward those that minimise the (E,) `misfit` under a standard normal prior.

    Args:
        bounds: The (P,) lowest and highest values.
        curvatures: (P,) a first guess at the misfit's second derivatives, as multiples of the misfit itself.
    """

    def misfits_and_slopes(points: Tensor) -> tuple[Tensor, Tensor]:
        misfits = misfit(followed := points.clone().requires_grad_())
        return misfits.detach(), torch.autograd.grad(misfits.sum(), followed)[0] + points

    misfits, slopes = misfits_and_slopes(start)
    hessians = torch.diag_embed(1 + misfits[:, None] * curvatures)
    earlier, points = start, _stepped(start, slopes, hessians, *bounds)
    for _ in range(steps - 1):
        earlier_slopes, slopes = slopes, misfits_and_slopes(points)[1]
        hessians = _updated(hessians, points - earlier, slopes - earlier_slopes)
        earlier, points = points, _stepped(points, slopes, hessians, *bounds)
    return points


def _stepped(points: Tensor, slopes: Tensor, hessians: Tensor, lowest: Tensor, highest: Tensor) -> Tensor:
    """The points after Newton's step in the values that do not press against a bound."""
    free = ~((points <= lowest) & (slopes > 0) | (points >= highest) & (slopes < 0))
    among_free = torch.where(free[:, :, None] & free[:, None], hessians, torch.eye(len(lowest)))
    moves = torch.linalg.solve(among_free, -slopes * free)
    return (points + moves / (moves.norm(dim=1, keepdim=True) / LONGEST_STEP).clamp(min=1)).clamp(lowest, highest)


def _updated(hessians: Tensor, moves: Tensor, changes: Tensor) -> Tensor:
    """The (E, P, P) estimates after (E, P) moves have brought these changes of slope."""

    def along_moves(vectors: Tensor) -> Tensor:
        return (moves * vectors).sum(1, keepdim=True) + TINY

    expected = (hessians * moves[:, None]).sum(2)
    shortfall = 1 - along_moves(changes) / along_moves(expected)
    changes = expected.lerp(changes, (1 - LEAST_CURVATURE_SHARE) / shortfall.clamp(min=1 - LEAST_CURVATURE_SHARE))
    gained, lost = (vectors * along_moves(vectors).rsqrt() for vectors in (changes, expected))
    return hessians + gained[:, :, None] * gained[:, None] - lost[:, :, None] * lost[:, None]
