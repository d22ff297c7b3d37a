"""What one step commits. Each rule takes the hidden states and the tokens of a block, and reads nothing on the host."""

import math
from abc import abstractmethod

import torch
from torch import Tensor

from baselines.masked.settings import MaskedSettings, Order
from baselines.parts.unmasking import Unmasking, commit_best
from harness.kernels.categorical import COLDEST, Shaping, probabilities
from harness.method import MaskedDenoiser
from harness.nn.marks import graphed, picking


class Rules(MaskedDenoiser, Unmasking):
    """A rule returns the block's new tokens, and whatever its next step needs."""

    follows_dream = False  # in sharing out steps and in scoring; otherwise it follows LLaDA

    @abstractmethod
    def head(self, hidden: Tensor) -> Tensor:
        """Logits [..., vocab_size]. It must be affine, because guidance mixes hidden states."""

    def logits(self, hidden: Tensor) -> Tensor:
        logits = self.head(hidden)
        if self.mask_id < self.layout.vocab_size:
            logits[..., self.mask_id].fill_(torch.finfo(logits.dtype).min)
        return logits

    @graphed
    def reveal_at(
        self, hidden: Tensor, tokens: Tensor, settings: MaskedSettings, indices: Tensor, noise: Tensor
    ) -> tuple[Tensor, None]:
        """Draw the tokens at `indices`, which index the flattened block. A repeated index repeats its draw."""
        logits = self.logits(hidden.flatten(0, 1)[indices])
        drawn = self.picker.pick(logits, noise.flatten()[indices], settings.shaping)
        return tokens.flatten().index_copy(0, indices, drawn).view_as(tokens), None

    @graphed
    def commit_count(
        self, hidden: Tensor, tokens: Tensor, settings: MaskedSettings, masked: Tensor, count: int, noise: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Commit the best `count` of the `masked` positions [batch, left], and give those that remain."""
        logits = self.logits(hidden.take_along_dim(masked[..., None], dim=1))
        drawn = self.picker.pick(logits, noise, settings.shaping)
        return commit_best(tokens, masked, drawn, self._score(logits, drawn, settings, settings.order), count)

    @graphed
    def commit_certain(
        self, hidden: Tensor, tokens: Tensor, settings: MaskedSettings, noise: Tensor, may_stay: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Commit the best mask, and those within the threshold or the entropy bound. Also says if any mask remains.

        `may_stay` [1] is the number of masks that a row keeps in any case.
        """
        logits, masked = self.logits(hidden), tokens == self.mask_id
        drawn = self.picker.pick(logits, noise, settings.shaping)
        scores = self._score(logits, drawn, settings, settings.order)
        ranked = scores.masked_fill(~masked, -torch.inf).argsort(dim=1, descending=True, stable=True)
        ranks = torch.arange(tokens.shape[1], device=tokens.device)
        measure: Order = "entropy" if settings.threshold is None else "confidence"
        if measure != settings.order:
            scores = self._score(logits, drawn, settings, measure)
        measured = scores.gather(1, ranked)
        if settings.threshold is None:
            entropies = -measured.double()
            certain = entropies.cumsum(1) - entropies.cummax(1).values <= (settings.entropy_bound or 0.0)
        else:
            certain = measured >= (math.log(settings.threshold) if settings.threshold else -math.inf)
        if may_stay is not None:
            certain &= ranks < masked.sum(1, keepdim=True) - may_stay
        chosen = masked & torch.zeros_like(masked).scatter(1, ranked, certain | (ranks == 0))
        return torch.where(chosen, drawn, tokens), (masked & ~chosen).any()[None]

    @graphed
    def reveal_and_remask(
        self, hidden: Tensor, tokens: Tensor, settings: MaskedSettings, chances: Tensor, trust: Tensor, noise: Tensor
    ) -> tuple[Tensor, Tensor]:
        """A step of ReMDM. `trust` [batch, block] holds the probability that each token had when it was revealed."""
        logits, masked = self.logits(hidden), tokens == self.mask_id
        (remasks, reveals), (timing, choice) = chances, noise.unbind(-1)
        drawn = self.picker.pick(logits, choice.contiguous(), settings.shaping)
        if settings.remask_schedule == "confidence":
            doubt = (-trust).exp().masked_fill(masked, 0)
            remasks = remasks * doubt / doubt.sum(1, keepdim=True).clamp(min=1e-30)
            trust = torch.where(masked, self._score(logits, drawn, settings, "confidence").exp(), trust)
        kept = tokens.masked_fill(timing < remasks, self.mask_id)
        return torch.where(masked, torch.where(timing < reveals, drawn, tokens), kept), trust

    def _score(self, logits: Tensor, drawn: Tensor, settings: MaskedSettings, order: Order) -> Tensor:
        """Higher is more certain. LLaDA scores the network's own distribution, and Dream the one that it draws from."""
        shaping = Shaping()
        if self.follows_dream:
            temperature, top_k, top_p = settings.shaping
            shaping = Shaping(1.0 if temperature < COLDEST else temperature, top_k if top_p else 1, top_p or 1.0)
        if order == "confidence" and shaping == Shaping():
            return self.confidence(logits, drawn)
        return self._certainty(logits, drawn, shaping, order)

    @picking
    def _certainty(self, logits: Tensor, drawn: Tensor, shaping: Shaping, order: Order) -> Tensor:
        chances = probabilities(logits, shaping)
        if order == "entropy":
            return (chances * chances.clamp(min=1e-30).log()).sum(-1)
        if order == "confidence":
            return chances.gather(-1, drawn[..., None]).squeeze(-1).log()
        best = chances.amax(-1, keepdim=True)  # maxima are much quicker to find than the top two
        is_best = chances == best
        return (best.squeeze(-1) - chances.masked_fill(is_best, 0).amax(-1)) * (is_best.float().sum(-1) == 1)
