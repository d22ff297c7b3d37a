"""Masked diffusion (MDLM): start from masks and reveal tokens, at random or most confident first."""

import torch
import torch.nn.functional as F
from pydantic import NonNegativeInt
from torch import Tensor

from baselines.backbone import Backbone, BackboneConfig
from baselines.parts.diffusion import SLOPE, Diffusion, training_times
from baselines.parts.unmasking import Unmasking, UnmaskingSettings, reveal_counts
from harness.data.text import Layout
from harness.method import UNDECIDED, Batch
from harness.nn.cache import Cache
from harness.nn.marks import graphed
from harness.nn.prompt import Guidance, Prompt
from harness.train import parallel

_REVEAL_BUCKET = 16  # steps reveal varying numbers of positions; rounding up keeps the shapes few


class MDLMConfig(BackboneConfig):
    mask_id: NonNegativeInt | None = None  # where the mask is a token of the vocabulary


class MDLM(Diffusion, Unmasking):
    config_type = MDLMConfig
    settings_type = UnmaskingSettings

    def __init__(self, config: MDLMConfig, layout: Layout) -> None:
        super().__init__(config, layout)
        self.mask_id = layout.vocab_size if config.mask_id is None else config.mask_id
        self.backbone = Backbone(config, layout, extra_inputs=int(config.mask_id is None))

    def loss(self, prompt: Prompt, targets: Tensor) -> Tensor:
        """Padding is predicted too: that is how the model chooses a length."""
        times = training_times(targets)
        masked = parallel.uniform(*targets.shape, device=targets.device) < SLOPE * times
        hidden = self.backbone.hidden(targets.masked_fill(masked, self.mask_id), self.backbone.cache(prompt))
        losses = F.cross_entropy(self._logits(hidden).flatten(0, 1).float(), targets.flatten(), reduction="none")
        return (losses.view_as(targets) * masked / times).mean()

    def sample(self, batch: Batch, settings: UnmaskingSettings) -> Tensor:
        cache = self.start(batch.prompt, Guidance(settings.guidance))
        tokens = batch.prompt.tokens.new_full((len(batch), self.layout.length), self.mask_id)
        sampler = self._ancestral if settings.order == "ancestral" else self._by_confidence
        return sampler(tokens, cache, batch, settings)

    def _ancestral(self, tokens: Tensor, cache: Cache | None, batch: Batch, settings: UnmaskingSettings) -> Tensor:
        """A mask survives from time t to s with chance s/t, so its reveal step is uniform and can be drawn first.

        The head then runs only where a step reveals, and a step that reveals nothing in the batch makes no call.
        """
        timing, noise = batch.uniform(self.layout.length, 2).unbind(-1)
        reveal_steps, order = (timing.flatten() * settings.steps).long().sort(stable=True)
        for indices in order.split(reveal_steps.unique_consecutive(return_counts=True)[1].tolist()):
            repeats = indices[-1:].expand(-len(indices) % _REVEAL_BUCKET)
            tokens = self._reveal(tokens, cache, torch.cat([indices, repeats]), noise, settings)
            self._trace(batch, tokens)
        return tokens

    def _by_confidence(self, tokens: Tensor, cache: Cache | None, batch: Batch, settings: UnmaskingSettings) -> Tensor:
        length = self.layout.length
        masked = torch.arange(length, device=tokens.device).repeat(len(batch), 1)
        for count in reveal_counts(length, settings.steps):
            tokens, masked = self._commit(tokens, cache, masked, count, batch.uniform(masked.shape[1]), settings)
            self._trace(batch, tokens)
        return tokens

    @graphed
    def _reveal(
        self, tokens: Tensor, cache: Cache | None, indices: Tensor, noise: Tensor, settings: UnmaskingSettings
    ) -> Tensor:
        """Draw the tokens at `indices`, which index the flattened batch. A repeated index repeats its draw."""
        logits = self._logits(self._hidden(tokens, cache, settings).flatten(0, 1)[indices])
        drawn = self.picker.pick(logits, noise.flatten()[indices], settings.shaping)
        return tokens.flatten().index_copy(0, indices, drawn).view_as(tokens)

    @graphed
    def _commit(
        self,
        tokens: Tensor,
        cache: Cache | None,
        masked: Tensor,
        count: int,
        noise: Tensor,
        settings: UnmaskingSettings,
    ) -> tuple[Tensor, Tensor]:
        logits = self._logits(self._hidden(tokens, cache, settings).take_along_dim(masked[..., None], dim=1))
        return self.commit_likeliest(tokens, masked, logits, count, noise, settings.shaping)

    def _hidden(self, tokens: Tensor, cache: Cache | None, settings: UnmaskingSettings) -> Tensor:
        guidance = Guidance(settings.guidance)
        return guidance.mix(self.backbone.hidden(guidance.rows(tokens), cache))

    def _logits(self, hidden: Tensor) -> Tensor:
        logits = self.backbone.logits(hidden)
        if self.mask_id < self.layout.vocab_size:
            logits[..., self.mask_id].fill_(torch.finfo(logits.dtype).min)
        return logits

    def _trace(self, batch: Batch, tokens: Tensor) -> None:
        if batch.trace:
            batch.trace(tokens.masked_fill(tokens == self.mask_id, UNDECIDED))
