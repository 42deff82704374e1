"""The `evaluation` section of the classifier stage's config."""

from dataclasses import dataclass, field

from fewforge.evaluation.trials import Trial


@dataclass
class Evaluation:
    """
    Args:
        methods: The main rows: names, class paths or YAML files, or entries with more settings.
        generators: The folder of each trained stage, under `tcgan`, `protogan`, `protogan-sample` or `contrastive`.
        ablations: Further rows, each with a `variant`.
        shots: Examples per novel class. By default, 1 and 5.
        ways: Classes per episode. Null takes all novel classes.
        queries: Queries per class. Null takes all remaining images.
        text_weight: Lambda in the image paper's Eq. 10.
        saved_method: The method of the saved model, which gets `saved_shots` examples of each novel class.
        figures: Also work out the image paper's Figures 3 and 5 to 10.
        paper: The data set whose published figures the report shows beside ours.
        note: A line for the top of the report.
        quick: Mark the results as those of a shortened run.
    """

    methods: list[str | Trial] = field(default_factory=list)
    generators: dict[str, str] | None = None
    ablations: list[Trial] | None = None
    shots: list[int] | None = None
    ways: list[int | None] | None = None
    queries: int | None = None
    episodes: int = 600
    text_weight: float = 1.0
    saved_method: str = "auto"
    saved_shots: int = 5
    figures: bool = False
    paper: str | None = None
    note: str | None = None
    quick: bool = False

    @property
    def trials(self) -> list[Trial]:
        return [Trial(entry) if isinstance(entry, str) else entry for entry in [*self.methods, *(self.ablations or [])]]

    @property
    def saved_trial(self) -> Trial:
        """The main row that `saved_method` names, or else that method as it is."""
        rows = (trial for trial in self.trials if trial.name == self.saved_method and trial.variant is None)
        return next(rows, Trial(self.saved_method))
