"""What the diffusion methods share: the noise schedule and the start of a sampling call."""

import torch
from torch import Tensor

from baselines.backbone import Backbone
from harness.method import Method
from harness.nn.cache import Cache
from harness.nn.marks import graphed
from harness.nn.prompt import Guidance, Prompt
from harness.train import parallel

SLOPE = 0.999  # alpha, the share of signal left, is 1 - SLOPE * time
_EARLIEST_TIME = 1e-3


def training_times(targets: Tensor, shuffled: bool = False) -> Tensor:
    """One time for each row [batch, 1], stratified so that every batch spans the schedule."""

    def strata(batch: int) -> Tensor:
        rising = (torch.arange(batch, device=targets.device) + torch.rand(batch, device=targets.device)) / batch
        return rising[torch.randperm(batch, device=targets.device)] if shuffled else rising

    return (_EARLIEST_TIME + (1 - _EARLIEST_TIME) * parallel.by_row(strata, len(targets)))[:, None]


class Diffusion(Method):
    backbone: Backbone

    def start(self, prompt: Prompt, guidance: Guidance) -> Cache | None:
        return self._cache(prompt, guidance) if self.layout.prompt_length else None

    @graphed
    def _cache(self, prompt: Prompt, guidance: Guidance) -> Cache | None:
        return self.backbone.cache(guidance.prompts(prompt, self.layout))
