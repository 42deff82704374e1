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
        scale: From the regression's scores to logits, as fitted at one example per class.
        names_alone_scale: From cosines to logits, for classes that have no examples.
    """

    view_weights: Mapping[str, float] = field(
        default_factory=lambda: {
            "siglip output": 2.4,
            "siglip inner": 1.8,
            "siglip centre": 3.2,
            "dinov2 output": 0.6,
            "dinov2 inner": 0.35,
            "dinov2 centre": 1.6,
        }
    )
    usual_distances: Mapping[str, float] = field(
        default_factory=lambda: {
            "siglip output": 0.403,
            "siglip inner": 0.12,
            "siglip centre": 0.27,
            "dinov2 output": 0.836,
            "dinov2 inner": 0.147,
            "dinov2 centre": 0.2,
        }
    )
    spread_power: float = 5.3
    name_weight: float = 9.5
    scarcity_offset: float = 0.53
    share_offset: float = 0.45
    scale: float = 10.0
    names_alone_scale: float = 50.0
