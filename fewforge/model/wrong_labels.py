"""Which labels are likely to be wrong.

Each file is answered by `auto`'s regression on all the others. Wrong labels spoil those answers too, so the labels are
then replaced by what is believed of them, and the files are answered again: expectation maximisation.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from fewforge.features import FeatureSet
from fewforge.methods.auto.defaults import Defaults
from fewforge.methods.auto.names import centred_names
from fewforge.methods.auto.regression import EXPLAINED_SHARE, count_offsets
from fewforge.methods.auto.space import Space
from fewforge.methods.auto.tuning import tune

ROUNDS = 8
# Beliefs move only this far in a round, or two neighbours would swap theirs for ever.
STEP = 0.5
# The prior on the share of wrong labels counts as much as this many files.
USUAL_WRONG_SHARE, PRIOR_FILES = 0.05, 20
LARGEST_WRONG_SHARE = 0.4
# The factors on the default scale that are tried, and the standard deviation of their logarithm's prior.
LOG_FACTORS, FACTOR_DEVIATION = torch.linspace(-1.5, 2, 36).double(), 0.5
# Look-alikes under one label bear each other out, but a whole burst in the wrong folder must not vouch for itself.
LOOK_ALIKES_SAY = 0.2
ROWS_PER_BLOCK = 3000


@dataclass
class Doubts:
    """For each of N files: the log odds that its label is wrong, and the likeliest other class.

    The odds are minus infinity for a file whose class has no other group, as nothing could speak for it.
    """

    log_odds: Tensor
    likelier: Tensor


def doubt_labels(rows: FeatureSet, groups: Tensor, originals: Tensor, defaults: Defaults) -> Doubts:
    """Files with equal (N,) `originals` are copies, with no say on each other. Those of one (N,) group have little."""
    doubts = Doubts(torch.full((len(rows),), -torch.inf), rows.labels.clone())
    if len(rows.classes) < 2:
        return doubts
    names = centred_names(rows)
    tuned = tune(rows, names, defaults)
    space, names = Space.of_views(rows, tuned.view_weights), names.scaled(tuned.trust * defaults.name_weight)
    for block in _blocks(rows.labels, groups):
        features, (classes, labels) = rows.features[block], rows.labels[block].unique(return_inverse=True)
        if len(classes) > 1:
            gram = tuned.kernel.penalised(space(features))
            inverse = torch.cholesky_inverse(torch.linalg.cholesky(gram.double()))
            to_errors = _to_errors(inverse, groups[block]).lerp(_to_errors(inverse, originals[block]), LOOK_ALIKES_SAY)
            log_odds, likelier = _weighed(to_errors, labels, names(features)[:, classes], groups[block], defaults)
            doubts.log_odds[block], doubts.likelier[block] = log_odds.float(), classes[likelier]
    return doubts


def _blocks(labels: Tensor, groups: Tensor) -> list[Tensor]:
    """The rows that are judged together. The groups of each class are dealt out in turn."""
    count = -(-len(labels) // ROWS_PER_BLOCK)
    turns = (labels * len(labels) + groups).unique(return_inverse=True)[1] % count
    # One huge group could still fill a block.
    return [part for turn in turns.unique() for part in (turns == turn).nonzero()[:, 0].split(2 * ROWS_PER_BLOCK)]


def _to_errors(inverse: Tensor, groups: Tensor) -> Tensor:
    """`held_out_errors` as an (N, N) matrix on the targets, which change in every round."""
    to_errors = inverse / inverse.diagonal()[:, None]
    numbers, sizes = groups.unique(return_counts=True)
    for number in numbers[sizes > 1]:
        own = groups == number
        to_errors[own] = torch.linalg.solve(inverse[own][:, own], inverse[own])
    return to_errors


def _weighed(
    to_errors: Tensor, labels: Tensor, names: Tensor, groups: Tensor, defaults: Defaults
) -> tuple[Tensor, Tensor]:
    """The fields of `Doubts`. `names` holds the (N, C) scores of the names."""
    members, together = F.one_hot(labels).double(), groups[:, None] == groups
    tested = ((labels[:, None] == labels) & ~together).any(1)
    if not tested.any():
        return torch.full((len(labels),), -torch.inf), labels
    beliefs, wrong_share, offsets = members, USUAL_WRONG_SHARE, count_offsets(members.sum(0), defaults)
    for _ in range(ROUNDS):
        targets = beliefs - EXPLAINED_SHARE * names
        logits = defaults.scale * (targets - to_errors @ targets + names + offsets)
        # The chance of the given label, were the file of each class.
        given = torch.where(members > 0, 1 - wrong_share, wrong_share / (members.shape[1] - 1)).log()
        logits = _best_factor(logits[tested], given[tested]) * logits + given
        beliefs = torch.where(tested[:, None], beliefs.lerp(logits.softmax(1), STEP), members)
        others = logits.masked_fill(members > 0, -torch.inf)
        log_odds = (others.logsumexp(1) - logits[members > 0]).masked_fill(~tested, -torch.inf)
        wrong = float(log_odds.sigmoid().sum()) + USUAL_WRONG_SHARE * PRIOR_FILES
        wrong_share = min(wrong / (int(tested.sum()) + PRIOR_FILES), LARGEST_WRONG_SHARE)
    return log_odds, others.argmax(1)


def _best_factor(logits: Tensor, given: Tensor) -> Tensor:
    """The factor on (N, C) logits under which the labels, right and wrong, are most probable."""
    fits = [((factor * logits).log_softmax(1) + given).logsumexp(1).sum() for factor in LOG_FACTORS.exp()]
    return LOG_FACTORS[(torch.stack(fits) - (LOG_FACTORS / FACTOR_DEVIATION).square() / 2).argmax()].exp()
