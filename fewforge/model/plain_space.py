"""A space for comparing files that needs no labels."""

from dataclasses import replace

import torch
from torch import Tensor

from fewforge.features import FeatureSet, widths_of
from fewforge.methods.auto.defaults import Defaults
from fewforge.methods.auto.space import ROWS_FOR_STATISTICS, Space, mean_distances, unit_views
from fewforge.methods.auto.tuning import prior_view_weights

# Where clips all look alike, `auto` gives nearly all weight to motion unless it trusts the names. Without labels,
# nothing says whether a stray differs in motion or in appearance, so the weights go half of that way.
TRUST = 0.5


def plain_space(rows: FeatureSet, defaults: Defaults) -> Space:
    """The views weighted as `auto` usually weighs them. The mean squared distance between the rows is 1.

    A view in which these rows happen to lie close together is not blown up, as their spread says little about that of
    the files to come. That is what a `spread_power` of 1 amounts to.
    """
    spreads = mean_distances(unit_views(rows.thinned(ROWS_FOR_STATISTICS).features, widths_of(rows.views)))
    names = [view.name for view in rows.views]
    return Space.of_views(rows, prior_view_weights(names, spreads, replace(defaults, spread_power=1.0), TRUST))


def usual_distance(space: Space, rows: FeatureSet, defaults: Defaults) -> Tensor:
    """() the squared distance in `space` at which two files of one field, of any classes, usually lie."""
    distances = torch.tensor([defaults.usual_distances.get(view.name, 1.0) for view in rows.views])
    return space.gains[space.widths.cumsum(0) - 1].square() @ distances
