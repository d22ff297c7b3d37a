"""One level of the multiscale residual quantizer: a codebook, and the way to and from the text's length."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from harness.kernels.categorical import COLDEST
from harness.nn.marks import compiled
from harness.train import parallel
from ncm.config import TokenizerConfig
from ncm.resampling import FixedResampler, LearnedResampler, NeighbourConv

_DEAD_SHARE = 0.05  # a code used this much less than average is moved onto the data


class Level(nn.Module):
    counts: Tensor  # moving average of each code's uses in a batch

    def __init__(self, config: TokenizerConfig, index: int) -> None:
        super().__init__()
        size, width = config.codebook_sizes[index], config.latent_width
        self.length, self.blend, self.decay = config.lengths[index], config.blend, config.ema_decay
        self.codebook = nn.Parameter(torch.randn(size, width) * 0.1, requires_grad=False)
        self.register_buffer("counts", torch.ones(size))
        self.fixed = FixedResampler(self.length, config.levels[-1])
        self.learned = LearnedResampler(config) if index == 0 and config.level0_sampler != "pooled" else None
        self.conv = NeighbourConv(width)

    def quantize(self, residual: Tensor) -> tuple[Tensor, Tensor]:
        """The nearest codes [batch, level length], and what they add to the latent. In training the codebook moves."""
        vectors = (self.learned or self.fixed).down(residual).to(self.codebook.dtype)
        # Distances between near neighbours are small differences of large terms, which autocast would blur.
        with torch.no_grad(), torch.autocast("cuda" if vectors.is_cuda else "cpu", enabled=False):
            codes = F.linear(vectors, self.codebook, -0.5 * self.codebook.square().sum(1)).max(-1).indices
            entries = self.entries(codes)
            if self.training:
                self._follow(parallel.all_rows(vectors).flatten(0, 1), parallel.all_rows(codes).flatten())
        if self.training and self.learned is not None:
            entries = vectors + (entries - vectors).detach()
        return codes, self.spread(entries)

    def entries(self, codes: Tensor) -> Tensor:
        return F.embedding(codes, self.codebook)

    @compiled
    def expected_entries(self, logits: Tensor, temperature: float) -> Tensor:
        return (logits / max(temperature, COLDEST)).softmax(-1) @ self.codebook

    def spread(self, entries: Tensor) -> Tensor:
        """What `entries` [batch, level length, width] add to the float32 latent [batch, length, width]."""
        return self._blend((self.learned or self.fixed).up(entries))

    def added(self, latent: Tensor, entries: Tensor) -> Tensor:
        return self._add(latent, (self.learned or self.fixed).up(entries))

    @compiled
    def _add(self, latent: Tensor, full: Tensor) -> Tensor:
        return latent + self._blend(full)

    def _blend(self, full: Tensor) -> Tensor:
        return torch.lerp(full.float(), self.conv(full).float(), self.blend)

    def _follow(self, vectors: Tensor, codes: Tensor) -> None:
        """Each entry is the moving average of the vectors that chose it."""
        size = len(self.counts)
        uses = torch.zeros_like(self.counts).index_add(0, codes, torch.ones_like(vectors[:, 0]))
        sums = torch.zeros_like(self.codebook).index_add(0, codes, vectors)
        counts = torch.lerp(uses, self.counts, self.decay)
        moved = torch.lerp(sums, self.codebook * self.counts[:, None], self.decay) / counts[:, None].clamp(min=1e-12)
        average = len(codes) / size
        # Reviving only a few at a time keeps them from landing on the same vectors.
        revived = (counts < _DEAD_SHARE * average) & (torch.rand_like(counts) < average / 8)
        donors = vectors[torch.randint(len(codes), (size,), device=codes.device)]
        self.codebook.copy_(torch.where(revived[:, None], donors, moved))
        parallel.agree_on(self.codebook)
        self.counts.copy_(torch.where(revived, average / 2, counts))
