"""The text halves of SigLIP and X-CLIP, run straight from their files, so that class names need no transformers."""

import string
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from fewforge.backbones.pretrained import WEIGHTS, Pretrained
from fewforge.backbones.transformer import ACTIVATIONS, QUICK_GELU, Stack, Weights
from fewforge.errors import InputError

TOKENIZER = "tokenizer.json"
# What each family's config assumes for a setting that it leaves out.
DEFAULTS: dict[str, dict[str, Any]] = {
    "siglip": {"num_attention_heads": 12, "hidden_act": "gelu_pytorch_tanh", "layer_norm_eps": 1e-6},
    "xclip": {"num_attention_heads": 8, "hidden_act": QUICK_GELU, "layer_norm_eps": 1e-5},
}
USUAL_DEPTH = 12
# Other classes of tokenizers may do more than their tokenizer.json says.
KNOWN_TOKENIZERS = ("SiglipTokenizer", "CLIPTokenizer", "PreTrainedTokenizerFast", "TokenizersBackend")


def text_settings(model: Pretrained) -> dict[str, Any] | None:
    """The settings of a model that `TextTower` runs, or None for any other."""
    if (defaults := DEFAULTS.get(model.config["model_type"])) is None:
        return None
    settings = defaults | {"num_hidden_layers": USUAL_DEPTH} | model.config.get("text_config", {})
    tokenizer = model.settings("tokenizer_config.json")
    is_known = (
        all((model.folder / file).is_file() for file in (WEIGHTS, TOKENIZER))
        and settings["hidden_act"] in ACTIVATIONS
        and tokenizer.get("tokenizer_class") in KNOWN_TOKENIZERS
        and tokenizer.get("padding_side", "right") == "right"
        and isinstance(tokenizer.get("pad_token"), str)
    )
    return settings if is_known else None


class TextTower:
    def __init__(self, model: Pretrained, settings: dict[str, Any], device: torch.device, dtype: torch.dtype) -> None:
        self.weights = weights = Weights.open(model.folder / WEIGHTS, settings, device, dtype)
        self.is_siglip = model.config["model_type"] == "siglip"
        self.positions = weights["text_model.embeddings.position_embedding.weight"]
        self.blocks = weights.blocks(
            Stack.whole("text_model.encoder.layers", settings["num_hidden_layers"], not self.is_siglip)
        )
        self.norm = weights.norm("text_model.final_layer_norm")
        self.tokenizer = self._tokenizer(model)
        # That class removes a few more marks than its tokenizer.json does.
        drops_marks = model.settings("tokenizer_config.json")["tokenizer_class"] == "SiglipTokenizer"
        self.dropped = str.maketrans("", "", string.punctuation if drops_marks else "")

    def __call__(self, texts: list[str]) -> Tensor:
        """N texts to (N, T) embeddings."""
        ids = self.token_ids(texts)
        words = self.weights.stored("text_model.embeddings.token_embedding.weight")[ids]
        (tokens,) = self.blocks(words.to(self.positions) + self.positions[: ids.shape[1]])
        if self.is_siglip:
            return self.weights.dense("text_model.head")(self.norm(tokens[:, -1]))
        ends = tokens[torch.arange(len(ids)), ids.argmax(1)]  # The token that ends a text has the highest id.
        return F.linear(self.norm(ends), self.weights["text_projection.weight"])

    def token_ids(self, texts: list[str]) -> Tensor:
        """(N, L). SigLIP was trained on text in lower case that is padded to its full length."""
        if self.is_siglip:
            texts = [text.lower().translate(self.dropped) for text in texts]
        return torch.tensor([encoded.ids for encoded in self.tokenizer.encode_batch(texts)])

    def _tokenizer(self, model: Pretrained) -> Any:
        from tokenizers import Tokenizer

        padding, length = model.settings("tokenizer_config.json")["pad_token"], len(self.positions)
        try:
            tokenizer = Tokenizer.from_file(str(model.folder / TOKENIZER))
            tokenizer.enable_padding(pad_id=tokenizer.token_to_id(padding), length=length if self.is_siglip else None)
        except Exception as error:  # The library raises no narrower kind.
            raise InputError(f"The tokenizer of {model.name} is damaged ({error}). Download it again.") from error
        tokenizer.enable_truncation(length)
        return tokenizer
