"""From logits to tokens, for every method: greedy or drawn, with or without repetition penalties."""

import torch
from torch import Tensor, nn

from harness.kernels.categorical import Shaping, choose
from harness.kernels.penalties import Penalties, best_in_order, penalised
from harness.nn.marks import picking, picking_by_operations


class Picker(nn.Module):
    unigram: Tensor  # [vocab_size], each token's share of the training targets

    def __init__(self, vocab_size: int) -> None:
        super().__init__()
        self.register_buffer("unigram", torch.zeros(vocab_size, dtype=torch.float64))

    @picking_by_operations
    def pick(self, logits: Tensor, uniform: Tensor, shaping: Shaping) -> Tensor:
        """One choice [...] for each row of `logits` [..., choices]."""
        return choose(logits, uniform, shaping)

    @picking
    def penalise(self, logits: Tensor, history: Tensor, position: Tensor, penalties: Penalties) -> Tensor:
        """`logits` [batch, vocab_size] at `position`, given the tokens before it in `history` [batch, length]."""
        return penalised(logits, history, position, self.unigram, penalties)

    @picking_by_operations
    def pick_in_order(self, logits: Tensor, penalties: Penalties) -> Tensor:
        """The best token at each position of `logits` [batch, length, vocab_size], penalised from left to right."""
        if not penalties.active:
            return choose(logits, logits.new_empty(0), Shaping(temperature=0.0))
        return best_in_order(logits, self.unigram, penalties)
