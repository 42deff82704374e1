"""Whether mirrored and turned copies of the examples help. They do where a picture has no "up"."""

from dataclasses import replace

import torch

from fewforge.features import FeatureSet
from fewforge.methods.auto.defaults import Defaults
from fewforge.methods.auto.held_out import HeldOutLoss
from fewforge.methods.auto.names import NameScores
from fewforge.methods.auto.regression import errors_beside_names
from fewforge.methods.auto.scores import Setting
from fewforge.methods.look_alikes import look_alike_groups


def with_helpful_copies(shots: FeatureSet, setting: Setting, names: NameScores, defaults: Defaults) -> FeatureSet:
    """The shots followed by their copies, if held-out shots are then predicted better, or else the shots alone."""
    if shots.copies is None or not (loss := HeldOutLoss(shots.labels, look_alike_groups(shots), defaults)).tested.any():
        return shots
    originals = torch.arange(len(shots)).repeat(1 + shots.copies.shape[1])
    features = torch.cat([shots.features, *shots.copies.unbind(1)])
    gram = setting.kernel.penalised(setting.space(features))
    # The shots' classes come last, after any seen ones.
    members, named = loss.members[originals], names(features)[:, -len(shots.classes) :]

    def evidence(rows: int) -> float:
        errors = errors_beside_names(gram[:rows, :rows], members[:rows], named[:rows], loss.groups[originals[:rows]])
        return float(loss.evidence(errors[: len(shots)]))

    if evidence(len(features)) <= evidence(len(shots)):
        return shots
    return replace(replace(shots, copies=None).take(originals), features=features)
