"""FMLM+-style flow maps: jump from Gaussian noise to one-hot tokens, freeze the confident ones, and go again.

The network sees a state only through the embedding table, and every jump is linear. So states are kept embedded,
which gives the same distribution with no noise that spans the vocabulary.
"""

from typing import ClassVar, Literal, Self

import torch
from pydantic import Field, NonNegativeFloat, PositiveInt
from torch import Tensor

from baselines.backbone import Backbone, BackboneConfig
from baselines.parts.diffusion import Diffusion
from baselines.parts.gaussian import SignalRatio
from baselines.parts.unmasking import Unmasking
from harness.data.text import Layout
from harness.method import RATES, UNDECIDED, Batch, SearchSpace, Settings
from harness.nn.cache import Cache
from harness.nn.marks import compiled, graphed
from harness.nn.prompt import Guidance, Prompt
from harness.nn.transformer import table
from harness.train import parallel

_TIME_SCALE = 10.0  # spreads progress over the range of the time features


class FMLMConfig(BackboneConfig):
    condition_width: PositiveInt = 128
    time_spacing: Literal["uniform", "one_hot"] = "uniform"  # the paper's is one_hot
    whole_jumps: float = Field(0.25, ge=0, le=1)  # the fraction of self-distilling rows that jump from 0 to 1


class FMLMSettings(Settings):
    temperature: NonNegativeFloat = 0.0  # of the pick at the end of a round
    steps: int = Field(4, ge=1, le=100_000)  # rounds
    jumps: int = Field(1, ge=1, le=1024)  # in each round
    threshold: float = Field(0.999, gt=0, le=1)  # a token at least this likely is frozen, whatever the round's quota
    noise_scale: NonNegativeFloat = 1.0  # of the noise that a round starts from

    @property
    def deterministic(self) -> bool:
        return self.shaping.greedy and not self.noise_scale


def jump(state: Tensor, denoised: Tensor, start: Tensor, end: Tensor) -> Tensor:
    return ((1 - end) * state + (end - start) * denoised) / (1 - start)


def first_half_weight(start: Tensor, middle: Tensor, end: Tensor) -> Tensor:
    """Two jumps equal one whose denoised value takes this share from the first."""
    return (1 - end) * (middle - start) / ((1 - middle) * (end - start)).clamp(min=1e-12)


