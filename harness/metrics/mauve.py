"""MAUVE (Pillutla et al., arXiv 2102.01454): how close generated and real texts lie in a judge's hidden states."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
from scipy.cluster.vq import kmeans, vq
from scipy.special import rel_entr

from harness.metrics.intervals import RESAMPLES, SEED, TAIL
from harness.metrics.judge import load_judge
from harness.metrics.score import Score

MOST_TOKENS = 1024
KEPT_VARIANCE = 0.9
TEXTS_A_CLUSTER = 10
RESTARTS = 5
SCALE = 5
MIXTURES = np.linspace(1e-6, 1 - 1e-6, 25)


def mauve(outputs: Sequence[str], real: Sequence[str], judge: str) -> dict[str, Score]:
    """From 0 to 1. The signature has both counts, since fewer texts give higher scores."""
    signature = f"mauve|judge:{judge}|float32|outputs:{len(outputs)}|real:{len(real)}|interval:bootstrap|seed:{SEED}"
    if min(len(outputs), len(real)) < 2:
        return {"mauve": Score(None, signature=signature)}
    own, theirs = cluster_counts(embed(outputs, judge), _embed_real(tuple(real), judge))
    value, rng = frontier_area(own, theirs), np.random.default_rng(SEED)
    drawn = (rng.multinomial(each.sum(), each / each.sum(), RESAMPLES) for each in (own, theirs))
    resamples = np.array(list(map(frontier_area, *drawn)))
    # Resampling adds noise to the counts, which always lowers the score. So only its spread is kept.
    low, high = (np.quantile(resamples, [TAIL, 1 - TAIL]) - np.median(resamples) + value).clip(0, 1).tolist()
    return {"mauve": Score(value, low, high, signature)}


@lru_cache(maxsize=1)
def _embed_real(texts: tuple[str, ...], judge: str) -> np.ndarray:
    """All cells of a run are compared with the same texts."""
    return embed(texts, judge)


@torch.inference_mode()
def embed(texts: Sequence[str], judge: str) -> np.ndarray:
    """The final hidden state at each text's last token, `[texts, width]`. An empty text is read as one EOS."""
    loaded = load_judge(judge)
    rows = [
        ids[: min(loaded.window, MOST_TOKENS)] or [loaded.tokenizer.eos_token_id or 0] for ids in loaded.encode(texts)
    ]
    states: dict[int, np.ndarray] = {}
    for batch in loaded.batches([len(row) for row in rows]):
        hidden = loaded.hidden(loaded.padded([rows[number] for number in batch], 0))
        last = hidden[range(len(batch)), [len(rows[number]) - 1 for number in batch]]
        states |= dict(zip(batch, last.cpu().numpy(), strict=True))
    return np.stack([states[number] for number in range(len(rows))])


def cluster_counts(own: np.ndarray, theirs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How many embeddings of each side fall in each of the clusters that k-means finds in both together."""
    points = np.concatenate([own, theirs]).astype(np.float64)
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    points -= points.mean(0)
    _, sizes, axes = np.linalg.svd(points, full_matrices=False)
    variances = np.cumsum(sizes**2)
    points = points @ axes[: np.searchsorted(variances, KEPT_VARIANCE * variances[-1]) + 1].T
    count = max(2, round(min(len(own), len(theirs)) / TEXTS_A_CLUSTER))
    centres, _ = kmeans(points, count, RESTARTS, 0.0, seed=SEED)  # each restart runs until no point moves
    labels, _ = vq(points, centres)
    return np.bincount(labels[: len(own)], minlength=count), np.bincount(labels[len(own) :], minlength=count)


def frontier_area(own: np.ndarray, theirs: np.ndarray) -> float:
    """The area under the curve of the two histograms' divergences from their mixtures."""
    p, q = own / own.sum(), theirs / theirs.sum()
    mixed = np.outer(MIXTURES, p) + np.outer(1 - MIXTURES, q)
    x, y = (np.exp(-SCALE * rel_entr(side, mixed).sum(1)) for side in (q, p))
    return float(np.clip(np.trapezoid([1, *y[::-1], 0], [0, *x[::-1], 1]), 0, 1))
