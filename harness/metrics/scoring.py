"""The `score` command: from files of anyone's outputs to a flat record of scores."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from harness.errors import InputError
from harness.files import has_split_accents, read_column
from harness.metrics import overlap
from harness.metrics.diversity import collapse_warning, diversity
from harness.metrics.score import Score

REFERENCE_METRICS = {"bleu": overlap.bleu, "chrf": overlap.chrf, "rouge": overlap.rouge, "solved": overlap.solved}
METRICS = (*REFERENCE_METRICS, "gen_ppl", "entropy")
OUTPUT_COLUMNS = ("output", "outputs", "hypothesis", "prediction", "text")
REFERENCE_COLUMNS = ("reference", "references", "target", "summary", "solution", "solutions", "text")
DEFAULT_TOKENIZER = "openai-community/gpt2"  # the default judge's vocabulary, so both metrics give one entropy


def score_files(
    metric: str,
    outputs: Path,
    references: Path | None,
    judge: str | None,
    protocol: str = "pooled",
    length: int | None = None,
    tokenizer: str | None = None,
) -> dict[str, Any]:
    """A JSON-ready record whose keys are the names of the result columns."""
    metric, protocol = metric.lower(), protocol.lower()
    if metric not in METRICS:
        raise InputError(f"Unknown metric {metric!r}. Use one of {', '.join(METRICS)}.")
    if length is not None and (metric, protocol) != ("gen_ppl", "mdlm"):
        raise InputError("--length applies only to --metric gen_ppl with --protocol mdlm. Add those, or leave it out.")
    texts = _read(outputs, OUTPUT_COLUMNS)
    real_texts = None if references is None else _read(references, REFERENCE_COLUMNS)
    if real_texts is not None and _count_empty(real_texts) == len(real_texts):
        raise InputError(f"{references}: every reference is blank. Name the file that holds the references.")
    record: dict[str, Any] = {"samples": len(texts), "empty": _count_empty(texts)}

    if metric in REFERENCE_METRICS:
        if real_texts is None:
            raise InputError(f"{metric} compares {outputs} with references. Name their file with --references.")
        if len(texts) != len(real_texts):
            raise InputError(
                f"{outputs} has {len(texts)} outputs, but {references} has {len(real_texts)} references. "
                "Give one for each, in the same order. Blank lines and titles count, so look at the top and the end."
            )
        warnings = [
            f"{path}: {split} texts are not in Unicode form NFC, so words that look the same may not match."
            for path, own in ((outputs, texts), (references, real_texts))
            if (split := sum(map(has_split_accents, own)))
        ]
        if blank := _count_empty(real_texts):
            warnings.append(f"{references}: {blank} of the references are blank, and no output can match those.")
        if warnings:
            record["warning"] = " ".join(warnings)
        return record | _flatten(REFERENCE_METRICS[metric](texts, real_texts))

    scores = _score_alone(texts, metric, judge, protocol, length, tokenizer)
    if real_texts is not None:
        # Nothing aligns with real text, and its blank lines would lower the entropy that outputs are held to.
        real_texts = [text for text in real_texts if text.strip()]
        real_scores = _score_alone(real_texts, metric, judge, protocol, length, tokenizer)
        record["real_samples"] = len(real_texts)
        if warning := collapse_warning(scores, real_scores):
            record["warning"] = warning
        scores |= {f"real_{column}": score for column, score in real_scores.items()}
    return record | _flatten(scores)


def _read(path: Path, columns: tuple[str, ...]) -> list[str]:
    texts = read_column(path, columns)
    if not texts:
        raise InputError(f"{path} is empty. Give one text a line, or a table with a column named {columns[0]}.")
    return texts


def _count_empty(texts: list[str]) -> int:
    return sum(not text.strip() for text in texts)


def _score_alone(
    texts: list[str], metric: str, judge: str | None, protocol: str, length: int | None, tokenizer: str | None
) -> dict[str, Score]:
    """The scores that need no references."""
    from harness.metrics.gen_ppl import DEFAULT_JUDGE, gen_ppl  # torch is slow to import

    if metric == "entropy":
        return _diversity(texts, tokenizer or judge or DEFAULT_TOKENIZER, length)
    judge = judge or DEFAULT_JUDGE
    varied = _diversity(texts, tokenizer or judge, length)  # first, so that a wrong name fails before the long part
    return gen_ppl(texts, judge, protocol, length) | varied


def _diversity(texts: list[str], tokenizer: str, length: int | None) -> dict[str, Score]:
    from harness.metrics.judge import load_tokenizer  # torch is slow to import

    encode = load_tokenizer(tokenizer).encode
    ids = [encode(text, add_special_tokens=False, verbose=False)[:length] for text in texts]
    settings = f"tokenizer:{tokenizer}" + (f"|length:{length}" if length else "")
    scores = diversity(ids)
    return {column: replace(score, signature=f"{score.signature}|{settings}") for column, score in scores.items()}


def _flatten(scores: dict[str, Score]) -> dict[str, Any]:
    record: dict[str, Any] = {}
    for column, score in scores.items():
        record |= score.columns(column)
    return record | {"signatures": {column: score.signature for column, score in scores.items()}}
