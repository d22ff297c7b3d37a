"""Revealing tokens a few at a time."""

from typing import Literal

import torch
from pydantic import Field
from torch import Tensor

from harness.kernels.categorical import Shaping
from harness.method import Method, Settings
from harness.nn.marks import picking

Order = Literal["ancestral", "confidence"]


class UnmaskingSettings(Settings):
    steps: int = Field(128, ge=1, le=100_000)
    order: Order = "ancestral"

    @property
    def deterministic(self) -> bool:
        return self.shaping.greedy and (self.order == "confidence" or self.steps == 1)


def reveal_counts(length: int, steps: int) -> list[int]:
    """How many of `length` masks each step reveals. The remainder goes to the early steps."""
    return [length // steps + (step < length % steps) for step in range(min(steps, length))]


def commit_best(tokens: Tensor, masked: Tensor, drawn: Tensor, scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Keep each row's `count` best draws at the `masked` positions [batch, left]. Also gives those that remain."""
    ranked = scores.argsort(dim=1, descending=True, stable=True)
    masked = masked.gather(1, ranked)
    return tokens.scatter(1, masked[:, :count], drawn.gather(1, ranked[:, :count])), masked[:, count:].contiguous()


class Unmasking(Method):
    def commit_likeliest(
        self, tokens: Tensor, masked: Tensor, logits: Tensor, count: int, noise: Tensor, shaping: Shaping
    ) -> tuple[Tensor, Tensor]:
        """Draw at every `masked` position [batch, left] and keep the `count` likeliest draws of each row.

        Returns the new tokens and the positions that stay masked.
        """
        drawn = self.picker.pick(logits, noise, shaping)
        return commit_best(tokens, masked, drawn, self.confidence(logits, drawn), count)

    @picking
    def confidence(self, logits: Tensor, drawn: Tensor) -> Tensor:
        """The log-probability of each drawn token."""
        return logits.log_softmax(-1, dtype=torch.float32).gather(-1, drawn[..., None]).squeeze(-1)
