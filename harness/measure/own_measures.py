"""A method's own measures, such as a teacher-forced error. They are worked out from references, off the clock."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any, Protocol, cast

import numpy as np
import torch
from torch import Tensor

from harness.data.text import Codec
from harness.measure.pipeline import Pipeline, seed_batch
from harness.method import Batch
from harness.metrics.intervals import pooled_columns
from harness.metrics.score import Score

MOST_ROWS = 32  # of a batch, whatever the cell's batch size, so that a measure does not depend on that


@dataclass(frozen=True)
class ReferenceBatch:
    """Some inputs, with their references."""

    batch: Batch  # the prompts and the source of chance, as a sampler gets them
    targets: Tensor  # the references' tokens [batch, length], as a loss gets them
    lengths: Tensor  # [batch], with the EOS and without the padding
    texts: list[str]  # the references, uncut
    codec: Codec

    def read(self, tokens: Tensor) -> list[str]:
        """`tokens` [batch, length] as texts, in the way that outputs are read."""
        return self.codec.read_outputs(tokens.tolist())[1]


class HasOwnMeasures(Protocol):
    def own_measures(self, references: Iterator[ReferenceBatch], settings: Any) -> dict[str, Score]:
        """Each measure by its name, over all the batches."""


@torch.inference_mode()
def own_measures(pipeline: Pipeline, pairs: Sequence[tuple[str, str]], seeds: range) -> dict[str, Score]:
    """Their means over `seeds`, on inputs with their references."""
    model = cast(HasOwnMeasures, pipeline.model)
    assert pipeline.settings.candidates == 1
    by_seed = []
    for seed in seeds:
        seed_batch(torch.Generator(pipeline.device), seed, 0)  # for what is drawn before the first batch is taken
        by_seed.append(_checked(model.own_measures(_batches(pipeline, pairs, seed), pipeline.settings)))
    return pooled_columns(by_seed)


def usable_pairs(pairs: Sequence[tuple[str, str]], codec: Codec) -> list[tuple[str, str]]:
    lengths = codec.encode_targets([reference for _, reference in pairs]).lengths
    return list(compress(pairs, as_in_training(lengths, codec)))


def as_in_training(lengths: np.ndarray, codec: Codec) -> np.ndarray:
    """Which targets of these `lengths` a model could have been trained on. A packed model never saw padding."""
    return lengths == codec.layout.length if codec.layout.packed else lengths > 0


def _batches(pipeline: Pipeline, pairs: Sequence[tuple[str, str]], seed: int) -> Iterator[ReferenceBatch]:
    """They are about equally large, since a measure may compare a text with the others of its batch."""
    codec, device = pipeline.codec, pipeline.device
    for number, rows in enumerate(np.array_split(np.arange(len(pairs)), math.ceil(len(pairs) / MOST_ROWS))):
        inputs, texts = map(list, zip(*(pairs[row] for row in rows), strict=True))
        seed_batch(random := torch.Generator(device), seed, number)
        targets, lengths = (torch.from_numpy(each).to(device) for each in codec.encode_targets(texts)[:2])
        yield ReferenceBatch(Batch(pipeline.prompt(inputs)[0], random), targets, lengths, texts, codec)


def _checked(scores: Any) -> dict[str, Score]:
    if not (isinstance(scores, dict) and all(isinstance(each, Score) for each in scores.values())):
        raise TypeError("own_measures must return a dict with a harness.metrics.score.Score for each name")
    for name, score in scores.items():
        if not all(each is None or math.isfinite(each) for each in score.columns(name).values()):
            raise ValueError(f"{name} is not finite")
    return scores
