"""How a model turns files, captions and class names into vectors, and which stored vectors fit its own."""

from collections.abc import Callable, Mapping, Sequence
from copy import copy as shallow_copy
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fewforge.backbones import (
    AUTO_BACKBONE,
    FRAMES_PER_VIDEO,
    Backbone,
    default_backbone,
    default_widths,
    needs_trained_network,
)
from fewforge.backbones.extraction import extract_features
from fewforge.errors import InputError
from fewforge.features import HUB_NAME, FeatureSet, View, check_same_encoder, text_view, widths_of
from fewforge.utils.locations import is_local
from fewforge.utils.storage import Network

PROBE_SIDE, PROBE_VALUES = 64, 64
# The least cosine between the probes of one network, whatever the precision.
SAME_NETWORK = 0.99


@dataclass
class Encoders:
    """The networks open on first need, so a model that is only given features needs none.

    Attributes:
        backbone: The backbone's name, or None for a model that takes only features.
        recipe: Exactly how the features were made, once that is known.
        views: The parts of a row of features, once there are any.
        text_encoder: The name and revision of the network that made the caption vectors, once there are any.
        probe: Some features of a fixed picture, by which a copy of the backbone can be recognised.
        is_bundled: Whether a saved model holds a copy of each network.
        origins: The name and revision of each network that a bundle has copied, by the revision of the copy.
        is_undecided: Whether nobody has named the backbone and no rows have been taught, so that the first choose it.
    """

    backbone: str | None
    recipe: dict[str, Any] | None = None
    views: tuple[View, ...] = ()
    text_encoder: tuple[str, str | None] | None = None
    probe: list[float] | None = field(default=None, repr=False)
    opened: Backbone | None = field(default=None, repr=False)
    is_bundled: bool = False
    origins: dict[str, tuple[str, str]] = field(default_factory=dict)
    is_undecided: bool = False

    @classmethod
    def named(cls, backbone: str | None) -> "Encoders":
        return cls(default_backbone(()), is_undecided=True) if backbone == AUTO_BACKBONE else cls(backbone)

    def choose_for(self, sources: Sequence[Any], labels: Sequence[Any] | None = None) -> None:
        """Take the default that suits these files, if the backbone is still undecided."""
        if self.is_undecided:
            self._switch_to(default_backbone(sources, labels))

    @property
    def network(self) -> Backbone:
        if self.backbone is None:
            raise InputError(
                "This model has no backbone, so it takes features. Add one: teach --from MODEL --backbone NAME"
            )
        if self.opened is None:
            if self.recipe and not needs_trained_network(self.recipe):
                try:
                    self.opened = Backbone.from_recipe(self.recipe)
                except InputError as error:
                    raise InputError(f"{error} To use a copy of the networks, give --backbone FOLDER.") from error
            else:
                self.opened = Backbone(self.backbone, self.recipe["frames"] if self.recipe else FRAMES_PER_VIDEO)
                if self.width and self.width != sum(widths_of(self.opened.views)):
                    self.opened = Backbone(self.opened.encoders, self.opened.frames, inner_layers=False)
        return self.opened

    @property
    def width(self) -> int:
        return sum(widths_of(self.views))

    @property
    def trained_networks(self) -> dict[int, Network]:
        """The networks that a saved model must carry."""
        carries = self.backbone and self.recipe and needs_trained_network(self.recipe)
        return self.network.trained_networks if carries else {}

    def reads_text(self) -> bool:
        """Whether class names can be compared with the features."""
        return text_view(self.views or (self.network.views if self.backbone else ())) is not None

    def take_on_network(self) -> None:
        """Record the backbone's recipe and views, if the features are its own."""
        if self.width in (0, sum(widths_of(self.network.views))) and self.recipe is None:
            self.recipe, self.views = self.network.describe(), self.network.views

    def take_on(self, rows: FeatureSet) -> None:
        """Let the first rows that a model learns from, or the first with a recipe, say how features are made."""
        if self.is_undecided:
            for name, widths in default_widths().items():
                if rows.backbone == name or (not rows.backbone and rows.width in widths):
                    self._switch_to(name)
        self._take_on(rows)
        self.is_undecided = False

    def _take_on(self, rows: FeatureSet) -> None:
        if self.views and not (self.recipe is None and rows.recipe and rows.width == self.width):
            return
        if self.backbone is None and (
            HUB_NAME.fullmatch(rows.backbone) or (rows.recipe and not needs_trained_network(rows.recipe))
        ):
            self.backbone = rows.backbone
        if self.backbone not in (None, rows.backbone):
            self._check_network(rows)
        self.views = rows.views
        if rows.recipe:
            self.recipe = rows.recipe
            is_elsewhere = self.backbone != rows.backbone and not needs_trained_network(rows.recipe)
            if self.backbone and is_elsewhere and is_local(self.backbone):
                self._follow_to(self.opened or Backbone(self.backbone))
            self.opened = self.opened if self.opened and self.opened.describe() == self.recipe else None
        # Bare rows may come from `transform`. Others must not start a download of the default networks.
        elif self.backbone and not rows.backbone and rows.width in default_widths().get(self.backbone, [rows.width]):
            self.opened = None
            self.take_on_network()

    def fitting(self, rows: FeatureSet) -> FeatureSet:
        """The rows with the model's views. Features that another network or recipe made are refused."""
        self._check_network(rows)
        if rows.width != self.width and any(view.part != "output" for view in rows.views):
            rows = rows.outputs()
        if self.recipe and rows.recipe and _essence(self.recipe) != _essence(rows.recipe):
            raise InputError(
                "The file's features were made with other weights, preprocessing or --frames than the model's. "
                "Extract them again with the model's backbone and frames, or give the model the files themselves."
            )
        self.check_width(rows.width)
        return rows

    def check_width(self, width: int) -> None:
        if self.views and width != self.width:
            raise InputError(
                f"The model takes features of width {self.width}, but these have width {width}. "
                "Extract them again with --backbone MODEL."
            )

    def change_backbone(self, name: str | None) -> None:
        """Choose another backbone while there are no features. After that, only say where their networks are."""
        if name == AUTO_BACKBONE:
            if not self.views:
                vars(self).update(vars(self.named(name)))
            return
        self.is_undecided = False
        if name == self.backbone:
            return
        if not self.views or self.backbone is None:
            self.backbone, self.opened = name, None
            if self.views and self.recipe and _revisions(self.network.describe()) != _revisions(self.recipe):
                raise InputError(f"The model's features do not come from {name}. Give the backbone that made them.")
            if self.views:
                self.take_on_network()
        elif not (name and is_local(name) and self._use_copy(Backbone(name))):
            raise InputError(
                f"The model's features come from {self.backbone}, and {name} is no copy of it. "
                "To change the backbone, teach a new model."
            )

    def renamed(self, new_name: Callable[[str], str], revisions: Mapping[str, str] | None = None) -> "Encoders":
        """The same networks under other names. `revisions` holds any new revisions, by the old names."""

        def moved(network: tuple[str, str | None] | None) -> tuple[str, str | None] | None:
            return network and (new_name(network[0]), (revisions or {}).get(network[0], network[1]))

        views = tuple(replace(view, text_encoder=moved(view.text_encoder)) for view in self.views)
        backbone, recipe = self.backbone and "+".join(map(new_name, self.backbone.split("+"))), self.recipe
        if backbone and recipe:
            networks = [moved((entry["name"], entry["revision"])) or () for entry in recipe["encoders"]]
            pairs = zip(recipe["encoders"], networks, strict=True)
            recipe = recipe | {
                "encoders": [entry | dict(zip(("name", "revision"), own, strict=True)) for entry, own in pairs]
            }
            backbone = "+".join(entry["name"] for entry in recipe["encoders"])
        text_encoder = moved(self.text_encoder)
        return replace(self, backbone=backbone, recipe=recipe, views=views, text_encoder=text_encoder, opened=None)

    def original(self) -> "Encoders":
        """A bundle's networks under the names and revisions that they had before they were copied."""
        networks = [(entry["name"], entry["revision"]) for entry in (self.recipe or {}).get("encoders", ())]
        networks += filter(None, (self.text_encoder, *(view.text_encoder for view in self.views)))
        origins = {name: self.origins[revision] for name, revision in networks if revision in self.origins}
        revisions = {name: revision for name, (_, revision) in origins.items()}
        return self.renamed(lambda name: origins[name][0] if name in origins else name, revisions)

    def record_probe(self) -> None:
        if self.probe is None and self.opened and self.recipe and not needs_trained_network(self.recipe):
            self.probe = _probe(self.opened).tolist()

    def move_to(self, device: torch.device) -> None:
        """Use a copy of the backbone, whose weights load on that device when they are next needed."""
        if self.opened:
            self.opened = shallow_copy(self.opened)
            self.opened.encoders = list(map(shallow_copy, self.opened.encoders))
            self.opened.to(device)

    def _switch_to(self, name: str) -> None:
        """A model of names alone has views, but nothing yet that depends on them."""
        if name != self.backbone:
            had_views = bool(self.views)
            self.backbone, self.recipe, self.views, self.probe, self.opened = name, None, (), None, None
            if had_views:
                self.take_on_network()

    def _follow_to(self, copy: Backbone) -> None:
        """Look for the recipe's networks where `copy` has them, as a feature file may come from another machine."""
        if self.recipe and _revisions(self.recipe) == [encoder.revision for encoder in copy.encoders]:
            pairs = zip(self.recipe["encoders"], copy.encoders, strict=True)
            names = {entry["name"]: encoder.name for entry, encoder in pairs}
            vars(self).update(vars(self.renamed(lambda name: names.get(name, name))), opened=self.opened)

    def _use_copy(self, copy: Backbone) -> bool:
        """Use `copy` from now on, if it gives the model's features."""
        old = {entry["name"]: entry["revision"] for entry in self.recipe["encoders"]} if self.recipe else {}
        if len(old) != len(copy.encoders):
            return False
        names = dict(zip(old, (encoder.name for encoder in copy.encoders), strict=True))
        revisions = dict(zip(old, (encoder.revision for encoder in copy.encoders), strict=True))
        moved = self.renamed(lambda name: names.get(name, name), revisions)
        if sum(widths_of(moved.network.views)) != self.width:
            return False
        # A hub's revision says nothing about a folder, so there the features of a fixed picture decide.
        if self.probe is not None:
            same = bool(torch.cosine_similarity(_probe(moved.network), torch.tensor(self.probe), 0) > SAME_NETWORK)
        else:
            same = all(HUB_NAME.fullmatch(name) or revision == revisions[name] for name, revision in old.items())
        if same:
            vars(self).update(vars(moved), views=moved.network.views)
        return same

    def _check_network(self, rows: FeatureSet) -> None:
        if self.origins and not rows.recipe:
            check_same_encoder(self.original().backbone, rows.backbone)
        elif not (self.recipe and rows.recipe):
            opened = self.backbone and not HUB_NAME.fullmatch(self.backbone) and rows.backbone and not self.views
            check_same_encoder(self.network.name if opened or self.opened else self.backbone, rows.backbone)
        elif self._original_revisions(self.recipe) != self._original_revisions(rows.recipe):
            raise InputError(
                f"The model uses {self.backbone}, but the file's vectors come from {rows.backbone}. Extract them again."
            )

    def _original_revisions(self, recipe: dict[str, Any]) -> list[str]:
        return [self.origins[one][1] if one in self.origins else one for one in _revisions(recipe)]


def _probe(backbone: Backbone) -> Tensor:
    rows, columns = np.mgrid[:PROBE_SIDE, :PROBE_SIDE]
    picture = np.stack([4 * rows, 4 * columns, rows * columns], 2).astype(np.uint8)
    features = extract_features(backbone, [picture], cache=False)[0]
    return features[:: max(1, len(features) // PROBE_VALUES)]


def _revisions(recipe: dict[str, Any]) -> list[str]:
    return [entry["revision"] for entry in recipe["encoders"]]


def _essence(recipe: dict[str, Any]) -> Any:
    """A recipe without the names and revisions of its networks, which differ between copies of them."""
    return recipe["frames"], [entry | {"name": "", "revision": ""} for entry in recipe["encoders"]]
