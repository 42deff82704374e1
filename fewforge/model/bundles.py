"""A bundle: a model that holds a copy of each of its networks, so that it needs no connection and no other folder."""

import filecmp
import logging
import re
import shutil
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from pathlib import Path

import torch

from fewforge.backbones import Backbone, open_encoder
from fewforge.backbones.base import Encoder
from fewforge.backbones.clips import TorchvisionEncoder
from fewforge.backbones.hub import FILES, fetch
from fewforge.backbones.text import HASHED, TextEncoder
from fewforge.backbones.trained import TrainedEncoder
from fewforge.features import HUB_NAME
from fewforge.media.walking import is_clutter
from fewforge.model.encoders import Encoders
from fewforge.utils.files import digest, written_whole
from fewforge.utils.locations import is_inside, name_parts
from fewforge.utils.sharing import network_name

log = logging.getLogger(__name__)

NETWORKS = "networks"
OWN_NETWORK = re.compile(r"[\w.-]+\.[0-9a-f]{12}")
PARTIAL_FILES = ".*.partial*"
# These names are spelled in any case.
LICENCES = ("licen[cs]e*", "copying*", "notice*", "use_policy*")
NOTICES = (*LICENCES, "readme*", "model_card*")


@dataclass(frozen=True)
class Source:
    """A network's files, by their names in its copy. `architecture` stands before the path of a single checkpoint."""

    revision: str
    files: dict[str, Path]
    architecture: str = ""
    is_text_only: bool = False


def bundled(encoders: Encoders, folder: Path) -> Encoders:
    """Copy the networks that `folder` lacks into it, and return the encoders that use the copies."""
    names, revisions, origins = {}, {}, dict(encoders.origins)
    for name, source in _sources(encoders, folder).items():
        origin = origins.get(source.revision, (network_name(name), source.revision))
        place = folder.resolve() / NETWORKS / _folder_name(*origin)
        _copy(source.files, place)
        names[name] = source.architecture + str(place / next(iter(source.files)) if source.architecture else place)
        revisions[name] = (TextEncoder if source.is_text_only else open_encoder)(names[name]).revision
        origins[revisions[name]] = origin
    return replace(encoders.renamed(lambda name: names.get(name, name), revisions), origins=origins, is_bundled=True)


def with_recipe(encoders: Encoders) -> Encoders:
    """A model that was taught from bare features may know no more of its backbone than the name."""
    return (
        replace(encoders, recipe=encoders.network.describe()) if encoders.backbone and not encoders.recipe else encoders
    )


def holds_only_copies(path: Path) -> bool:
    """Whether it is the networks' folder of a bundle whose first save was stopped."""
    return (
        path.name == NETWORKS
        and path.is_dir()
        and all(OWN_NETWORK.fullmatch(one.name) or is_clutter(one.name) for one in path.iterdir())
    )


def _sources(encoders: Encoders, folder: Path) -> dict[str, Source]:
    """The networks that have files and are not in the folder yet, by name."""

    def is_missing(name: str) -> bool:
        return not is_inside(name_parts(name)[1], folder / NETWORKS)

    sources = {}
    entries = encoders.recipe["encoders"] if encoders.backbone and encoders.recipe else []
    if any(is_missing(entry["name"]) and not entry["embedded"] for entry in entries):
        sources = _backbone_sources(encoders.network)
    for name, revision in filter(None, (encoders.text_encoder, *(view.text_encoder for view in encoders.views))):
        # A feature file may name its text encoder in free words.
        is_network = name != HASHED and (revision or HUB_NAME.fullmatch(name) or Path(name).is_absolute())
        is_whole = name in sources and Path(name).is_dir()
        if is_network and is_missing(name) and not is_whole:
            reader = TextEncoder(name, revision)  # This fetches the tokenizer, which pictures do not need.
            files = _model_files(name, reader.model.revision, reader.model.folder)
            source = sources.get(name, Source(reader.revision, files, is_text_only=True))
            sources[name] = replace(source, files=files)
    return {name: source for name, source in sources.items() if is_missing(name)}


