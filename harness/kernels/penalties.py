"""Repetition penalties, on one position's logits or on a whole row from left to right."""

from typing import NamedTuple

import torch
from torch import Tensor

from harness.kernels.operation import operation


class Penalties(NamedTuple):
    frequency: float = 0.0
    deficit: float = 0.0  # acts only together with `frequency`
    adjacency: float = 0.0
    window: int = 4
    decay: float = 0.5

    @property
    def active(self) -> bool:
        return bool(self.frequency or self.adjacency)


def penalised(logits: Tensor, history: Tensor, position: Tensor, unigram: Tensor, penalties: Penalties) -> Tensor:
    """`logits` [batch, vocab_size] at `position`, given the tokens before it in `history` [batch, length]."""
    length = history.shape[1]
    counts, recency = (
        torch.zeros_like(logits, dtype=torch.float64).scatter_add(1, history, weights.expand_as(history))
        for weights in _history_weights(position, length, penalties)
    )
    return logits + _adjustment(counts, recency, unigram * length, 1 - position.double() / length, penalties)


@operation("picking", compiles=False)
def best_in_order(logits: Tensor, unigram: Tensor, penalties: Penalties) -> Tensor:
    """The best token at each position of `logits` [batch, length, vocab_size], penalised from left to right."""
    batch, length, _ = logits.shape
    ids, scores = _shortlist(logits, unigram, penalties)
    tokens = ids.new_zeros(batch, length)
    for position in torch.arange(length, device=logits.device)[:, None]:
        tokens = _pick_next(ids, scores, tokens, position, unigram, penalties)
    return tokens


@operation()
def _shortlist(logits: Tensor, unigram: Tensor, penalties: Penalties) -> tuple[Tensor, Tensor]:
    """The `length` best tokens at each position, scored as if none had been used yet, with their logits.

    Use can only lower a token's score, and fewer than `length` tokens are ever used before a position. So the
    list holds an unused token that beats everything left off it.
    """
    _, length, vocab_size = logits.shape
    unused = logits
    if penalties.frequency and penalties.deficit:
        positions_left = torch.arange(length, 0, -1, device=logits.device)
        unused = logits + penalties.deficit * positions_left[:, None] * unigram.float()
    ids = unused.topk(min(length, vocab_size)).indices
    return ids, logits.gather(-1, ids)


@operation()
def _pick_next(
    ids: Tensor, logits: Tensor, tokens: Tensor, position: Tensor, unigram: Tensor, penalties: Penalties
) -> Tensor:
    length = tokens.shape[1]
    ids, logits = ids.index_select(1, position)[:, 0], logits.index_select(1, position)[:, 0]
    used_at = ids[..., None] == tokens[:, None]
    counts, recency = ((used_at * weights).sum(-1) for weights in _history_weights(position, length, penalties))
    remaining = 1 - position.double() / length
    scores = logits + _adjustment(counts, recency, unigram[ids] * length, remaining, penalties)
    return tokens.index_copy(1, position, ids.gather(1, scores.argmax(1, keepdim=True)))


def _history_weights(position: Tensor, length: int, penalties: Penalties) -> tuple[Tensor, Tensor]:
    """What the token at each place [length] adds to its count, and to its adjacency penalty, at `position`."""
    gap = (position - 1 - torch.arange(length, device=position.device)).double()
    earlier = gap >= 0
    return earlier.double(), torch.where(earlier & (gap < penalties.window), penalties.decay**gap, 0.0)


def _adjustment(counts: Tensor, recency: Tensor, allowance: Tensor, remaining: Tensor, penalties: Penalties) -> Tensor:
    change = -penalties.adjacency * recency
    if penalties.frequency:
        excess = counts - allowance
        change = change - penalties.frequency * excess.relu() + penalties.deficit * remaining * (-excess).relu()
    return change