class FMLM(Diffusion, Unmasking):
    config_type = FMLMConfig
    settings_type = FMLMSettings
    earlier_config: ClassVar = {"time_spacing": "one_hot", "whole_jumps": 1 / 32}
    search_space: ClassVar[SearchSpace] = {
        "train.learning_rate": RATES,
        "config.whole_jumps": {"between": (0.03, 0.75)},
    }
    sampling_noise_map: Tensor

    def __init__(self, config: FMLMConfig, layout: Layout) -> None:
        super().__init__(config, layout)
        self.backbone = Backbone(config, layout, times=2)
        self.noisy_vector = table(1, config.width)  # with the row's two times, this gives each token its own
        self.signal_ratio = SignalRatio(layout.vocab_size)

    def train(self, mode: bool = True) -> Self:
        """The weights change only in training, so sampling need not work the noise map out again."""
        if not mode:
            self.register_buffer("sampling_noise_map", self.noise_map().detach().clone(), persistent=False)
        return super().train(mode)

    def time_at(self, progress: Tensor) -> Tensor:
        """With `one_hot`, equal steps of `progress`, from 0 to 1, make a largest coordinate right equally more often.

        Over a large vocabulary that leaps past the faint states, from which every round starts.
        """
        if self.config.time_spacing == "uniform":
            return progress
        ratio = self.signal_ratio(progress)
        return torch.where(progress < 1, ratio / (1 + ratio), 1.0)

    def noise_map(self) -> Tensor:
        """Unit noise times this [size, width] is distributed as embedded noise over the whole vocabulary."""
        embeddings = self.backbone.embedding.weight.float()
        if len(embeddings) <= 2 * embeddings.shape[1]:
            return embeddings
        with torch.autocast("cpu", enabled=False), torch.autocast("cuda", enabled=False):
            return torch.linalg.cholesky_ex(embeddings.T @ embeddings, upper=True).L

    def loss(self, prompt: Prompt, targets: Tensor) -> Tensor:
        """Half the rows learn to denoise the data. The rest learn that a jump is its two halves."""
        rows, device = len(targets), targets.device
        half = rows // 2
        spans = parallel.uniform(rows, 2, device=device)
        pinned = parallel.uniform(half, 1, device=device) < self.config.whole_jumps
        jumping = torch.where(pinned, torch.arange(2, device=device), spans[:half])
        spans = torch.cat([jumping.sort().values, spans[half:, :1].expand(-1, 2)])
        clean = parallel.uniform(*targets.shape, device=device) < parallel.uniform(rows, 1, device=device)
        noise_map = self.noise_map()
        noise = parallel.normal(*targets.shape, len(noise_map), device=device) @ noise_map
        state = torch.lerp(noise.float(), self.backbone.embedding(targets), self.time_at(spans[:, :1, None]))
        known, cache = targets.masked_fill(~clean, UNDECIDED), self.backbone.cache(prompt)
        with torch.no_grad():
            wanted = self._by_halves(state[:half], known[:half], spans[:half], cache and cache.fork(slice(half)))
        predicted = self._logits(state, known, spans, cache).log_softmax(-1, dtype=torch.float32)
        distilling, denoising = predicted.split([half, rows - half])
        scores = torch.cat([(wanted * distilling).sum(-1), denoising.gather(-1, targets[half:, :, None])[..., 0]])
        return parallel.scored_mean(-scores, ~clean)

    def _by_halves(self, state: Tensor, known: Tensor, spans: Tensor, cache: Cache | None) -> Tensor:
        points = torch.stack([spans[:, 0], spans.mean(1), spans[:, 1]], dim=1)
        start, middle, end = self.time_at(points)[..., None, None].unbind(1)
        first = self._logits(state, known, points[:, :2], cache).softmax(-1)
        state = jump(state, first @ self.backbone.embedding.weight.to(first.dtype), start, middle)
        second = self._logits(state, known, points[:, 1:], cache).softmax(-1)
        return torch.lerp(second, first, first_half_weight(start, middle, end).clamp(0, 1).to(first.dtype))

    def sample(self, batch: Batch, settings: FMLMSettings) -> Tensor:
        length, noise_map = self.layout.length, self.sampling_noise_map
        cache = self.start(batch.prompt, Guidance(settings.guidance))
        known = batch.prompt.tokens.new_full((len(batch), length), UNDECIDED)
        for left in torch.arange(min(settings.steps, length), 0, -1, device=known.device):
            noise = settings.noise_scale * batch.normal(length, len(noise_map)) @ noise_map
            known = self._round(known, cache, noise, batch.uniform(length), left, settings)
            if batch.trace:
                batch.trace(known)
        return known

    @graphed
    def _round(
        self, known: Tensor, cache: Cache | None, state: Tensor, chances: Tensor, left: Tensor, settings: FMLMSettings
    ) -> Tensor:
        """Flow from noise to tokens, and freeze the sure ones: at least enough to finish in the rounds `left`."""
        points = torch.arange(settings.jumps + 1, device=known.device) / settings.jumps
        times = self.time_at(points)
        for index in range(settings.jumps):
            logits = self._logits(state, known, points[None, index : index + 2], cache, settings.guidance)
            if index + 1 < settings.jumps:
                state = jump(state, self._expected_embedding(logits), times[index], times[index + 1])
        drawn, undecided = self.picker.pick(logits, chances, settings.shaping), known == UNDECIDED
        confidence = self.confidence(logits, drawn).exp().masked_fill(~undecided, -1)
        ranks = confidence.argsort(dim=1, descending=True, stable=True).argsort(dim=1)
        within_quota = ranks * left < undecided.sum(1, keepdim=True)
        return torch.where(undecided & (within_quota | (confidence >= settings.threshold)), drawn, known)

    def _logits(self, state: Tensor, known: Tensor, spans: Tensor, cache: Cache | None, scale: float = 0.0) -> Tensor:
        """For a jump over `spans` [batch or 1, 2] of progress, from `state` wherever `known` holds no token."""
        guidance = Guidance(scale)
        inputs = guidance.rows(self._inputs(state, known, self.time_at(spans[:, :1, None])))
        return self.backbone.logits(guidance.mix(self.backbone.hidden(inputs, cache, _TIME_SCALE * spans)))

    @compiled
    def _inputs(self, state: Tensor, known: Tensor, time: Tensor) -> Tensor:
        """A state is scaled to the size of a token's embedding."""
        tokens = self.backbone.embedding(known.clamp(min=0))
        noisy = state * (self.layout.vocab_size * (1 - time) ** 2 + time**2).rsqrt() + self.noisy_vector.weight
        return torch.where((known == UNDECIDED)[..., None], noisy.to(tokens.dtype), tokens)

    @compiled
    def _expected_embedding(self, logits: Tensor) -> Tensor:
        return logits.softmax(-1) @ self.backbone.embedding.weight
