"""Captions to vectors."""

import re
import zlib
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from fewforge.backbones.cache import Cache
from fewforge.backbones.families import JOINT_FAMILIES, OFFSET_FAMILIES, check_text_family
from fewforge.backbones.hub import fetch
from fewforge.backbones.pretrained import load_tokenizer, load_transformer
from fewforge.backbones.sentences import SentenceSteps
from fewforge.backbones.text_towers import TextTower, text_settings
from fewforge.errors import InputError
from fewforge.utils.devices import best_device, network_dtype
from fewforge.utils.files import digest
from fewforge.utils.progress import progress

SENTENCE_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
HASHED = "hashed"
HASHED_WIDTH = 128
CAPTIONS_PER_COMMIT = 2048
MAX_TOKENS = 256
VARIANT_MARK = "+"
# The classes that load no more of a model than reads text.
TEXT_CLASSES = {"siglip": "SiglipTextModel", "t5": "T5EncoderModel"}


def encode_captions(encoder: str, captions: Sequence[Sequence[str]], revision: str | None = None) -> Tensor:
    """(N, K, T) unit vectors for N lists of captions, padded with zeros to the longest."""
    texts = sorted({text for own in captions for text in own}, key=lambda text: (len(text), text))
    if not texts:
        raise InputError("Every caption file is empty. Write one caption a line.")
    vectors = (
        {text: bag_of_words(text) for text in texts}
        if encoder == HASHED
        else TextEncoder(encoder, revision).cached(texts)
    )
    table = np.zeros((len(captions), max(map(len, captions)), len(vectors[texts[0]])), np.float32)
    for row, own in zip(table, captions, strict=True):
        for position, text in enumerate(own):
            row[position] = vectors[text]
    return torch.from_numpy(table)


def text_revision(encoder: str) -> str | None:
    return None if encoder == HASHED else TextEncoder(encoder).revision


def bag_of_words(text: str) -> np.ndarray:
    """Words and pairs of neighbouring words, hashed to signed coordinates."""
    words = re.findall(r"\w+", text.casefold()) or [text]
    vector = np.zeros(HASHED_WIDTH, np.float32)
    for term in (*words, *map(" ".join, zip(words, words[1:], strict=False))):  # noqa: RUF007
        code = zlib.crc32(term.encode())
        vector[code % HASHED_WIDTH] += 1 if code >> 31 else -1
    return vector / np.linalg.norm(vector)


class TextEncoder:
    """A pretrained sentence encoder, or the text half of an image-text model. Its weights load on first need.

    Attributes:
        steps: How a sentence encoder pools its tokens. An image-text model has none.
        revision: The model's revision, followed by the variant of its steps if they have one.
    """

    def __init__(self, name: str, revision: str | None = None) -> None:
        self.model = fetch(name, revision and revision.partition(VARIANT_MARK)[0], check_text_family)
        self.kind = self.model.config["model_type"]
        self.device = best_device()
        if self.kind in JOINT_FAMILIES and not self.model.holds("text_model"):
            raise InputError(f"{name} holds only the image half of its model. Choose another text encoder.")
        if not self.model.has_vocabulary:  # transformers would build a tokenizer that knows no words.
            raise InputError(f"{name} has no tokenizer files. Save its tokenizer beside it with save_pretrained.")
        self.steps = None if self.kind in JOINT_FAMILIES else SentenceSteps(self.model)
        variant = self.steps and self.steps.variant
        self.revision = f"{self.model.revision}{VARIANT_MARK}{variant}" if variant else self.model.revision
        if revision not in (None, self.revision):
            raise InputError(
                f"{name} no longer gives the text vectors that the model was taught with: its files have changed, or "
                "another version of fewforge pooled its tokens differently. Restore it, or teach the model again."
            )
        self.max_tokens = min(MAX_TOKENS, (self.steps and self.steps.max_tokens) or MAX_TOKENS)

    @cached_property
    def tower(self) -> TextTower | None:
        settings = text_settings(self.model)
        return TextTower(self.model, settings, self.device, network_dtype(self.device)) if settings else None

    @cached_property
    def network(self) -> Any:
        kind = TEXT_CLASSES.get(self.kind, "AutoModel")
        return load_transformer(self.model, kind, dtype=network_dtype(self.device)).to(self.device)

    @cached_property
    def tokenizer(self) -> Any:
        return load_tokenizer(self.model)

    def cached(self, texts: Sequence[str]) -> dict[str, np.ndarray]:
        """Encode texts, which should come sorted by length, unless an earlier command did."""
        limit = () if self.max_tokens == MAX_TOKENS else (self.max_tokens,)
        with Cache(("text", self.revision, network_dtype(self.device), *limit)) as cache:
            vectors = {text: np.frombuffer(found, "<f4") for text in texts if (found := cache.get(digest(text)))}
            missing = [text for text in texts if text not in vectors]
            for start in progress(range(0, len(missing), CAPTIONS_PER_COMMIT), "Encoding captions"):
                part = missing[start : start + CAPTIONS_PER_COMMIT]
                encoded = np.concatenate([self.encode(part[at : at + 64]) for at in range(0, len(part), 64)])
                cache.put((digest(text), row.astype("<f4").tobytes()) for text, row in zip(part, encoded, strict=True))
                vectors |= zip(part, encoded, strict=True)
        return vectors

    @torch.inference_mode()
    def encode(self, texts: list[str]) -> np.ndarray:
        with torch.autocast(self.device.type, enabled=False):
            if self.tower:
                vectors = self.tower(texts)
            elif self.steps:
                tokens = self._tokens([self.steps.prepare(text) for text in texts], padding=True)
                vectors = self.steps(self.network(**tokens, return_dict=True)[0], tokens["attention_mask"])
            elif self.kind == "siglip":
                # SigLIP was trained on padded text in lower case, which SigLIP 2's tokenizer does not ensure.
                tokens = self._tokens([text.lower() for text in texts], padding="max_length")
                vectors = self.network(tokens["input_ids"], return_dict=True).pooler_output
            else:
                tokens = self._tokens(texts, padding=True)
                vectors = self.network.get_text_features(**tokens, return_dict=True).pooler_output
        return F.normalize(vectors.float(), dim=1).cpu().numpy()

    def _tokens(self, texts: list[str], padding: bool | str) -> Any:
        config = getattr(self.network.config, "text_config", self.network.config)
        limits = [self.max_tokens]
        if hasattr(config, "max_position_embeddings"):
            limits.append(config.max_position_embeddings - (2 if self.kind in OFFSET_FAMILIES else 0))
        if self.steps and not self.steps.max_tokens:  # Newer versions of sentence-transformers keep it there.
            limits.append(self.tokenizer.model_max_length)
        options = {"truncation": True, "max_length": min(limits), "return_attention_mask": True}
        return self.tokenizer(texts, padding=padding, return_tensors="pt", **options).to(self.device)
