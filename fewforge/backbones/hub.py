"""Pretrained models by name or folder. Only settings and safetensors are fetched, never code."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fewforge.backbones.pretrained import Pretrained
from fewforge.errors import DISK_FULL, InputError, error_code
from fewforge.media.walking import is_clutter
from fewforge.utils.files import digest, file_digest, read_json

# Stored models know a folder by the digest of these files, so this list must never change.
REVISION_FILES = ["config.json", "preprocessor_config.json", "model*.safetensors*", "*token*.json", "vocab.*"]
REVISION_FILES += ["merges.txt", "*.model", "1_Pooling/config.json"]
FILES = [*REVISION_FILES, "processor_config.json", "video_preprocessor_config.json", "bpe.codes", "modules.json"]
FILES += ["*sentence_*.json", "*_Pooling/config.json", "*_Dense/config.json", "*_Dense/model.safetensors"]

# Given a model's name and config, raises for a kind that cannot be used.
Check = Callable[[str, dict[str, Any]], None]


def fetch(name: str, revision: str | None = None, check: Check | None = None, images_only: bool = False) -> Pretrained:
    """Find a model in a folder, then among earlier downloads, and only then on the hub.

    Args:
        check: Runs before any weights are downloaded.
        images_only: Whether a download that holds all that images need counts as whole.
    """
    is_local = (folder := Path(name).expanduser()).is_dir()
    if not is_local:
        folder = _snapshot(name, revision)
    elif not (folder / "config.json").is_file():
        raise InputError(f"{folder} lacks config.json. Save the model there with save_pretrained.")
    if check:
        check(name, read_json(folder / "config.json"))
    if is_local:
        files = sorted({path for pattern in REVISION_FILES for path in folder.glob(pattern)})
        files = [path for path in files if not is_clutter(path.name)]
        model = Pretrained(str(folder.resolve()), folder, digest([file_digest(path) for path in files]))
    else:
        model = Pretrained(name, folder, folder.name)
        if not (images_only and model.has_weights and (model.video_processor or model.is_timm)):
            _complete(model, images_only)
    if not model.has_weights:
        raise InputError(
            f"{name} lacks model.safetensors, or one of its parts. Weights in other formats can run code, so they "
            "are not read. Load the model with its own library, save it as safetensors, and give that folder."
        )
    return model


def _snapshot(name: str, revision: str | None) -> Path:
    """The folder of a model's commit, which holds at least its config. An earlier download decides the commit."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    with _named_errors(name, "is not on this machine and could not be downloaded"):
        config = try_to_load_from_cache(name, "config.json", revision=revision)
        if not isinstance(config, str):
            config = hf_hub_download(name, "config.json", revision=revision)
    return Path(config).parent


def _complete(model: Pretrained, images_only: bool) -> None:
    """Other programs share the cache, and each downloads only the files that it reads."""
    from huggingface_hub import snapshot_download

    from fewforge.utils.download_bar import DownloadBar

    if _missing_files(model) == []:
        return
    with _named_errors(model.name, "is only partly on this machine, and the rest could not be downloaded"):
        snapshot_download(model.name, revision=model.revision, allow_patterns=FILES, tqdm_class=DownloadBar)
        # Without a connection or a list of the commit's files, the client returns whatever is there.
        if _missing_files(model) is None and (images_only or not _has_text_files(model)):
            raise ConnectionError


def _missing_files(model: Pretrained) -> list[str] | None:
    """The wanted files that are not downloaded, or None if the cache has no list of the commit's files."""
    from huggingface_hub import get_cached_repo_tree
    from huggingface_hub.errors import CachedRepoTreeNotFoundError
    from huggingface_hub.utils import filter_repo_objects

    try:
        listed = [file.path for file in get_cached_repo_tree(model.name, revision=model.revision)]
    except CachedRepoTreeNotFoundError:
        return None
    return [path for path in filter_repo_objects(listed, allow_patterns=FILES) if not (model.folder / path).is_file()]


def _has_text_files(model: Pretrained) -> bool:
    from huggingface_hub import try_to_load_from_cache

    # The cache also remembers which files the hub does not have.
    modules = try_to_load_from_cache(model.name, "modules.json", revision=model.revision)
    has_no_modules = modules is not None and not isinstance(modules, str)
    pooling_is_known = "vision_config" in model.config or has_no_modules or model.settings("1_Pooling/config.json")
    return model.has_weights and model.has_vocabulary and bool(pooling_is_known)


@contextmanager
def _named_errors(name: str, state: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The hub's client raises errors of its HTTP library too.
        from huggingface_hub.errors import GatedRepoError, RemoteEntryNotFoundError, RepositoryNotFoundError

        if isinstance(error, GatedRepoError):
            advice = "It is gated. Accept its terms on its page on the hub, then run `hf auth login` or set HF_TOKEN."
        elif isinstance(error, RepositoryNotFoundError):
            advice = "Check the name. If the model is private, run `hf auth login` or set HF_TOKEN."
        elif isinstance(error, RemoteEntryNotFoundError):
            advice = "It has no config.json. Choose a version of it that was saved by transformers or timm."
        elif error_code(error) in DISK_FULL:
            advice = "The disk is full. Free some space, or set HF_HOME to a folder on another disk."
        else:
            advice = "Check the name and the connection, or give a folder that holds the model."
        raise InputError(f"The model {name} {state} ({type(error).__name__}). {advice}") from error
