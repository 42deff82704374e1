"""What `auto` assumes until the examples say otherwise."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Defaults:
    """`python -m benchmarks.defaults` fits these on ten image sets from different fields.

    Attributes:
        view_weights: The weight of each view by its name. Any other view gets 1.
        usual_distances: The mean squared distance between examples in each of those views, over the ten sets.
        spread_power: A view's weight grows with this power of its distances, relative to the usual ones. A network
            that spreads the examples far apart knows their field.
        name_weight: The weight of the cosine to a class's name in the regression's prior mean, at full trust.
        scarcity_offset: Added to a class's score, times examples ** -1/3. It makes up for the stronger shrinkage of
            a small class.
        share_offset: Taken from a class's score, times its share of the examples, which the regression would
            otherwise learn as a prior.
        scale: From the regression's scores to logits, before held-out examples correct it.
        one_shot_scale: The same where none can be held out. `named_one_shot_scale` holds at full trust in the names.
        names_alone_scale: From cosines to logits, for classes that have no examples.
    """

    view_weights: Mapping[str, float] = field(
        default_factory=lambda: {
            "dinov2 output": 0.569,
            "dinov2 inner": 0.371,
            "dinov2 centre": 0.654,
            "siglip output": 1.71,
            "siglip inner": 0.715,
            "siglip centre": 1.98,
        }
    )
    usual_distances: Mapping[str, float] = field(
        default_factory=lambda: {
            "dinov2 output": 0.831,
            "dinov2 inner": 0.152,
            "dinov2 centre": 0.202,
            "siglip output": 0.401,
            "siglip inner": 0.117,
            "siglip centre": 0.266,
        }
    )
    spread_power: float = 5.5
    name_weight: float = 9.02
    scarcity_offset: float = 0.459
    share_offset: float = 0.512
    scale: float = 9.44
    one_shot_scale: float = 18.8
    named_one_shot_scale: float = 13.3
    names_alone_scale: float = 39.8
