"""Generative perplexity: how surprised a judge language model is by generated text.

A protocol cuts each text into windows and says which of their tokens count. Windows of similar length are then
scored together, so little work goes into padding, and batching never changes which tokens count.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch.nn.functional import cross_entropy

from harness.errors import InputError
from harness.metrics.intervals import bootstrap, ratio
from harness.metrics.judge import Judge, load_judge
from harness.metrics.score import Score

DEFAULT_JUDGE = "openai-community/gpt2-large"
MDLM_CHUNK = 1024
TEXTS_IN_MEMORY = 1024
LOSS_ROWS = 64  # so few that their log-probabilities stay in cache
UNSCORED = -100


class Window(NamedTuple):
    inputs: list[int]
    targets: list[int]  # the token after each input, or UNSCORED


def gen_ppl(
    texts: Sequence[str], judge: str = DEFAULT_JUDGE, protocol: str = "pooled", length: int | None = None
) -> dict[str, Score]:
    """exp(total loss / scored tokens) over all texts. `length`, the generator's, matters only to "mdlm"."""
    if protocol not in ("pooled", "mdlm"):
        raise InputError(f"Unknown Gen PPL protocol {protocol!r}. Use pooled or mdlm.")
    if protocol == "mdlm" and (length is None or length < 2):
        raise InputError(
            "The mdlm protocol needs the generator's length, 2 or more: 128 for LM1B, 1024 for OpenWebText."
        )
    loaded = load_judge(judge)
    if protocol == "pooled":
        cut = partial(_sliding_windows, size=loaded.window)
        settings = f"window:{loaded.window}"
    else:
        if loaded.tokenizer.eos_token_id is None:
            raise InputError(f"The mdlm protocol needs an EOS token, and {judge} has none. Use the pooled protocol.")
        size = min(loaded.window, MDLM_CHUNK)
        cut = partial(_mdlm_windows, size=size, length=length, eos=loaded.tokenizer.eos_token_id)
        settings = f"length:{length}|window:{size}"

    rows = np.zeros((len(texts), 2))
    for start in range(0, len(texts), TEXTS_IN_MEMORY):
        block = slice(start, start + TEXTS_IN_MEMORY)
        rows[block] = _losses_and_counts(loaded, texts[block], cut)
    unscored = int((rows[:, 1] == 0).sum())
    signature = f"gen_ppl|judge:{judge}|float32|protocol:{protocol}|{settings}|texts-too-short:{unscored}"
    return {"gen_ppl": bootstrap(rows, lambda sums: np.exp(ratio(sums)), signature)}


def _sliding_windows(ids: list[int], size: int) -> Iterator[Window]:
    """Every token after the first, once. Windows after the first begin with half a window of context."""
    start, scored_until = 0, 1
    while scored_until < len(ids):
        tokens = ids[start : start + size]
        yield Window(tokens[:-1], [UNSCORED] * (scored_until - start - 1) + tokens[scored_until - start :])
        scored_until = start + size
        start += size // 2


def _mdlm_windows(ids: list[int], size: int, length: int | None, eos: int) -> Iterator[Window]:
    """Disjoint chunks of the row cut or padded to `length`. Of a chunk's EOS tokens only the first counts."""
    row = [*ids, eos][:length]  # padding after the first EOS would never count
    for start in range(0, len(row) - 1, size):
        tokens = row[start : start + size]
        first_eos = tokens.index(eos) if eos in tokens else size
        targets = [UNSCORED if token == eos and index > first_eos else token for index, token in enumerate(tokens)]
        yield Window(tokens[:-1], targets[1:])


def _losses_and_counts(judge: Judge, texts: Sequence[str], cut: Callable[[list[int]], Iterator[Window]]) -> np.ndarray:
    """Each text's total loss in nats and its number of scored tokens, `[texts, 2]`."""
    queue = [(owner, window) for owner, ids in enumerate(judge.encode(texts)) for window in cut(ids)]
    rows = np.zeros((len(texts), 2))
    for batch in judge.batches([len(window.inputs) for _, window in queue]):
        owners, windows = zip(*(queue[number] for number in batch), strict=True)
        np.add.at(rows, list(owners), _score_windows(judge, windows))
    return rows


@torch.inference_mode()
def _score_windows(judge: Judge, windows: Sequence[Window]) -> np.ndarray:
    """Total loss and number of scored tokens, `[windows, 2]`."""
    inputs = judge.padded([each.inputs for each in windows], 0)
    targets = judge.padded([each.targets for each in windows], UNSCORED)
    pieces = zip(judge.logits(inputs).flatten(0, 1).split(LOSS_ROWS), targets.flatten().split(LOSS_ROWS), strict=True)
    losses = torch.cat([cross_entropy(*piece, ignore_index=UNSCORED, reduction="none") for piece in pieces])
    return torch.stack([losses.view_as(targets).double().sum(1), (targets != UNSCORED).sum(1)], dim=1).cpu().numpy()
