"""Scores of outputs against references, from 0 to 100. An empty output counts, and matches nothing.

Each list of `references` has one for every output.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from itertools import chain, groupby, islice
from operator import itemgetter
from types import SimpleNamespace

import numpy as np
from sacrebleu.metrics import BLEU, CHRF

from harness.metrics.intervals import bootstrap, bootstrap_mean, paired_success_rate
from harness.metrics.score import Score
from harness.metrics.words import RougeWords, bleu_tokenizers, rouge_tokenizer

PAIRS_IN_MEMORY = 2000
ROUGE_TYPES = {"rouge_1": "rouge1", "rouge_2": "rouge2", "rouge_l": "rougeL"}
CELL = re.compile(r"[^\W_]|\.")  # a dot is an unfilled cell, not a separator


def bleu(outputs: Sequence[str], *references: Sequence[str]) -> dict[str, Score]:
    """Corpus BLEU, cased and lower-cased."""
    tokenizers = bleu_tokenizers([" ".join(own) for own in zip(*references, strict=True)])

    def score(lowercase: bool) -> Score:
        # `force` only silences a log message about outputs that end in " .".
        metrics = {name: BLEU(force=True, lowercase=lowercase, tokenize=name) for name in sorted(set(tokenizers))}
        found = _corpus_score([metrics[name] for name in tokenizers], outputs, references)
        return replace(found, signature=re.sub(r"tok:\w+", f"tok:{'+'.join(metrics)}", found.signature))

    return {"bleu": score(lowercase=False), "bleu_lower": score(lowercase=True)}


def chrf(outputs: Sequence[str], *references: Sequence[str]) -> dict[str, Score]:
    """Corpus chrF2."""
    return {"chrf": _corpus_score([CHRF()] * len(outputs), outputs, references)}


def rouge(outputs: Sequence[str], *references: Sequence[str]) -> dict[str, Score]:
    """Mean F1 of ROUGE-1, ROUGE-2 and ROUGE-L, with stemming. Of several references, the best match counts."""
    from rouge_score.rouge_scorer import RougeScorer  # slow to import

    tokenizer = rouge_tokenizer(chain(*references))
    words = SimpleNamespace(tokenize=partial(RougeWords().split, tokenizer=tokenizer))
    scorer = RougeScorer(list(ROUGE_TYPES.values()), tokenizer=words)
    f1 = np.empty((len(ROUGE_TYPES), len(outputs)))
    for index, (output, *own) in enumerate(zip(outputs, *references, strict=True)):
        scores = [scorer.score(target=reference, prediction=output) for reference in own]
        f1[:, index] = [100 * max(each[kind].fmeasure for each in scores) for kind in ROUGE_TYPES.values()]
    settings = f"measure:f1{_count(references)}|tok:{tokenizer}|stemmer:porter|rouge-score:{version('rouge-score')}"
    return {
        column: bootstrap_mean(values, f"{kind}|{settings}")
        for (column, kind), values in zip(ROUGE_TYPES.items(), f1, strict=True)
    }


def solved(outputs: Sequence[str], *references: Sequence[str]) -> dict[str, Score]:
    """The share of outputs whose cells all equal a reference's, whatever stands between the cells."""
    rows = (map(CELL.findall, texts) for texts in zip(outputs, *references, strict=True))
    hits = [bool(cells) and cells in solutions for cells, *solutions in rows]
    return {"solved": paired_success_rate(hits, f"exact-match{_count(references)}|separators:ignored")}


def _count(references: Sequence[Sequence[str]]) -> str:
    return f"|nrefs:{len(references)}" if len(references) > 1 else ""


def _corpus_score(metrics: Sequence[BLEU | CHRF], outputs: Sequence[str], references: Sequence[Sequence[str]]) -> Score:
    """Resamples sacrebleu's sentence statistics, which it offers only through these two underscored methods.

    `metrics` has one for each output. They may differ in their tokenizer alone.
    """
    rows = []
    for metric, pairs in groupby(zip(metrics, outputs, *references, strict=True), itemgetter(0)):
        while block := list(islice(pairs, PAIRS_IN_MEMORY)):
            _, own_outputs, *own_references = zip(*block, strict=True)
            rows.append(np.array(metric._extract_corpus_statistics(own_outputs, own_references)))
    if not rows:
        return Score(None)

    def statistic(sums: np.ndarray) -> np.ndarray:
        scores = [metrics[0]._compute_score_from_stats(each).score for each in sums.astype(int).tolist()]
        return np.minimum(scores, 100)  # rounding puts a perfect BLEU just above 100

    signature = f"{type(metrics[0]).__name__.lower()}|{metrics[0].get_signature()}"
    return bootstrap(np.concatenate(rows), statistic, signature)
