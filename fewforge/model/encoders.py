"""How a model turns files, captions and class names into vectors, and which stored vectors fit its own."""

from dataclasses import dataclass, field
from typing import Any

from fewforge.backbones import DEFAULT_BACKBONE, DEFAULT_WIDTHS, Backbone, needs_trained_network
from fewforge.errors import InputError
from fewforge.features import HUB_NAME, FeatureSet, View, check_same_encoder, text_view, widths_of


@dataclass
class Encoders:
    """The networks open on first need, so a model that is only given features needs none.

    Attributes:
        backbone: The backbone's name, or None for a model that takes only features.
        recipe: Exactly how the features were made, once that is known.
        views: The parts of a row of features, once there are any.
        text_encoder: The name and revision of the network that made the caption vectors, once there are any.
    """

    backbone: str | None
    recipe: dict[str, Any] | None = None
    views: tuple[View, ...] = ()
    text_encoder: tuple[str, str | None] | None = None
    opened: Backbone | None = field(default=None, repr=False)

    @property
    def network(self) -> Backbone:
        if self.backbone is None:
            raise InputError(
                "This model has no backbone, so it takes features. Add one: teach --from MODEL --backbone NAME"
            )
        if self.opened is None:
            if self.recipe and not needs_trained_network(self.recipe):
                self.opened = Backbone.from_recipe(self.recipe)
            else:
                self.opened = Backbone(self.backbone)
            if self.width and self.width != sum(widths_of(self.opened.views)):
                self.opened = Backbone(self.opened.encoders, self.opened.frames, inner_layers=False)
        return self.opened

    @property
    def width(self) -> int:
        return sum(widths_of(self.views))

    def reads_text(self) -> bool:
        """Whether class names can be compared with the features."""
        return text_view(self.views or (self.network.views if self.backbone else ())) is not None

    def take_on_network(self) -> None:
        """Record the backbone's recipe and views, if the features are its own."""
        if self.width in (0, sum(widths_of(self.network.views))) and self.recipe is None:
            self.recipe, self.views = self.network.describe(), self.network.views

    def take_on(self, rows: FeatureSet) -> None:
        """Let the first rows that a model learns from, or the first with a recipe, say how features are made."""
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
            self.opened = self.opened if self.opened and self.opened.describe() == rows.recipe else None
        # Bare rows may come from `transform`. Others must not start a download of the default networks.
        elif (
            self.backbone and not rows.backbone and (self.backbone != DEFAULT_BACKBONE or rows.width in DEFAULT_WIDTHS)
        ):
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
            raise InputError(f"The model takes features of width {self.width}, but these have width {width}.")

    def change_backbone(self, name: str | None) -> None:
        """Name the network that made a model's features, or choose another while it has none."""
        if self.views and self.backbone is not None:
            raise InputError(
                f"The model's features come from {self.backbone}. To change the backbone, teach a new model."
            )
        self.backbone, self.opened = name, None
        if self.views and self.recipe and _revisions(self.network.describe()) != _revisions(self.recipe):
            raise InputError(f"The model's features do not come from {name}. Give the backbone that made them.")
        if self.views:
            self.take_on_network()

    def _check_network(self, rows: FeatureSet) -> None:
        if not (self.recipe and rows.recipe):
            opened = self.backbone and not HUB_NAME.fullmatch(self.backbone) and rows.backbone and not self.views
            check_same_encoder(self.network.name if opened or self.opened else self.backbone, rows.backbone)
        elif _revisions(self.recipe) != _revisions(rows.recipe):
            raise InputError(
                f"The model uses {self.backbone}, but the file's vectors come from {rows.backbone}. Extract them again."
            )


def _revisions(recipe: dict[str, Any]) -> list[str]:
    return [entry["revision"] for entry in recipe["encoders"]]


def _essence(recipe: dict[str, Any]) -> Any:
    """A recipe without the names of its networks, which may be paths that differ between machines."""
    return recipe["frames"], [entry | {"name": ""} for entry in recipe["encoders"]]
