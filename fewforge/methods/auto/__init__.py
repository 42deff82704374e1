"""`auto`: kernel ridge regression on weighted views, with the names of the classes as its prior mean.

Without base classes, the examples choose the weights. Base classes add a whitened space, prototypes and a use for
captions, and choose the weights in place of the examples.
"""

from collections.abc import Mapping
from typing import Any

import torch

from fewforge.features import FeatureSet, joined
from fewforge.generators.contrastive import ContrastiveGenerator
from fewforge.methods.auto.captions import reads_captions, shared_view_shifts
from fewforge.methods.auto.copies import with_helpful_copies
from fewforge.methods.auto.defaults import Defaults, defaults_for
from fewforge.methods.auto.episodes import RehearsedScorer, TunedScorer
from fewforge.methods.auto.generated_centres import with_generated_centres, worth_of_centres
from fewforge.methods.auto.names import centred_names, trust_alone
from fewforge.methods.auto.regression import count_offsets
from fewforge.methods.auto.rehearsal import Rehearsal
from fewforge.methods.auto.scores import SCORES, KernelHead, Setting, Support
from fewforge.methods.auto.space import NARROWEST_WHITENED, Space
from fewforge.methods.auto.tuning import tune
from fewforge.methods.base import Head, Method, Scorer, Task

MOST_BASE_ROWS = 24_000
# The regression keeps this many points of seen classes and of the others. Class means stand in for the rest.
MOST_SEEN_POINTS = 6000
MOST_POINTS = 3000


class Auto(Method):
    """
    Args:
        generator: A trained generator of features from captions, which base classes weigh beside their own.
        defaults: What to assume, in place of the defaults for images or video that the views call for.
        generators: A pipeline's trained generators, of which it weighs the `protogan` too.
    """

    scale_deviation = 0.3

    def __init__(
        self,
        generator: ContrastiveGenerator | None = None,
        defaults: Defaults | None = None,
        generators: Mapping[str, Any] | None = None,
    ) -> None:
        self.protogan: Any = (generators or {}).get("protogan")
        self.prior_shots = 0.0
        self.generator, self.given = generator, defaults
        self.rehearsal: Rehearsal | None = None
        self._seen: tuple[FeatureSet, Support] | None = None

    def defaults(self, rows: FeatureSet) -> Defaults:
        return self.given or defaults_for(rows.views)

    def learn_base(self, base: FeatureSet) -> None:
        self.rehearsal = self._seen = None
        self.prior_shots = 0.0
        if len(base.classes) < 2 or base.width < NARROWEST_WHITENED:
            return
        base, weights, defaults = base.thinned(MOST_BASE_ROWS), torch.ones(1), self.defaults(base)
        if len(base.views) > 1:
            weights = tune(base, centred_names(base).scaled(0), defaults).view_weights
        self.rehearsal = Rehearsal(base, Space.of_views(base, weights), defaults, self.generator)
        if self.protogan is not None:
            self.prior_shots = worth_of_centres(base, self.protogan, self.fit)

    def fit(self, shots: FeatureSet, seen: FeatureSet | None = None) -> Head:
        shots = with_generated_centres(shots, self.protogan, self.prior_shots)
        examples = joined(seen, shots) if seen else shots
        defaults = self.defaults(examples)
        names, counts, scale = centred_names(examples), examples.counts, defaults.scale
        if self.rehearsal:
            setting, trust = self.rehearsal.setting, trust_alone(examples, names)
            weights = self.rehearsal.class_weights(counts, len(seen.classes) if seen else 0)
        else:
            shots, seen, tuned = examples, None, tune(examples, names, defaults)
            space, trust, scale = Space.of_views(examples, tuned.view_weights), tuned.trust, tuned.scale
            setting = Setting(space, tuned.kernel, shared_view_shifts(examples, space))
            weights = scale * torch.tensor([score == "regression" for score in SCORES]).expand(len(counts), -1)

        names = names.scaled(trust * defaults.name_weight)
        taught = with_helpful_copies(shots, setting, names, defaults)
        earlier = self._seen_support(setting, seen) if seen else None
        support = Support(setting, taught, MOST_POINTS, shots.counts, earlier)
        names = names.scaled(scale)
        named = support.at_points(taught, names(taught.features))
        if seen and earlier:
            named = torch.cat([earlier.at_points(seen, names(seen.features)), named])
        coefficients, on_means, bias = support.scores(count_offsets(counts, defaults)).weighted(weights, named)
        prototypes = on_means[:, None] * support.means
        sharpness, points = torch.tensor(setting.kernel.sharpness), support.regression.points
        return KernelHead(setting.space, names, sharpness, points, coefficients.contiguous(), prototypes, bias)

    def scorer(self, pool: FeatureSet, task: Task) -> Scorer:
        # These change an episode's points or their number, so the distances between the pool's rows do not serve.
        has_copies = pool.copies is not None and task.shot > 1
        moves_points = self.prior_shots or (self.rehearsal is None and reads_captions(pool))
        if has_copies or moves_points or task.way * task.shot > MOST_POINTS:
            return super().scorer(pool, task)
        if self.rehearsal:
            return RehearsedScorer(pool, task, self.defaults(pool), self.rehearsal)
        return TunedScorer(pool, task, self.defaults(pool))

    def _seen_support(self, setting: Setting, seen: FeatureSet) -> Support:
        """Runs fit the same seen classes beside shots of several counts."""
        if self._seen is None or self._seen[0] is not seen:
            self._seen = seen, Support(setting, seen, MOST_SEEN_POINTS, counts=None)
        return self._seen[1]
