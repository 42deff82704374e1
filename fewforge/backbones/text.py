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
from fewforge.backbones.hub import fetch, load_transformer
from fewforge.errors import InputError
from fewforge.utils.devices import best_device, fast_dtype
from fewforge.utils.files import digest
from fewforge.utils.progress import progress

SENTENCE_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
HASHED = "hashed"
HASHED_WIDTH = 128
CAPTIONS_PER_COMMIT = 2048
MAX_TOKENS = 256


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
    return None if encoder == HASHED else fetch(encoder).revision


def bag_of_words(text: str) -> np.ndarray:
    """Words and pairs of neighbouring words, hashed to signed coordinates."""
    words = re.findall(r"\w+", text.casefold()) or [text]
    vector = np.zeros(HASHED_WIDTH, np.float32)
    for term in (*words, *map(" ".join, zip(words, words[1:], strict=False))):  # noqa: RUF007
        code = zlib.crc32(term.encode())
        vector[code % HASHED_WIDTH] += 1 if code >> 31 else -1
    return vector / np.linalg.norm(vector)


class TextEncoder:
    """A pretrained sentence encoder, or the text half of an image-text model. Its weights load on first need."""

    def __init__(self, name: str, revision: str | None = None) -> None:
        self.model = fetch(name, revision)
        self.kind = self.model.settings("config.json").get("model_type")
        self.device = best_device()

    @cached_property
    def network(self) -> Any:
        kind = {"siglip": "SiglipTextModel", "clip": "CLIPTextModelWithProjection"}.get(self.kind or "", "AutoModel")
        return load_transformer(self.model, kind, dtype=fast_dtype(self.device)).to(self.device)

    @cached_property
    def tokenizer(self) -> Any:
        return load_transformer(self.model, "AutoTokenizer")

    def cached(self, texts: Sequence[str]) -> dict[str, np.ndarray]:
        """Encode texts, which should come sorted by length, unless an earlier command did."""
        with Cache(("text", self.model.revision, fast_dtype(self.device))) as cache:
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
        most = min(MAX_TOKENS, self.network.config.max_position_embeddings)
        # SigLIP was trained on padded text, and pools at the last position.
        padding = "max_length" if self.kind == "siglip" else True
        tokens = self.tokenizer(texts, padding=padding, truncation=True, max_length=most, return_tensors="pt").to(
            self.device
        )
        with torch.autocast(self.device.type, enabled=False):
            output = self.network(tokens["input_ids"]) if self.kind == "siglip" else self.network(**tokens)
        if self.kind in ("siglip", "clip"):
            vectors = output.pooler_output if self.kind == "siglip" else output.text_embeds
        elif self.model.settings("1_Pooling/config.json").get("pooling_mode_cls_token"):
            vectors = output.last_hidden_state[:, 0]
        else:
            vectors = (output.last_hidden_state.float() * tokens["attention_mask"][..., None]).sum(1)
        return F.normalize(vectors.float(), dim=1).cpu().numpy()