def _backbone_sources(backbone: Backbone) -> dict[str, Source]:
    return {encoder.name: source for encoder in backbone.encoders if (source := _source(encoder))}


def _source(encoder: Encoder) -> Source | None:
    """None for an encoder without weights, a researcher's own, or one that was trained here, which models carry."""
    if isinstance(encoder, TrainedEncoder) or "plugin" in encoder.variant:
        return None
    architecture, path = name_parts(encoder.name)
    if architecture and (checkpoint := Path(path)).is_file():
        # A checkpoint may lie among the user's own files, so only a licence beside it is taken to be its own.
        return Source(
            encoder.revision, {checkpoint.name: checkpoint} | _notices(checkpoint.parent, LICENCES), architecture
        )
    if isinstance(encoder, TorchvisionEncoder):
        encoder.network  # noqa: B018  Loading it downloads its checkpoint.
        checkpoint = Path(torch.hub.get_dir(), "checkpoints", Path(encoder.url).name)
        return Source(encoder.revision, {checkpoint.name: checkpoint}, f"{encoder.architecture}:")
    model = getattr(encoder, "model", None)
    if model is None and (Path(encoder.name).is_absolute() or _was_downloaded(encoder)):
        model = fetch(encoder.name, encoder.revision, images_only=True)
    return model and Source(encoder.revision, _model_files(model.name, model.revision, model.folder))


def _was_downloaded(encoder: Encoder) -> bool:
    """An encoder without weights may have a name like those on the hub. One that was opened from there is cached."""
    from huggingface_hub import try_to_load_from_cache

    return bool(HUB_NAME.fullmatch(encoder.name)) and isinstance(
        try_to_load_from_cache(encoder.name, "config.json", revision=encoder.revision), str
    )


def _model_files(name: str, revision: str, folder: Path) -> dict[str, Path]:
    """Only what fewforge reads, as a user's folder may also hold checkpoints and private notes."""
    is_from_hub = not Path(name).is_dir()
    if is_from_hub:
        _download_notices(name, revision)
    notices = _notices(folder)
    if is_from_hub and not notices:
        log.warning("No licence or model card of %s could be fetched. Read them on the hub before you ship it.", name)
    files = {path for pattern in FILES for path in folder.glob(pattern) if path.is_file() and path.name[0] != "."}
    return {path.relative_to(folder).as_posix(): path for path in sorted(files)} | notices


def _download_notices(name: str, revision: str) -> None:
    from huggingface_hub import snapshot_download

    from fewforge.utils.download_bar import DownloadBar

    patterns = [spelling for notice in NOTICES for spelling in (notice, notice.upper(), notice.capitalize())]
    with suppress(Exception):  # The hub's client raises errors of its HTTP library too. The caller warns.
        snapshot_download(name, revision=revision, allow_patterns=patterns, tqdm_class=DownloadBar)


def _notices(folder: Path, patterns: Iterable[str] = NOTICES) -> dict[str, Path]:
    return {path.name: path for path in sorted(folder.iterdir()) if path.is_file() and _matches(path.name, patterns)}


def _matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatch(name.lower(), pattern) for pattern in patterns)


def _folder_name(name: str, revision: str) -> str:
    words = re.sub(r"[^\w.-]+", "-", name.rpartition("/")[2]).strip(".")[:60] or "network"
    return f"{words}.{digest(revision)[:12]}"


def _copy(files: dict[str, Path], place: Path) -> None:
    for partial in place.rglob(PARTIAL_FILES):
        partial.unlink()
    for name, source in files.items():
        if not ((place / name).is_file() and filecmp.cmp(source, place / name, shallow=False)):
            with written_whole(place / name) as partial:
                shutil.copyfile(source, partial)
