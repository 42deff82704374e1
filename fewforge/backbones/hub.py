"""Pretrained models by name or folder. Only settings and safetensors are fetched, never code."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fewforge.errors import InputError
from fewforge.utils.files import digest, file_digest, read_json

FILES = ["config.json", "preprocessor_config.json", "model*.safetensors*", "*token*.json", "vocab.*", "merges.txt"]
FILES += ["*.model", "1_Pooling/config.json"]


@dataclass(frozen=True)
class Pretrained:
    """A model's files. `revision` is its commit on the hub, or a digest of a local folder's files."""

    name: str
    folder: Path
    revision: str

    def settings(self, file: str) -> dict[str, Any]:
        path = self.folder / file
        return read_json(path) if path.is_file() else {}


def fetch(name: str, revision: str | None = None) -> Pretrained:
    """Find a model in a folder, then among earlier downloads, and only then on the hub."""
    if (folder := Path(name).expanduser()).is_dir():
        if not _is_whole(folder):
            raise InputError(
                f"{folder} lacks config.json or model.safetensors. Save the model there with save_pretrained."
            )
        files = sorted({path for pattern in FILES for path in folder.glob(pattern)})
        return Pretrained(str(folder.resolve()), folder, digest([file_digest(path) for path in files]))

    from huggingface_hub import snapshot_download, try_to_load_from_cache

    try:
        config = try_to_load_from_cache(name, "config.json", revision=revision)
        if isinstance(config, str) and _is_whole(Path(config).parent):
            folder = Path(config).parent
        else:
            folder = Path(snapshot_download(name, revision=revision, allow_patterns=FILES))
    except Exception as error:  # The hub's client raises errors of its HTTP library too.
        raise InputError(
            f"The model {name} is not on this machine and could not be downloaded ({type(error).__name__}). "
            "Check the name and the connection, or give a folder that holds the model."
        ) from error
    if not _is_whole(folder):
        raise InputError(f"{name} has no safetensors weights. Choose a model that does.")
    return Pretrained(name, folder, folder.name)


def _is_whole(folder: Path) -> bool:
    return (folder / "config.json").is_file() and any(folder.glob("model*.safetensors"))


def load_transformer(model: Pretrained, kind: str = "AutoModel", **options: Any) -> Any:
    """Load with transformers, refusing a model that lacks weights or needs code of its own."""
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    loader = getattr(transformers, kind).from_pretrained
    try:
        if "Model" not in kind:
            return loader(model.folder, trust_remote_code=False)
        network, report = loader(
            model.folder, trust_remote_code=False, use_safetensors=True, output_loading_info=True, **options
        )
    except Exception as error:  # Each family of models fails in its own way.
        raise InputError(f"{model.name} could not be loaded: {error}") from error
    if missing := [key for key in report["missing_keys"] if "pooler" not in key]:
        raise InputError(f"{model.name} lacks weights such as {missing[0]}. Download it again.")
    if hasattr(network, "pooler") and any("pooler" in key for key in report["missing_keys"]):
        network.pooler = None
    return network.requires_grad_(False).eval()
