"""Attention for inference, through oneDNN where that is faster."""

import torch
from torch import Tensor
from torch.nn import functional as F

from fewforge.fast.linear import has_onednn
from fewforge.utils.devices import has_fast_bf16


def fast_attention(query: Tensor, key: Tensor, value: Tensor, is_causal: bool = False) -> Tensor:
    """`F.scaled_dot_product_attention` of contiguous (B, heads, N, W) tensors, without gradients.

    In bfloat16 on a CPU, two products and oneDNN's softmax take a third of the fused kernel's time.
    """
    if is_causal or not (query.is_cpu and query.dtype == torch.bfloat16 and has_onednn() and has_fast_bf16("cpu")):
        return F.scaled_dot_product_attention(query, key, value, is_causal=is_causal)
    scores = (query * query.shape[-1] ** -0.5) @ key.mT
    return scores.to_mkldnn().softmax(-1).to_dense() @ value
