"""Prompts as tensors, and classifier-free guidance: the null prompt, its use in training, and the mix."""

from typing import NamedTuple

import torch
from torch import Tensor

from harness.data.text import Layout


class Prompt(NamedTuple):
    tokens: Tensor  # [batch, length], padded on the right; length is 0 for unconditional generation
    mask: Tensor | None = None  # [batch, length], false at padding; None where the layout never pads
    filled: int | None = None  # known on the host: at most this many positions are not padding

    def rows(self, rows: slice) -> "Prompt":
        return Prompt(self.tokens[rows], None if self.mask is None else self.mask[rows])

    @property
    def lengths(self) -> Tensor:
        """[batch], without padding."""
        batch, length = self.tokens.shape
        return self.tokens.new_full((batch,), length) if self.mask is None else self.mask.sum(1)


def make_prompt(tokens: Tensor, lengths: Tensor, layout: Layout, filled: int | None = None) -> Prompt:
    if layout.pad_id is None or not layout.prompt_length:
        return Prompt(tokens)
    return Prompt(tokens, torch.arange(tokens.shape[1], device=tokens.device) < lengths[:, None], filled)


def bucket_width(longest: int, layout: Layout) -> int:
    """The width that a batch of prompts is trimmed to. There are few, since each is a shape to warm up."""
    step = 8 * -(-layout.prompt_length // 128) or 1
    return min(-(-longest // step) * step, layout.prompt_length)


def bucket_filled(filled: int, positions: int) -> int:
    """A count of prompt tokens, rounded up for the same reason."""
    step = -(-positions // 32)
    return min(-(-filled // step) * step, positions)


def null_prompt(like: Prompt, layout: Layout) -> Prompt:
    """The prompt that says nothing: EOS and then padding, or zeros in a layout that has neither."""
    first = (torch.arange(like.tokens.shape[1], device=like.tokens.device) == 0).expand_as(like.tokens)
    return Prompt(torch.where(first, layout.eos_id or 0, layout.pad_id or 0), None if like.mask is None else first)


def drop_prompts(prompt: Prompt, rate: float, layout: Layout) -> Prompt:
    """Swap a random share of the rows for the null prompt, which teaches a model to be guided."""
    null = null_prompt(prompt, layout)
    dropped = torch.rand(len(prompt.tokens), 1, device=prompt.tokens.device) < rate
    mask = None if prompt.mask is None or null.mask is None else torch.where(dropped, null.mask, prompt.mask)
    return Prompt(torch.where(dropped, null.tokens, prompt.tokens), mask)


class Guidance(NamedTuple):
    """With a scale, every network call runs the prompted rows and then as many rows with the null prompt."""

    scale: float

    def prompts(self, prompt: Prompt, layout: Layout) -> Prompt:
        if not self.scale:
            return prompt
        null = null_prompt(prompt, layout)
        mask = None if prompt.mask is None or null.mask is None else torch.cat([prompt.mask, null.mask])
        filled = None if prompt.filled is None else prompt.filled + len(null.tokens)
        return Prompt(torch.cat([prompt.tokens, null.tokens]), mask, filled)

    def rows(self, x: Tensor) -> Tensor:
        return torch.cat([x, x]) if self.scale else x

    def mix(self, x: Tensor, share: float = 1.0) -> Tensor:
        """Push the prompted rows away from the null rows, by `share` of the scale.

        An affine head commutes with this, so methods mix hidden states and run the head on half the rows.
        """
        if not self.scale:
            return x
        prompted, null = x.chunk(2)
        return torch.lerp(prompted, null, -self.scale * share)
