"""The products of attention in plain torch, by the fastest route that the device has."""

import torch
import torch.nn.functional as F
from torch import Tensor

_RULED_OUT = torch.finfo(torch.bfloat16).min / 2
_LONG_ROW = 128


def uses_plain_products(keys: Tensor) -> bool:
    """torch's fused CPU kernel makes poor use of bfloat16 instructions, most of all in its backward pass."""
    return keys.is_cpu and keys.dtype == torch.bfloat16


def as_bias(mask: Tensor | None, dtype: torch.dtype) -> Tensor | None:
    """What to add to the scores, where `mask` [..., queries, keys] is true if a query sees a key.

    It is made once for all blocks: reading a boolean mask takes a CPU's softmax three times as long.
    """
    return None if mask is None else torch.where(mask, 0.0, _RULED_OUT).to(dtype)


def mix_values(queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor | None, causal: bool) -> Tensor:
    """All are [batch, heads, positions, head width]. A head of keys may serve a group of the heads of queries."""
    if (group := queries.shape[-3] // keys.shape[-3]) > 1:
        if queries.shape[-2] == 1 and not causal:  # the group stands in for positions, so no cache is copied
            grouped = queries.squeeze(-2).unflatten(-2, (-1, group))
            return mix_values(grouped, keys, values, bias, False).reshape(queries.shape)
        keys, values = keys.repeat_interleave(group, -3), values.repeat_interleave(group, -3)
    if not (uses_plain_products(keys) or _is_misaligned(queries)):
        return F.scaled_dot_product_attention(queries, keys, values, bias, is_causal=causal)
    scores = (queries * queries.shape[-1] ** -0.5) @ keys.mT
    if causal:
        bias = as_bias(torch.ones(scores.shape[-2:], dtype=torch.bool, device=keys.device).tril(), scores.dtype)
    return (scores if bias is None else scores + bias.to(scores.dtype)).softmax(-1) @ values


def _is_misaligned(queries: Tensor) -> bool:
    """The compiler gives a single query any stride that it likes, and the GPU's float32 kernel refuses most."""
    return (
        torch.compiler.is_compiling() and queries.is_cuda and queries.dtype == torch.float32 and queries.shape[2] == 1
    )


def pays_to_go_by_row(keys: Tensor) -> bool:
    """A long row's scores fit a CPU's cache where a batch's don't, and its padding is worth leaving out."""
    return torch.compiler.is_compiling() and uses_plain_products(keys) and keys.shape[2] > _LONG_ROW


@torch.library.custom_op("ncm_bench::mix_by_row", mutates_args=())
def mix_by_row(queries: Tensor, keys: Tensor, values: Tensor, lengths: Tensor, count: int, causal: bool) -> Tensor:
    """Among the first `lengths` [batch] positions of each row. The result is packed: [1, count, heads, head width]."""
    mixed, sizes = queries.new_zeros(1, count, queries.shape[1], queries.shape[3]), lengths.tolist()
    for row, own in enumerate(mixed[0, : sum(sizes)].split(sizes)):
        real = row, slice(None), slice(len(own))
        own.copy_(mix_values(queries[real], keys[real], values[real], None, causal).transpose(0, 1))
    return mixed


@mix_by_row.register_fake
def _(queries: Tensor, keys: Tensor, values: Tensor, lengths: Tensor, count: int, causal: bool) -> Tensor:
    return queries.new_empty(1, count, queries.shape[1], queries.shape[3])
