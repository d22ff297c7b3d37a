"""Training batches as a function of the step, so that a resumed run sees what an unbroken one would."""

import numpy as np
import torch
from torch import Tensor

from harness.data.text import Layout
from harness.nn.prompt import Prompt, bucket_width, make_prompt
from harness.task import Task, TrainingSet

_SORTED_RUN = 16  # batches are cut from runs this long sorted by prompt length, which keeps padding small
_CHUNK_ROWS = 4096  # counted at once


class Batches:
    def __init__(self, task: Task, data: TrainingSet, layout: Layout, size: int, seed: int) -> None:
        self.task, self.data, self.layout, self.size, self.seed = task, data, layout, size, seed
        self._epoch, self._rows = -1, np.empty((0, size), dtype=np.int64)
        self._per_epoch = max(len(data.targets) // size, 1)

    def at(self, step: int, device: torch.device) -> tuple[Prompt, Tensor]:
        epoch, index = divmod(step, self._per_epoch)
        if epoch != self._epoch:
            self._epoch, self._rows = epoch, self._shuffle(epoch)
        rows = self._rows[index]
        lengths = self.data.prompt_lengths[rows].astype(np.int64)
        prompts = self.data.prompts[rows, : bucket_width(int(lengths.max()), self.layout)].astype(np.int64)
        targets = self.data.targets[rows].astype(np.int64)
        prompts, targets = self.task.augment(prompts, targets, np.random.default_rng([self.seed, 1, step]))
        on_device = [torch.as_tensor(each, device=device) for each in (prompts, lengths, targets)]
        return make_prompt(on_device[0], on_device[1], self.layout), on_device[2]

    def _shuffle(self, epoch: int) -> np.ndarray:
        rng = np.random.default_rng([self.seed, 0, epoch])
        rows = np.resize(rng.permutation(len(self.data.targets)), self._per_epoch * self.size)
        runs = np.arange(len(rows)) // (_SORTED_RUN * self.size)
        return rng.permutation(rows[np.lexsort((self.data.prompt_lengths[rows], runs))].reshape(-1, self.size))


def token_shares(data: TrainingSet, vocab_size: int) -> Tensor:
    """Each token's share of all target positions."""
    counts = np.zeros(vocab_size)
    for start in range(0, len(data.targets), _CHUNK_ROWS):
        counts += np.bincount(data.targets[start : start + _CHUNK_ROWS].ravel().astype(np.int64), minlength=vocab_size)
    return torch.from_numpy(counts / counts.sum())
