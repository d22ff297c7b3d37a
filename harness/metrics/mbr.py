"""Minimum Bayes risk selection: of several candidates, keep the one most like the rest.

It runs on the benchmark's clock, so each candidate is analysed once, not once a pair, and nothing is remembered
between calls. Pair scores equal sacrebleu's and rouge-score's to the last bit, so near ties fall the same way.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from rapidfuzz.distance import LCSseq
from rapidfuzz.process import cdist
from sacrebleu.metrics import CHRF

from harness.errors import InputError
from harness.metrics.words import RougeWords, rouge_tokenizer

UNICODE_SIZE = 0x110000

Similarity = str | Callable[[str], str]  # a measure's name, or what gives the answer that a candidate votes for


def select(candidates: Sequence[Sequence[str]], similarity: Similarity) -> list[int]:
    """For each input, the index of the candidate with the highest mean similarity to the others; the first on ties.

    `similarity` is "chrf", "rouge_l", "exact" or a vote. A candidate is the hypothesis, and each other the reference.
    """
    pair_scores = _pair_scorer(similarity)
    return [_most_central(pair_scores(texts)) for texts in candidates]


def _pair_scorer(similarity: Similarity) -> Callable[[Sequence[str]], np.ndarray]:
    """A function from texts to their scores, `[hypothesis, reference]`."""
    if callable(similarity):
        return partial(_vote_pairs, answer_of=similarity)
    match similarity:
        case "chrf":
            return _chrf_pairs
        case "rouge_l":
            return partial(_rouge_l_pairs, splitter=RougeWords())
        case "exact":
            return _exact_pairs
    raise InputError(f"Unknown MBR similarity {similarity!r}. Use chrf, rouge_l or exact.")


def _most_central(scores: np.ndarray) -> int:
    np.fill_diagonal(scores, 0)
    # An exact sum doesn't depend on the order of its terms, so equal candidates tie.
    return int(np.argmax([math.fsum(row) for row in scores.tolist()]))


def _exact_pairs(texts: Sequence[str]) -> np.ndarray:
    first_equal = np.array([texts.index(text) for text in texts])
    return first_equal[:, None] == first_equal


def _vote_pairs(texts: Sequence[str], answer_of: Callable[[str], str]) -> np.ndarray:
    """A candidate with no answer has no vote, and loses to any that has one."""
    answers = list(map(answer_of, texts))
    return (1 + _exact_pairs(answers)) * np.array([bool(each) for each in answers])[:, None]


def _rouge_l_pairs(texts: Sequence[str], splitter: RougeWords) -> np.ndarray:
    tokenizer = rouge_tokenizer(texts)
    words = [splitter.split(text, tokenizer) for text in texts]
    common = cdist(words, words, scorer=LCSseq.similarity)
    lengths = np.array([len(each) for each in words])
    return _f_score(_divide(common, lengths[:, None]), _divide(common, lengths), beta=1)


def _chrf_pairs(texts: Sequence[str]) -> np.ndarray:
    squeezed = ["".join(text.split()) for text in texts]
    lengths = np.array([len(text) for text in squeezed])
    characters = np.frombuffer("".join(squeezed).encode("utf-32-le", "surrogatepass"), dtype="<u4")
    owners = np.repeat(np.arange(len(texts)), lengths)
    ends = np.cumsum(lengths)[owners]

    starts = np.arange(len(characters))
    ngrams = np.zeros(len(characters), dtype=np.int64)
    precision, recall, orders = np.zeros((3, len(texts), len(texts)))
    for offset in range(CHRF.CHAR_ORDER):
        # An n-gram is numbered by its (n-1)-gram's number and its last character.
        fits = starts + offset < ends[starts]
        starts = starts[fits]
        kinds, ngrams = np.unique(ngrams[fits] * UNICODE_SIZE + characters[starts + offset], return_inverse=True)
        counts = np.bincount(owners[starts] * len(kinds) + ngrams, minlength=len(texts) * len(kinds))
        matches = _clipped_matches(counts.reshape(len(texts), len(kinds)))
        totals = np.maximum(lengths - offset, 0)
        precision += _divide(matches, totals[:, None])
        recall += _divide(matches, totals)
        orders += np.outer(totals, totals) > 0  # an order counts only if both texts are long enough for it
    return 100 * _f_score(_divide(precision, orders), _divide(recall, orders), CHRF.BETA)


def _clipped_matches(counts: np.ndarray) -> np.ndarray:
    """From n-gram counts, `[texts, kinds]`, the matches between different texts, `[texts, texts]`."""
    shared = counts.compress(np.count_nonzero(counts, axis=0) > 1, axis=1)
    return np.array([np.minimum(row, shared).sum(axis=1) for row in shared])


def _f_score(precision: np.ndarray, recall: np.ndarray, beta: int) -> np.ndarray:
    return _divide((1 + beta**2) * precision * recall, beta**2 * precision + recall)


def _divide(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """The quotient, or 0 where the denominator is."""
    return np.divide(numerator, denominator, out=np.zeros(numerator.shape), where=denominator > 0)
