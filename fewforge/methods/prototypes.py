"""Nearest-prototype classification (Multimodal Prototypical Networks, Eq. 1, 2, 9 and 10)."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from fewforge.errors import InputError
from fewforge.features import FeatureSet
from fewforge.generators import generated_set
from fewforge.methods.base import CosineHead, Head, Method, Scorer, Task
from fewforge.methods.products import MeanProducts

GENERATED_PER_CLASS = 100
# The paper gives no probabilities. A saved model starts from this scale and calibrates it on its examples.
COSINE_SCALE = 20.0


class Prototypes(Method):
    """Image-only prototypes without a generator, and text-only or multimodal ones with it.

    Args:
        text_weight: Eq. 10's lambda.
    """

    def __init__(self, generator: Any = None, use_images: bool = True, text_weight: float = 1.0, seed: int = 0) -> None:
        self.generator, self.use_images, self.text_weight, self.seed = generator, use_images, text_weight, seed
        self._row_vectors: tuple[FeatureSet, Tensor] | None = None

    @property
    def ignores_base(self) -> bool:
        return type(self).learn_base is Prototypes.learn_base and not hasattr(self.generator, "learn_base")

    def learn_base(self, base: FeatureSet) -> None:
        if hasattr(self.generator, "learn_base"):
            self.generator.learn_base(base)

    def prototypes(self, shots: FeatureSet) -> Tensor:
        """(C, D) prototypes. A class without captions keeps its image prototype."""
        visual = shots.class_means()  # Eq. 1
        if self.generator is None:
            return visual
        if not hasattr(self.generator, "embed"):
            return self.blend(
                visual, generated_set(self.generator, shots, GENERATED_PER_CLASS, self.seed).class_means()
            )
        if shots.text is None:
            return visual
        captioned = shots.class_means(shots.text.flatten(1).any(1, keepdim=True).float())
        textual = shots.class_means(self.generator.embed(shots.text)) / captioned  # Eq. 9
        return torch.where(captioned > 0, self.blend(visual, textual), visual)

    def blend(self, visual: Tensor, textual: Tensor) -> Tensor:
        """Eq. 10."""
        return (visual + self.text_weight * textual) / (1 + self.text_weight) if self.use_images else textual

    def fit(self, shots: FeatureSet, seen: FeatureSet | None = None) -> Head:
        """Eq. 2, with the cosine distance."""
        prototypes = self.prototypes(shots)
        return CosineHead(
            prototypes if seen is None else torch.cat([seen.class_means(), prototypes]), torch.tensor(COSINE_SCALE)
        )

    def row_vectors(self, pool: FeatureSet) -> Tensor:
        """(N, D) one-shot prototypes. The three equations are linear, so any prototype is a mean of these."""
        if self.generator is None:
            return pool.features
        if pool.text is None:
            raise InputError(
                "This method needs captions, but the data has no text_features. Add captions, or use image-only."
            )
        if self._row_vectors is None or self._row_vectors[0] is not pool:
            self._row_vectors = pool, self.blend(pool.features, self.generator.embed(pool.text))
        return self._row_vectors[1]

    def scorer(self, pool: FeatureSet, task: Task) -> Scorer:
        if self.generator is not None:
            partly_captioned = pool.text is not None and not pool.text.flatten(1).any(1).all()
            if partly_captioned or not hasattr(self.generator, "embed"):
                return super().scorer(pool, task)
        vectors = self.row_vectors(pool)
        # A query's own length scales all its scores alike, so it is left as it is.
        if task.shot == 1:
            return MeanProducts(F.normalize(vectors, dim=1), pool.features, task)
        products = MeanProducts(vectors, pool.features, task)
        return lambda support, queries: products(support, queries).div_(
            products.means(support).norm(dim=2, keepdim=True) + 1e-12
        )
