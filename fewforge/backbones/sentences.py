"""How a sentence-transformers model makes one vector from its tokens, read from the files that it saves."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor
from torch.nn import functional as F

from fewforge.backbones.pretrained import WEIGHTS, Pretrained
from fewforge.errors import InputError
from fewforge.utils.files import digest, file_digest, read_text

# Older files have a flag for each mode. Several modes are joined in this order.
MODE_FLAGS = {
    "cls": "pooling_mode_cls_token",
    "max": "pooling_mode_max_tokens",
    "mean": "pooling_mode_mean_tokens",
    "mean_sqrt_len_tokens": "pooling_mode_mean_sqrt_len_tokens",
    "weightedmean": "pooling_mode_weightedmean_tokens",
    "lasttoken": "pooling_mode_lasttoken",
}
ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "Identity": lambda vectors: vectors,
    "Tanh": torch.tanh,
    "ReLU": F.relu,
    "GELU": F.gelu,
}
# Settings that change what the network or its tokenizer computes, in ways that are not followed here.
UNFOLLOWED = ("model_args", "model_kwargs", "config_args", "config_kwargs", "processing_kwargs")


@dataclass(frozen=True)
class Dense:
    weight: Tensor
    bias: Tensor | None
    activation: str

    def __call__(self, vectors: Tensor) -> Tensor:
        return ACTIVATIONS[self.activation](F.linear(vectors, self.weight, self.bias))


class SentenceSteps:
    """The steps around the network. A model that records none gets the library's defaults.

    Attributes:
        prompt: What is put before each text.
        max_tokens: The most tokens that the model reads, if it says.
        variant: A digest of the steps, or nothing if they are only a mean or a flagged class token.
    """

    def __init__(self, model: Pretrained) -> None:
        self.model = model
        self.layers: list[Callable[[Tensor], Tensor]] = []
        try:
            self._read()
        except InputError:
            raise
        except (LookupError, TypeError, ValueError, AttributeError, SafetensorError) as error:
            raise InputError(
                f"The sentence settings of {model.name} are damaged ({error!r}). Save it again."
            ) from error

    def prepare(self, text: str) -> str:
        return (self.prompt + text).lower() if self.lower_case else self.prompt + text

    def __call__(self, tokens: Tensor, mask: Tensor) -> Tensor:
        """(B, T, W) tokens and their (B, T) mask to (B, D) vectors on the CPU, of any length."""
        tokens = tokens.float()
        if self.modes == ["mean"] and not self.layers:  # The sum has the mean's direction.
            vectors = (tokens * mask[..., None]).sum(1)
        else:
            vectors = torch.cat([_pool(mode, tokens, mask) for mode in self.modes], 1)
        vectors = vectors.cpu()
        for layer in self.layers:
            vectors = layer(vectors)
        return vectors[:, : self.width]

    def _read(self) -> None:
        network = self.model.settings("sentence_bert_config.json")
        whole = self.model.settings("config_sentence_transformers.json")
        if (task := network.get("transformer_task", "feature-extraction")) != "feature-extraction":
            self._refuse(f"the task {task}")
        if unfollowed := [key for key in UNFOLLOWED if network.get(key)]:
            self._refuse(f"the setting {unfollowed[0]}")
        self.max_tokens: int | None = network.get("max_seq_length")
        self.lower_case, self.width = bool(network.get("do_lower_case")), whole.get("truncate_dim")
        self.prompt: str = whole["prompts"][name] if (name := whole.get("default_prompt_name")) else ""
        pooling, dense_digests = self._read_modules()
        if self.prompt and not pooling.get("include_prompt", True):
            self._refuse("a prompt that its pooling leaves out")
        self.modes = self._modes(pooling)
        plain_modes = ["cls" if pooling.get(MODE_FLAGS["cls"]) else "mean"]
        steps = dense_digests, self.prompt, self.lower_case, self.width
        self.variant = digest(self.modes, *steps) if self.modes != plain_modes or any(steps) else ""

    def _read_modules(self) -> tuple[dict[str, Any], list[str]]:
        """Fill `layers`, and return the pooling's settings and a digest for each layer."""
        if not (listing := self.model.folder / "modules.json").is_file():
            return self.model.settings("1_Pooling/config.json"), []
        modules = [(entry["type"].rpartition(".")[2], entry["path"]) for entry in json.loads(read_text(listing))]
        if modules[-1][0] == "Normalize":  # Every vector gets unit length anyway.
            modules.pop()
        kinds = [kind for kind, _ in modules]
        if kinds[:2] != ["Transformer", "Pooling"] or modules[0][1] or set(kinds[2:]) - {"Dense", "Normalize"}:
            self._refuse(f"the modules {', '.join(kinds)}")
        digests = []
        for kind, path in modules[2:]:
            self.layers.append(self._dense(path) if kind == "Dense" else F.normalize)
            files = ("config.json", WEIGHTS) if kind == "Dense" else ()
            digests.append(digest([file_digest(self.model.folder / path / file) for file in files]))
        self._require(f"{modules[1][1]}/config.json")
        return self.model.settings(f"{modules[1][1]}/config.json"), digests

    def _modes(self, pooling: dict[str, Any]) -> list[str]:
        # A causal network sees the whole text only at its last token.
        is_causal = any(name.endswith("ForCausalLM") for name in self.model.config.get("architectures") or ())
        default = "lasttoken" if is_causal and self.model.config.get("is_causal", True) and not pooling else "mean"
        named = pooling.get("pooling_mode") or [mode for mode, flag in MODE_FLAGS.items() if pooling.get(flag)]
        modes = [named] if isinstance(named, str) else list(named or [default])
        if unknown := [mode for mode in modes if mode not in MODE_FLAGS]:
            self._refuse(f"the pooling mode {unknown[0]}")
        return modes

    def _dense(self, path: str) -> Dense:
        self._require(f"{path}/config.json", f"{path}/{WEIGHTS}")
        settings = self.model.settings(f"{path}/config.json")
        activation = settings.get("activation_function", "Tanh").rpartition(".")[2]
        if activation not in ACTIVATIONS:
            self._refuse(f"the activation {activation}")
        ends = {settings.get(key) or "sentence_embedding" for key in ("module_input_name", "module_output_name")}
        if settings.get("use_residual") or ends != {"sentence_embedding"}:
            self._refuse("a dense layer that is residual or works on tokens")
        weights = {name: value.float() for name, value in load_file(self.model.folder / path / WEIGHTS).items()}
        return Dense(weights["linear.weight"], weights.get("linear.bias"), activation)

    def _require(self, *files: str) -> None:
        if missing := [file for file in files if not (self.model.folder / file).is_file()]:
            raise InputError(
                f"{self.model.name} lacks {missing[0]}. Save it with sentence-transformers, and give that folder."
            )

    def _refuse(self, what: str) -> NoReturn:
        raise InputError(
            f"{self.model.name} uses {what}, which fewforge cannot follow. Choose another text encoder, or compute "
            "the vectors with sentence-transformers and give them as a feature file's text_features."
        )


def _pool(mode: str, tokens: Tensor, mask: Tensor) -> Tensor:
    """Padding may be on either side."""
    ranks = mask.cumsum(1) * mask
    if mode in ("cls", "lasttoken"):
        return tokens[torch.arange(len(tokens)), (mask if mode == "cls" else ranks).argmax(1)]
    if mode == "max":
        return tokens.masked_fill(mask[..., None] == 0, -torch.inf).amax(1)
    weights = (ranks if mode == "weightedmean" else mask)[..., None]
    total = weights.sum(1).clamp(min=1)
    return (tokens * weights).sum(1) / (total.sqrt() if mode == "mean_sqrt_len_tokens" else total)
