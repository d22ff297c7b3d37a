"""The loop over blocks and steps, for any network that fills in masks."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from baselines.masked.rules import Rules
from baselines.masked.schedules import dream_counts, remasking_steps
from baselines.masked.settings import MaskedSettings
from baselines.parts.unmasking import reveal_counts
from harness.data.text import Layout
from harness.errors import InputError
from harness.method import Batch, Settings
from harness.nn.prompt import Guidance, Prompt

_REVEAL_BUCKET = 16  # steps reveal varying numbers of positions; rounding up keeps the shapes few

Rule = Callable[..., tuple[Tensor, Any]]  # a method of `Rules`, unbound, since it is part of what selects a graph


class Span(NamedTuple):
    """What one call predicts and reads. Positions are a tensor, so that one graph serves every block."""

    positions: Tensor | None = None  # [count], consecutive, in the output; None for all of it
    reads: int = 0  # tokens from the block's start on, with the rest from the cache; 0 to read everything

    def of(self, x: Tensor) -> Tensor:
        return x if self.positions is None else x.index_select(1, self.positions)

    def written(self, tokens: Tensor, own: Tensor) -> Tensor:
        return own if self.positions is None else tokens.index_copy(1, self.positions, own)


class MaskedSampler(Rules):
    settings_type = MaskedSettings
    shifted = False  # whether a position is predicted by the one before it

    @abstractmethod
    def prepare(self, prompt: Prompt, guidance: Guidance, keeps_keys: bool) -> Any:
        """The context that `hidden` works on. With `keeps_keys`, every call stores its keys and values in it."""

    @abstractmethod
    def hidden(self, context: Any, tokens: Tensor, span: Span, guidance: Guidance) -> Tensor:
        """One network call on `tokens` [batch, length]: the guided hidden states [batch, count, width] of `span`."""

    @classmethod
    def misfit(cls, settings: MaskedSettings, layout: Layout) -> str | None:
        blocks, rest = divmod(layout.length, settings.block or layout.length)
        if rest:
            return f"block {settings.block} does not divide the length, {layout.length}; give a block that does"
        if not settings.adaptive and (settings.steps or blocks) < blocks:
            return f"{blocks} blocks need a step each, and steps is {settings.steps}; raise steps or block"
        return None

    def sample(self, batch: Batch, settings: MaskedSettings) -> Tensor:
        if misfit := self.misfit(settings, self.layout):
            raise InputError(misfit)
        return _Sampling(self, batch, settings).run()

    def denoiser(self, batch: Batch, settings: Settings) -> Callable[[Tensor], Tensor]:
        guidance = Guidance(settings.guidance)
        context = self.prepare(batch.prompt, guidance, False)
        # The head stays outside the graph, which would otherwise keep and copy all the logits.
        return lambda tokens: self.logits(self.hidden(context, tokens, Span(), guidance))

    def step(
        self, rule: Rule, context: Any, tokens: Tensor, span: Span, settings: MaskedSettings, *arguments: Any
    ) -> tuple[Tensor, Any]:
        hidden = self.hidden(context, tokens, span, Guidance(settings.guidance))
        own, carried = getattr(self, rule.__name__)(hidden, span.of(tokens), settings, *arguments)
        return span.written(tokens, own), carried


class _Sampling:
    """One batch on its way from masks to tokens. All rows are in the same block, and every call runs them all."""

    def __init__(self, model: MaskedSampler, batch: Batch, settings: MaskedSettings) -> None:
        self.model, self.batch, self.settings = model, batch, settings
        self.context = model.prepare(batch.prompt, Guidance(settings.guidance), settings.cache is not None)
        self.tokens = model.masks(batch)
        self.device, self.length = self.tokens.device, model.layout.length
        self.span, self.later_reads = Span(), 0

    def run(self) -> Tensor:
        settings, size = self.settings, self.settings.block or self.length
        blocks = self.length // size
        total = max(settings.steps or self.length, blocks)
        for start, steps in zip(range(0, self.length, size), reveal_counts(total, blocks), strict=True):
            if blocks > 1 or settings.cache:
                self.span = Span(torch.arange(start, start + size, device=self.device))
            self.later_reads = {"prefix": self.length - start, "dual": size, None: 0}[settings.cache]
            self._fill(size, steps)
        return self.tokens

    def _fill(self, masks: int, steps: int) -> None:
        settings, done = self.settings, 0
        if settings.cache and self.model.shifted and masks > 1 and (steps > 1 or settings.adaptive):
            self._open_block()
            masks, done = masks - 1, 1
        if settings.adaptive:
            self._until_full(masks, steps)
        elif settings.remask is not None:
            self._with_remasking(masks, steps - done, settings.remask)
        elif settings.order == "ancestral":
            self._ancestral(masks, steps - done)
        elif self.model.follows_dream:
            self._by_counts(masks, dream_counts(masks, steps, done))
        else:
            self._by_counts(masks, reveal_counts(masks, steps - done))

    def _step(self, rule: Rule, *arguments: Any) -> Any:
        """A block's first call reads everything, which refreshes the cache for its later calls."""
        self.tokens, carried = self.model.step(rule, self.context, self.tokens, self.span, self.settings, *arguments)
        self.span = Span(self.span.positions, self.later_reads)
        self.model.trace(self.batch, self.tokens)
        return carried

    def _open_block(self) -> None:
        """A shifted network predicts a block's first token from before the block, which later calls do not read."""
        positions = self.span.positions
        assert positions is not None
        self.span = Span(positions[:1])
        self._step(Rules.reveal_at, torch.arange(len(self.batch), device=self.device), self.batch.uniform(1))
        self.span = Span(positions[1:], self.later_reads)

    def _ancestral(self, masks: int, steps: int) -> None:
        """A mask survives from time t to s with chance s/t, so its reveal step is uniform and can be drawn first.

        The head then runs only where a step reveals, and a step that reveals nothing in the batch makes no call.
        """
        timing, noise = self.batch.uniform(masks, 2).unbind(-1)
        reveal_steps, order = (timing.flatten() * steps).long().sort(stable=True)
        for indices in order.split(reveal_steps.unique_consecutive(return_counts=True)[1].tolist()):
            repeats = indices[-1:].expand(-len(indices) % _REVEAL_BUCKET)
            self._step(Rules.reveal_at, torch.cat([indices, repeats]), noise)

    def _by_counts(self, masks: int, counts: list[int]) -> None:
        masked = torch.arange(masks, device=self.device).repeat(len(self.batch), 1)
        for count in counts:
            masked = self._step(Rules.commit_count, masked, count, self.batch.uniform(masked.shape[1]))

    def _until_full(self, masks: int, steps: int) -> None:
        """The host waits for each call's answer. Reading it late would add a call to every block."""
        settings = self.settings
        # Fast-dLLM on Dream without a cache never gets ahead of the even pace that `steps` sets.
        paced = self.model.follows_dream and settings.threshold is not None and settings.steps and not settings.cache
        calls = torch.arange(1, masks + 1, device=self.device)
        for may_stay in (masks - calls * masks // steps).split(1) if paced else [None] * masks:
            if not self._step(Rules.commit_certain, self.batch.uniform(masks), may_stay).item():
                break

    def _with_remasking(self, masks: int, steps: int, eta: float) -> None:
        planned = remasking_steps(steps, eta, self.settings.remask_schedule)
        trust = torch.zeros(len(self.batch), masks, device=self.device)
        for chances in torch.tensor(planned, dtype=torch.float64, device=self.device):
            trust = self._step(Rules.reveal_and_remask, chances, trust, self.batch.uniform(masks, 2))
