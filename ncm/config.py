"""The shape of an NCM model, and how it samples."""

from itertools import pairwise
from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from harness.method import PenalisedSettings
from harness.nn.transformer import TransformerShape
from harness.schema import Schema
from ncm.levels import Pattern, Schedule, scheduled_levels

Rate = Annotated[float, Field(ge=0, le=1)]
CASCADE_NORM_GROUPS = 8


class TokenizerConfig(Schema):
    levels: tuple[PositiveInt, ...] = Field(min_length=2)  # codes in each level; the last is the text's length
    level_count: int | None = Field(None, ge=2, le=1024)  # if given, `levels` holds only the first and the last
    level_schedule: Schedule = "linear"  # how that many levels grow from the first to the last
    latent_width: PositiveInt = 384
    codebook_size: PositiveInt | tuple[PositiveInt, ...] = 4096  # for all levels, or for each
    encoder_positions: bool = True
    encoder_norm_groups: NonNegativeInt = 8
    decoder_depth: PositiveInt = 1
    decoder_heads: PositiveInt = 6
    decoder_positions: bool = False
    decoder_qk_norm: bool = True
    level0_sampler: Literal["cascade", "single", "pooled"] = "cascade"  # several strided convs, one, or none
    cascade_base: int = Field(4, ge=2)
    cascade_norm: bool = False
    cascade_final_norm: bool = False
    blend: Rate = 0.5  # the convolution's share of each up-sampled level
    dropout: float = Field(0.0, ge=0, lt=1)
    nested_dropout: Rate = 0.5
    ema_decay: Rate = 0.99
    budget_share: float = Field(0.1, gt=0, lt=1)

    @property
    def lengths(self) -> tuple[int, ...]:
        if self.level_count is None:
            return self.levels
        return scheduled_levels(self.levels[0], self.levels[-1], self.level_count, self.level_schedule)

    @property
    def codebook_sizes(self) -> tuple[int, ...]:
        sizes = self.codebook_size
        return (sizes,) * len(self.lengths) if isinstance(sizes, int) else sizes

    @property
    def decoder(self) -> TransformerShape:
        return TransformerShape(
            depth=self.decoder_depth,
            width=self.latent_width,
            heads=self.decoder_heads,
            dropout=self.dropout,
            rope_base=None,
            qk_norm=self.decoder_qk_norm,
            final_norm_bias=False,
        )

    @model_validator(mode="after")
    def _parts_fit(self) -> Self:
        if any(coarse >= fine for coarse, fine in pairwise(self.levels)):
            raise ValueError(f"levels must grow, but are {list(self.levels)}")
        if self.level_count and (len(self.levels) > 2 or self.level_count > self.levels[1] - self.levels[0] + 1):
            raise ValueError(f"with level_count, levels is [first, last], with room for {self.level_count} lengths")
        if len(self.codebook_sizes) != len(self.lengths):
            raise ValueError(f"{len(self.lengths)} levels need one codebook size or as many")
        if self.level0_sampler != "pooled" and self.levels[-1] % self.levels[0]:
            raise ValueError(f"the first level, {self.levels[0]}, must divide the last, {self.levels[-1]}")
        cascade_groups = CASCADE_NORM_GROUPS if self.cascade_norm or self.cascade_final_norm else 0
        for parts in (self.decoder_heads, self.encoder_norm_groups, cascade_groups):
            if parts and self.latent_width % parts:
                raise ValueError(f"latent_width {self.latent_width} does not split into {parts} heads or norm groups")
        return self


class NCMConfig(TransformerShape):
    tokenizer: TokenizerConfig
    # Level 0 is predicted from learned queries, read off the end of the prompt, or drawn from its training unigram.
    # By default: queries where there is a prompt, else the unigram.
    level0: Literal["queries", "prompt", "unigram"] | None = None
    attention: Pattern = "block_diagonal"
    head: Literal["linear", "tied", "shared"] = "linear"
    head_bias: bool = True
    input_conv: bool = False
    position_table: bool = False  # learned positions, shared by prompt and levels; a code sits at its span's centre
    prompt_table: bool = False  # the generator learns its own prompt embedding, in place of the encoder's frozen one
    corruption: tuple[Rate, Rate] = (0.5, 0.1)  # share of input codes swapped in training, first level to last
    own_outputs: Rate = 0.0  # mean share of input codes that training takes from the generator; the paper's is 0
    drafts: Rate = 0.0  # share of training rows whose last level is shown some true tokens; the paper's is 0
    level_weighting: float = 0.0  # a code's weight in the loss is its level's length to minus this power

    @model_validator(mode="after")
    def _heads_fit_codebooks(self) -> Self:
        if self.head == "shared" and len(set(self.tokenizer.codebook_sizes)) > 1:
            raise ValueError("a shared head needs codebooks of one size")
        if self.condition_width:
            raise ValueError("NCM takes no condition, so condition_width must be 0")
        return self


class NCMSettings(PenalisedSettings):
    dials = ()  # the paper's sampler has none, so a run searches `revisions` only where a suite asks

    soft: bool = False  # pass on each level as its expected codebook entry
    soft_temperature: PositiveFloat = 1.0
    revisions: int = Field(0, ge=0, le=64)  # times the last level is predicted again, in sight of its own last guess

    @property
    def deterministic(self) -> bool:
        return self.soft or self.shaping.greedy

    @property
    def caveat(self) -> str:
        return "revises its last level, which the paper's sampler does not" if self.revisions else ""

    def sampled(self, temperature: float) -> Self:
        return super().sampled(temperature).model_copy(update={"soft": False, "soft_temperature": 1.0})
