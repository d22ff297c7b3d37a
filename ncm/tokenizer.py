"""NCM's tokenizer: tokens to levels of codes, coarse to fine, and their summed latent back to tokens."""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from harness.nn.marks import constant, fused, network
from harness.nn.transformer import Transformer, aligned
from harness.train import parallel
from ncm.config import TokenizerConfig
from ncm.quantizer import Level
from ncm.resampling import group_norm

_COMMITMENT = 0.25
_SUMMARY_BATCH = 32


class Tokenizer(nn.Module):
    def __init__(self, config: TokenizerConfig, vocab_size: int) -> None:
        super().__init__()
        self.config = config
        length, width = config.levels[-1], config.latent_width
        self.embedding = nn.Embedding(vocab_size, width)
        self.encoder_positions = nn.Parameter(torch.randn(length, width) * 0.1) if config.encoder_positions else None
        self.levels = cast(Sequence[Level], nn.ModuleList(Level(config, index) for index in range(len(config.lengths))))
        self.decoder_positions = nn.Parameter(torch.randn(length, width) * 0.1) if config.decoder_positions else None
        self.decoder = Transformer(config.decoder)
        self.output = nn.Linear(width, vocab_size, bias=False)

    def embed(self, tokens: Tensor) -> Tensor:
        """The latent [batch, length, width] that the levels of `tokens` approach."""
        x = self.embedding(tokens)
        if self.encoder_positions is not None:
            x = x + self.encoder_positions
        return group_norm(x, self.config.encoder_norm_groups) if self.config.encoder_norm_groups else x

    def encode(self, tokens: Tensor) -> list[Tensor]:
        """Each level's codes [batch, level length]."""
        return [codes for codes, _ in self._quantize(self.embed(tokens))]

    def latents(self, codes: Sequence[Tensor]) -> list[Tensor]:
        """The latent [batch, length, width] after each of the levels given."""
        return list(accumulate(each.spread(each.entries(own)) for each, own in zip(self.levels, codes, strict=False)))

    @network("decoder", in_parts=True)
    def logits(self, latent: Tensor) -> Tensor:
        if self.decoder_positions is not None:
            latent = latent + self.decoder_positions
        return self._head(self.decoder(latent.to(self.output.weight.dtype)))

    @fused
    def _head(self, hidden: Tensor) -> Tensor:
        return F.linear(hidden, *self._head_weights())[..., : self.output.out_features]

    @constant
    def _head_weights(self) -> tuple[Tensor, Tensor | None]:
        return aligned(self.output.weight, None)

    def loss(self, tokens: Tensor) -> Tensor:
        embedded = self.embed(tokens)
        latents = torch.stack([latent for _, latent in self._quantize(embedded.detach())])
        commitment = (embedded - latents.detach()).square().mean()
        fit = (embedded.detach() - latents).square().mean()
        # Nested dropout: some rows are decoded from their coarse levels alone.
        rows, last = torch.arange(len(tokens), device=tokens.device), len(latents) - 1
        cut = parallel.uniform(len(tokens), device=tokens.device) < self.config.nested_dropout
        latent = latents.detach()[torch.where(cut, parallel.integers(rows, 0, last), last), rows]
        logits = self.logits(embedded + (latent - embedded.detach()))
        return F.cross_entropy(logits.flatten(0, 1).float(), tokens.flatten()) + _COMMITMENT * commitment + fit

    def reconstruct(self, tokens: Tensor) -> tuple[Tensor, list[Tensor]]:
        """`tokens` after encoding and decoding, and for each codebook a flag on every entry that they use."""
        codes = self.encode(tokens)
        used = [
            own.flatten().bincount(minlength=len(level.counts)) > 0
            for level, own in zip(self.levels, codes, strict=True)
        ]
        return self.logits(self.latents(codes)[-1]).argmax(-1), used

    def summary(self, tokens: Tensor) -> dict[str, float]:
        """The percentages of `tokens` recovered exactly, and of codebook entries that they use."""
        decoded, flags = zip(*map(self.reconstruct, tokens.split(_SUMMARY_BATCH)), strict=True)
        recovered, used = int((torch.cat(decoded) == tokens).sum()), torch.stack(list(map(torch.cat, flags))).any(0)
        return {"exact_recovery": 100 * recovered / tokens.numel(), "codebook_use": 100 * float(used.float().mean())}

    def _quantize(self, embedded: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """Each level's codes, with the latent so far."""
        latent = torch.zeros_like(embedded)
        for level in self.levels:
            codes, added = level.quantize(embedded - latent.detach())
            latent = latent + added
            yield codes, latent
