"""A model's way to one output, step by step. Nothing is timed."""

from itertools import groupby
from typing import Any

from harness.data.text import Codec
from harness.measure.pipeline import Outputs, Pipeline, Request
from harness.method import UNDECIDED, Settings
from harness.system.device import default_device
from harness.weights.checkpoint import Checkpoint


class Tracer:
    """A model in float32 on the eager engine."""

    def __init__(self, checkpoint: Checkpoint, settings: Settings, seed: int) -> None:
        device = default_device()
        self.pipeline = Pipeline(checkpoint.build(seed).to(device), checkpoint.codec(), settings, device)

    def run(self, request: Request, stepwise: bool) -> tuple[list[str], Outputs]:
        """For one input: the text after each step, if `stepwise`, and the output."""
        steps: list[Any] = []
        outputs = self.pipeline.run(request, steps.append if stepwise else None)
        return [_partial_text(tokens[0].tolist(), self.pipeline.codec) for tokens in steps], outputs


def _partial_text(tokens: list[int], codec: Codec) -> str:
    """With an underscore for each position that is still open."""
    runs = ((is_open, list(run)) for is_open, run in groupby(codec.trim([tokens])[0], lambda token: token == UNDECIDED))
    return "".join("_" * len(run) if is_open else codec.decode([run])[0] for is_open, run in runs)
