"""Samplers that the benchmarks time beside ours, on the harness's own clock."""

import time
from typing import Any

import torch
from torch import Tensor

from harness.data.text import Layout
from harness.method import Batch, Method, Settings
from harness.nn.transformer import TransformerShape
from harness.schema import Schema


class Generate(Method):
    """transformers' `generate` on GPT-2's shape. On a GPU it has a static cache, with which it compiles itself."""

    config_type = TransformerShape

    def __init__(self, config: TransformerShape, layout: Layout) -> None:
        from transformers import GPT2Config, GPT2LMHeadModel

        super().__init__(config, layout)
        sizes = {"n_layer": config.depth, "n_embd": config.width, "n_head": config.heads}
        ids: dict[str, Any] = {"bos_token_id": 0, "eos_token_id": None, "pad_token_id": 1}
        self.model = GPT2LMHeadModel(GPT2Config(vocab_size=layout.vocab_size, **sizes, **ids))

    def sample(self, batch: Batch, settings: Settings) -> Tensor:
        opening = batch.prompt.tokens.new_zeros(len(batch), 1)
        return self.model.generate(
            opening,
            attention_mask=torch.ones_like(opening),
            do_sample=True,
            top_k=0,
            max_new_tokens=self.layout.length,
            cache_implementation="static" if opening.is_cuda else None,
        )[:, 1:]


class Idle(Method):
    """Does nothing: every output is the same full row of ordinary tokens."""

    config_type = TransformerShape
    row: Tensor

    def __init__(self, config: TransformerShape, layout: Layout) -> None:
        super().__init__(config, layout)
        self.register_buffer("row", torch.randint(2, layout.vocab_size, (1, layout.length)))

    def sample(self, batch: Batch, settings: Settings) -> Tensor:
        return self.row.expand(len(batch), -1)


class DiceConfig(Schema):
    delay: float = 0.05  # seconds for each batch


class DiceSettings(Settings):
    sides: int = 6


class Dice(Method):
    """Rolls a die for each cell of a 6x6 Sudoku, so every setting, input and seed has outputs of its own."""

    config_type = DiceConfig
    settings_type = DiceSettings

    def sample(self, batch: Batch, settings: DiceSettings) -> Tensor:
        time.sleep(self.config.delay)
        return 1 + (batch.prompt.tokens + (batch.uniform(self.layout.length) * settings.sides).long()) % 6
