"""What the files of a pretrained model hold, and loading them with transformers."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from fewforge.errors import InputError
from fewforge.utils.files import read_json

WEIGHTS = "model.safetensors"
# A tokenizer can be built from any one of these sets of files.
VOCABULARIES = (("tokenizer.json",), ("vocab.txt",), ("*.model",), ("vocab.json", "merges.txt"))


def is_timm_config(config: dict[str, Any]) -> bool:
    return "pretrained_cfg" in config or ("architecture" in config and "model_type" not in config)


@dataclass(frozen=True)
class Pretrained:
    """A model's files. `revision` is its commit on the hub, or a digest of a local folder's files."""

    name: str
    folder: Path
    revision: str

    def settings(self, file: str) -> dict[str, Any]:
        path = self.folder / file
        return read_json(path) if path.is_file() else {}

    @cached_property
    def config(self) -> dict[str, Any]:
        return self.settings("config.json")

    @property
    def is_timm(self) -> bool:
        return is_timm_config(self.config)

    @property
    def image_processor(self) -> dict[str, Any]:
        """The image processor's settings, from the two places in which transformers looks, in its order."""
        nested = self.settings("processor_config.json").get("image_processor")
        return nested or self.settings("preprocessor_config.json")

    @property
    def video_processor(self) -> dict[str, Any]:
        """Older video models have an image processor in its place."""
        nested = self.settings("processor_config.json").get("video_processor")
        return nested or self.settings("video_preprocessor_config.json") or self.image_processor

    @property
    def has_vocabulary(self) -> bool:
        return any(all(any(self.folder.glob(pattern)) for pattern in files) for files in VOCABULARIES)

    @property
    def has_weights(self) -> bool:
        return all(file.is_file() for file in self._weight_files)

    def holds(self, part: str) -> bool:
        """Whether there are weights for a module of this name, such as `pooler`."""
        return any(part in name.split(".") for name in self._weight_names)

    @property
    def _weight_files(self) -> set[Path]:
        shards = self.settings(f"{WEIGHTS}.index.json").get("weight_map")
        if not shards or (self.folder / WEIGHTS).is_file():
            return {self.folder / WEIGHTS}
        return {self.folder / shard for shard in shards.values()}

    @cached_property
    def _weight_names(self) -> list[str]:
        names: list[str] = []
        for file in self._weight_files:
            try:
                with safe_open(file, "pt") as weights:
                    names += weights.keys()
            except SafetensorError as error:
                raise InputError(f"{file} is damaged ({error}). Download it again.") from error
        return names


def load_transformer(model: Pretrained, kind: str = "AutoModel", **options: Any) -> Any:
    """Load a network, refusing one that lacks weights or needs code of its own."""
    network, report = _load(model, kind, use_safetensors=True, output_loading_info=True, **options)
    # Checkpoints leave out a pooler that was never trained, and callers then read the tokens.
    if missing := sorted(key for key in report["missing_keys"] if "pooler" not in key):
        raise InputError(
            f"{model.name} lacks weights such as {missing[0]}, which a {type(network).__name__} needs. "
            "Download it again, or give the model that it was made from."
        )
    return network.requires_grad_(False).eval()


def load_tokenizer(model: Pretrained) -> Any:
    return _load(model, "AutoTokenizer")


def _load(model: Pretrained, kind: str, **options: Any) -> Any:
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        return getattr(transformers, kind).from_pretrained(model.folder, trust_remote_code=False, **options)
    except Exception as error:  # Each family of models fails in its own way.
        raise InputError(
            f"{model.name} could not be loaded. Download it again, or choose another. The cause: {error}"
        ) from error
