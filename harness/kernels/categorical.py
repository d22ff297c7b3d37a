"""Exact categorical draws.

Each draw inverts the distribution function at one float64 uniform. Gumbel noise from float32 uniforms would cut
the tail off, which lowers Gen PPL and entropy as a lower temperature does.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from harness.kernels.operation import operation

COLDEST = 1e-10  # a lower temperature could overflow the logits, and differs from 0 only at exact ties
_BELOW_ONE = 1 - 2.0**-52
_CHUNK = 128


class Shaping(NamedTuple):
    temperature: float = 1.0
    top_k: int = 0
    top_p: float = 1.0

    @property
    def greedy(self) -> bool:
        return self.temperature < COLDEST or self.top_k == 1 or self.top_p == 0


@operation("picking")
def choose(logits: Tensor, uniform: Tensor, shaping: Shaping) -> Tensor:
    """One choice [...] for each row of `logits` [..., choices]."""
    return likeliest(logits) if shaping.greedy else draw(probabilities(logits, shaping), uniform)


@operation("picking")
def choose_and_weigh(logits: Tensor, uniform: Tensor, shaping: Shaping, others: Tensor) -> tuple[Tensor, Tensor]:
    """The same choices, and the float32 chance that each of `others` [...] had of being chosen."""
    if shaping.greedy:
        chosen = likeliest(logits)
        return chosen, (chosen == others).float()
    chances = probabilities(logits, shaping)
    return draw(chances, uniform), chances.gather(-1, others[..., None]).squeeze(-1)


def probabilities(logits: Tensor, shaping: Shaping) -> Tensor:
    """The float32 distribution [..., choices] after temperature, then top-k, then top-p."""
    logits = logits.float()
    if shaping.temperature != 1:
        logits = logits / shaping.temperature
    if 0 < shaping.top_k < logits.shape[-1]:
        logits = logits.masked_fill(logits < logits.topk(shaping.top_k).values[..., -1:], -torch.inf)
    if shaping.top_p < 1:
        ranked, order = logits.softmax(-1).sort(dim=-1, descending=True, stable=True)
        beyond = ranked.cumsum(-1) - ranked >= shaping.top_p
        logits = logits.masked_fill(beyond.scatter(-1, order, beyond), -torch.inf)
    return logits.softmax(-1)


def draw(weights: Tensor, uniform: Tensor) -> Tensor:
    """Indices [...] drawn in proportion to `weights` [..., choices], from float64 `uniform` [...].

    A large vocabulary is searched by chunk and then inside the chunk, so float64 never spans all of it.
    """
    if weights.shape[-1] <= _CHUNK:
        return _invert(weights, uniform)[0]
    chunks = _chunks(weights, 0.0)
    chunk, remainder = _invert(chunks.sum(-1), uniform)
    return chunk * _CHUNK + _invert(_inside(chunks, chunk), remainder)[0]


def likeliest(logits: Tensor) -> Tensor:
    """The first of the largest [...]. Also by chunk, because a maximum is quicker to find than its place."""
    if logits.shape[-1] <= _CHUNK:
        return logits.max(-1).indices
    chunks = _chunks(logits, -torch.inf)
    chunk = chunks.amax(-1).max(-1).indices
    return chunk * _CHUNK + _inside(chunks, chunk).max(-1).indices


def _chunks(x: Tensor, filler: float) -> Tensor:
    missing = -x.shape[-1] % _CHUNK
    return (F.pad(x, (0, missing), value=filler) if missing else x).unflatten(-1, (-1, _CHUNK))


def _inside(chunks: Tensor, chunk: Tensor) -> Tensor:
    return chunks.gather(-2, chunk[..., None, None].expand(*chunk.shape, 1, _CHUNK)).squeeze(-2)


def _invert(weights: Tensor, uniform: Tensor) -> tuple[Tensor, Tensor]:
    """The interval that `uniform` falls in, and how far along it: a fresh uniform."""
    weights = weights.double()
    ends = weights.cumsum(-1)
    target = uniform.clamp(0, _BELOW_ONE)[..., None] * ends[..., -1:]
    index = (ends <= target).sum(-1, keepdim=True)
    remainder = 1 - (ends.gather(-1, index) - target) / weights.gather(-1, index)
    return index.squeeze(-1), remainder.squeeze(-1)
