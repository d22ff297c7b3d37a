"""Masked language models that read prompt and output as one text, as LLaDA, Dream and BERT do."""

from abc import abstractmethod
from typing import Any, ClassVar, Literal, NamedTuple

import torch
from pydantic import Field, NonNegativeInt
from torch import Tensor

from baselines.backbone import Backbone, BackboneConfig
from baselines.masked.sampler import MaskedSampler, Span
from baselines.masked.settings import MaskedSettings, Order
from harness.data.text import Layout
from harness.errors import InputError
from harness.method import Stage
from harness.nn.cache import Cache
from harness.nn.marks import graphed
from harness.nn.prompt import Guidance, Prompt
from harness.schema import Schema


class Conventions(Schema):
    mask_id: NonNegativeInt | None = None  # by default, the last token of the vocabulary
    shifted: bool = False  # a position is predicted by the one before it, as in Dream
    schedule: Literal["llada", "dream"] = "llada"  # whose way of sharing out steps and scoring masks
    other_eos_ids: tuple[NonNegativeInt, ...] = ()  # tokens that end an output as the layout's EOS does


class WholeTextSettings(MaskedSettings):
    steps: int | None = Field(None, ge=1, le=100_000)
    order: Order = "confidence"


class _Text(NamedTuple):
    """All that stays the same over a batch's calls. With guidance, it has the unprompted rows too."""

    prompt: Tensor  # [rows, width], padded on the left
    positions: Tensor  # [rows, width + length]
    visible: Tensor | None  # likewise; None where nothing is padding
    cache: Cache | None


class WholeText(MaskedSampler):
    """The prompt sees the output, so every call reads it again, unless the settings ask for a cache."""

    settings_type = WholeTextSettings
    graphable: ClassVar[bool] = True  # whether `read` keeps the rules of a graphed region

    def __init__(self, config: Any, layout: Layout) -> None:
        super().__init__(config, layout)
        self.mask_id = layout.vocab_size - 1 if config.mask_id is None else config.mask_id
        if self.mask_id >= layout.vocab_size:
            raise InputError(f"mask_id is {self.mask_id}, but the vocabulary has only {layout.vocab_size} tokens")
        self.shifted, self.follows_dream = config.shifted, config.schedule == "dream"

    @abstractmethod
    def read(
        self, tokens: Tensor, positions: Tensor, visible: Tensor | None, cache: Cache | None, offset: Tensor | int
    ) -> Tensor:
        """Hidden states [rows, count, width] for `tokens` at `positions`, both [rows, count].

        `visible` [rows, whole text] is false at padding. With a `cache`, the tokens start `offset` slots into it.
        """

    def empty_cache(self, rows: int, slots: int) -> Cache | None:
        """A network that can keep keys and values overrides this."""
        return None

    @classmethod
    def misfit(cls, settings: MaskedSettings, layout: Layout) -> str | None:
        if settings.cache and cls.empty_cache is WholeText.empty_cache:
            return "this network runs through transformers, which keeps no keys and values for it; leave out `cache`"
        return super().misfit(settings, layout)

    def stages(self) -> list[Stage]:
        raise InputError("a pretrained masked LM is not trained here; give it `weights`, or train the method mdlm")

    def with_one_eos(self, tokens: Tensor) -> Tensor:
        for other in self.config.other_eos_ids:
            tokens = tokens.masked_fill(tokens == other, self.layout.eos_id or 0)
        return tokens

    @graphed
    def prepare(self, prompt: Prompt, guidance: Guidance, keeps_keys: bool) -> _Text:
        """The unprompted rows have masks for the prompt's tokens, as in LLaDA."""
        width, length = prompt.tokens.shape[1], self.layout.length
        positions = torch.arange(-width, length, device=prompt.tokens.device) + prompt.lengths[:, None]
        tokens = prompt.tokens.gather(1, positions[:, :width] % max(width, 1))
        if guidance.scale:
            tokens = torch.cat([tokens, torch.full_like(tokens, self.mask_id)])
        positions = guidance.rows(positions)
        cache = self.empty_cache(len(tokens), width + length) if keeps_keys else None
        visible = None if prompt.mask is None and not keeps_keys else positions >= 0
        return _Text(tokens, positions.clamp(min=0), visible, cache)

    def hidden(self, context: _Text, tokens: Tensor, span: Span, guidance: Guidance) -> Tensor:
        """The call is a graph apart from the step's rule, so that their numbers of shapes do not multiply."""
        return (self._graphed_hidden if self.graphable else self._hidden)(context, tokens, span, guidance)

    @graphed
    def _graphed_hidden(self, context: _Text, tokens: Tensor, span: Span, guidance: Guidance) -> Tensor:
        return self._hidden(context, tokens, span, guidance)

    def _hidden(self, context: _Text, tokens: Tensor, span: Span, guidance: Guidance) -> Tensor:
        prompt, positions, visible, cache = context
        width, tokens = prompt.shape[1], guidance.rows(tokens)
        if span.positions is not None and span.reads:
            first = span.positions[:1] - int(self.shifted)
            read = first + torch.arange(span.reads, device=tokens.device)
            hidden = self.read(tokens[:, read], positions[:, width + read], visible, cache, width + first)
            return guidance.mix(hidden[:, : len(span.positions)])
        hidden = self.read(torch.cat([prompt, tokens], dim=1), positions, visible, cache, 0)
        if self.shifted and not width:  # with nothing before it, the first position keeps its own output
            hidden, width = torch.cat([hidden[:, :1], hidden], dim=1), 1
        return guidance.mix(span.of(hidden.narrow(1, width - self.shifted, self.layout.length)))


class MaskedLMConfig(BackboneConfig, Conventions):
    pass


class MaskedLM(WholeText):
    """On the one transformer."""

    config_type = MaskedLMConfig

    def __init__(self, config: MaskedLMConfig, layout: Layout) -> None:
        super().__init__(config, layout)
        self.backbone = Backbone(config, layout, causal=True)  # its prompt is plain earlier text

    def read(
        self, tokens: Tensor, positions: Tensor, visible: Tensor | None, cache: Cache | None, offset: Tensor | int
    ) -> Tensor:
        mask = None if visible is None else visible[:, None, None]
        return self.backbone.hidden(tokens, cache, positions=positions, mask=mask, offset=offset)

    def head(self, hidden: Tensor) -> Tensor:
        return self.backbone.logits(hidden)

    def empty_cache(self, rows: int, slots: int) -> Cache:
        return self.backbone.transformer.empty_cache(rows, slots)
