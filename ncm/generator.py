"""NCM's generator: it predicts one whole level from the prompt and the sum of the levels before."""

from itertools import accumulate

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from harness.data.text import Layout
from harness.nn.cache import Cache
from harness.nn.marks import GENERATOR, constant, fused, network, small
from harness.nn.prompt import Prompt
from harness.nn.transformer import Transformer, table
from ncm.config import NCMConfig
from ncm.levels import REACH, cache_slots
from ncm.resampling import NeighbourConv


class Heads(nn.Module):
    """From hidden states to logits over a level's codes. Every kind is affine."""

    def __init__(self, config: NCMConfig, levels: range) -> None:
        super().__init__()
        self.kind, sizes = config.head, config.tokenizer.codebook_sizes
        names = {str(level): sizes[level] for level in levels}
        if self.kind == "shared":
            self.shared = nn.Linear(config.width, sizes[0], bias=False)
        else:
            widths = dict.fromkeys(names, config.tokenizer.latent_width) if self.kind == "tied" else names
            self.own = nn.ModuleDict({name: nn.Linear(config.width, out, bias=False) for name, out in widths.items()})
        self.log_scales = nn.ParameterDict({name: torch.zeros(()) for name in names if self.kind == "tied"})
        self.biases = nn.ParameterDict({name: torch.zeros(size) for name, size in names.items() if config.head_bias})

    def forward(self, hidden: Tensor, level: int, codebook: Tensor) -> Tensor:
        name = str(level)
        layer = self.shared if self.kind == "shared" else self.own[name]
        assert isinstance(layer, nn.Linear)
        if self.kind == "tied":
            return self._closeness(hidden, layer.weight, codebook, *self._scale_and_offset(name, codebook))
        return self._linear(hidden, layer.weight, self.biases.get(name))

    @fused
    def _linear(self, hidden: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        return F.linear(hidden, weight, bias)

    @fused
    def _closeness(self, hidden: Tensor, weight: Tensor, codebook: Tensor, scale: Tensor, offset: Tensor) -> Tensor:
        """Minus the squared distance to each entry, less a term that all entries share."""
        return F.linear(F.linear(hidden, weight) * scale, codebook, offset)

    @constant
    def _scale_and_offset(self, name: str, codebook: Tensor) -> tuple[Tensor, Tensor]:
        norms = torch.linalg.vector_norm(codebook, dim=1, dtype=torch.float32).square()
        scale = self.log_scales[name].float().exp() / norms.mean()
        return 2 * scale, (self.biases.get(name, 0) - scale * norms).to(codebook.dtype)


class Generator(nn.Module):
    positions: Tensor  # of every code, level after level
    level0_counts: Tensor

    def __init__(self, config: NCMConfig, layout: Layout) -> None:
        super().__init__()
        lengths, latent_width = config.tokenizer.lengths, config.tokenizer.latent_width
        self.level0 = config.level0 or ("queries" if layout.prompt_length else "unigram")
        self.levels = range(0 if self.level0 == "queries" else 1, len(lengths))  # those that have an input
        self.lengths, self.starts = lengths, (0, *accumulate(lengths))
        self.reach = REACH[config.attention]
        self.slots = dict(zip(self.levels, cache_slots(lengths[self.levels.start :], config.attention), strict=True))
        self.room = max(own.stop for own in self.slots.values())  # in the cache, for sampling
        self.prompt_table = table(layout.vocab_size, config.width) if config.prompt_table else None
        self.queries = nn.Parameter(torch.randn(1, lengths[0], latent_width)) if self.level0 == "queries" else None
        self.convs = nn.ModuleDict({str(own): NeighbourConv(latent_width) for own in self.levels if config.input_conv})
        self.projection = nn.Linear(latent_width, config.width)
        self.level_vectors = table(len(self.levels), config.width)
        rows = max(layout.prompt_length, layout.length)
        self.position_table = table(rows, config.width) if config.position_table else None
        self.transformer = Transformer(config)
        self.heads = Heads(config, self.levels)
        if self.level0 == "prompt":
            self.prompt_head = nn.Linear(config.width, config.tokenizer.codebook_sizes[0], bias=config.head_bias)
        if self.level0 == "unigram":
            self.register_buffer("level0_counts", torch.full(config.tokenizer.codebook_sizes[:1], 1e-9).double())
        positions = [torch.arange(length) for length in lengths]
        if config.position_table:
            positions = [(2 * each + 1) * layout.length // (2 * len(each)) for each in positions]
        self.register_buffer("positions", torch.cat(positions), persistent=False)

    def embed_prompt(self, tokens: Tensor, encoder_table: nn.Embedding) -> Tensor:
        x = self.projection(encoder_table(tokens)) if self.prompt_table is None else self.prompt_table(tokens)
        return x if self.position_table is None else x + self.position_table.weight[: tokens.shape[1]]

    @network("prompt", in_parts=True)
    def read_prompt(self, x: Tensor, prompt: Prompt, room: int) -> Cache:
        return self.transformer.read_prompt(x, prompt.mask, room, filled=prompt.filled)[0]

    @network(GENERATOR, in_parts=True)
    def read_prompt_and_predict(self, x: Tensor, prompt: Prompt, room: int) -> tuple[Cache, Tensor]:
        """The cache, and level 0's logits from the last positions before the padding."""
        cache, hidden = self.transformer.read_prompt(x, prompt.mask, room, with_hidden=True, filled=prompt.filled)
        assert hidden is not None
        last = (prompt.lengths[:, None] + torch.arange(-self.lengths[0], 0, device=x.device)).clamp(min=0)
        return cache, self.prompt_head(hidden.gather(1, last[..., None].expand(-1, -1, hidden.shape[2])))

    def embed_level(self, level: int, pooled: Tensor) -> Tensor:
        """A level's input [batch, level length, width], from the latent pooled to its length or from the queries."""
        conv = self.convs[str(level)] if self.convs else None
        vector = self.level_vectors.weight[level - self.levels.start]
        return self._embed(pooled, conv, vector, self.level_positions(level))

    @small
    def _embed(self, pooled: Tensor, conv: nn.Module | None, level_vector: Tensor, positions: Tensor) -> Tensor:
        if conv is not None:
            pooled = pooled + conv(pooled)
        x = self.projection(pooled.to(self.projection.weight.dtype)) + level_vector
        return x if self.position_table is None else x + self.position_table(positions)

    def level_positions(self, level: int) -> Tensor:
        return self.positions[self.starts[level] : self.starts[level + 1]]

    @network(GENERATOR, in_parts=True)
    def hidden(self, x: Tensor, positions: Tensor, cache: Cache, mask: Tensor | None = None, offset: int = 0) -> Tensor:
        return self.transformer(x, positions, cache, mask, offset=offset)

    def hidden_for_level(self, x: Tensor, level: int, cache: Cache) -> Tensor:
        """For sampling: the levels before it are in the cache."""
        mask = None
        if self.reach:
            seen = [own for other, own in self.slots.items() if level - self.reach <= other <= level]
            mask = torch.zeros(1, max(own.stop for own in seen), dtype=torch.bool, device=x.device)
            for own in seen:
                mask[:, own].fill_(True)
        return self.hidden(x, self.level_positions(level), cache, mask, self.slots[level].start)

    def hidden_for_all(self, inputs: list[Tensor], cache: Cache) -> tuple[Tensor, ...]:
        """Every level in one pass, for training. Each sees the prompt, itself and `reach` levels before it."""
        level_of = torch.cat([self.positions.new_full((x.shape[1],), index) for index, x in enumerate(inputs)])
        positions = self.positions[self.starts[self.levels.start] :]
        gap = level_of[:, None] - level_of
        hidden = self.hidden(torch.cat(inputs, dim=1), positions, cache, (gap >= 0) & (gap <= self.reach))
        return hidden.split([x.shape[1] for x in inputs], dim=1)
