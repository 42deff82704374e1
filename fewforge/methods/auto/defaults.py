"""What `auto` assumes until the examples say otherwise."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from fewforge.features import View

MOTION_VIEWS = ("xclip trend", "flow output", "flow either way", "flow camera")


@dataclass(frozen=True)
class Motion:
    """
    Attributes:
        usual_distance: The mean squared distance between X-CLIP's outputs for clips of many scenes.
        alike_weights: The weight of each view where the examples all look alike, as from a fixed camera.
        one_shot_scale: Stands in for that of `Defaults` as far as the motion views hold the weight.
        class_power: `named_one_shot_scale` changes with this power of the number of classes, as more names are alike.
        count_power: The scale that the examples fit falls with this power of their number per class. Cross-validation
            expects a whole fit to be surer than its folds, but that scale has already grown with the examples.
    """

    usual_distance: float
    alike_weights: Mapping[str, float]
    one_shot_scale: float
    class_power: float = 0.0
    count_power: float = 0.0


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
        one_shot_sharpness: That of the kernel where nothing can be held out.
        motion: What only video needs.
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
    one_shot_sharpness: float = 1.0
    motion: Motion | None = None


IMAGE_DEFAULTS = Defaults()
# `python -m benchmarks.video_defaults` fits these on J-HMDB and on synthetic clips.
VIDEO_DEFAULTS = Defaults(
    view_weights={
        "xclip output": 1.26,
        "xclip frames": 2.32,
        "xclip moving": 1.3,
        "xclip trend": 0.869,
        "flow output": 0.468,
        "flow either way": 0.603,
        "flow camera": 0.177,
    },
    usual_distances={},
    spread_power=0.0,
    name_weight=5.62,
    scarcity_offset=0.424,
    share_offset=0.431,
    scale=11.2,
    one_shot_scale=31.6,
    named_one_shot_scale=13.3,
    names_alone_scale=79.4,
    one_shot_sharpness=0.47,
    motion=Motion(
        usual_distance=1.54,
        alike_weights={
            "xclip output": 0.0798,
            "xclip frames": 0.0808,
            "xclip moving": 0.0823,
            "xclip trend": 0.3,
            "flow output": 5.55,
            "flow either way": 0.814,
            "flow camera": 0.0915,
        },
        one_shot_scale=5.01,
        class_power=-0.15,
        count_power=0.5,
    ),
)


def defaults_for(views: Sequence[View]) -> Defaults:
    """Those of video for the video default's views, unless the image default's stand beside them."""
    names = {view.name for view in views}
    is_video = names & VIDEO_DEFAULTS.view_weights.keys() and not names & IMAGE_DEFAULTS.view_weights.keys()
    return VIDEO_DEFAULTS if is_video else IMAGE_DEFAULTS
