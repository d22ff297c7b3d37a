"""Times MBR and Gen PPL against plain library loops, by process CPU time on one thread.

    python -m benchmarks.scoring DATA [mbr] [gen_ppl] [real_lm1b]

DATA holds wmt14/newstest2014.en, xsum/gold-test-sentences.txt and lm1b/heldout_10-11.txt. `real_lm1b` is no
race: it scores real text with GPT-2 large under the MDLM protocol, and runs only when named.
"""

import argparse
import math
import random
import time
from collections.abc import Callable
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from rouge_score.rouge_scorer import RougeScorer
from sacrebleu.metrics import CHRF
from transformers import AutoModelForCausalLM

from harness.metrics.diversity import entropy, repetition
from harness.metrics.gen_ppl import gen_ppl
from harness.metrics.judge import load_auto_tokenizer, load_judge
from harness.metrics.mbr import select

JUDGE = "openai-community/gpt2"
LM1B = "lm1b/heldout_10-11.txt"


def read_lines(path: Path) -> list[str]:
    return path.read_text(encoding="utf-8").splitlines()


def timed(job: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    start = time.process_time()
    result = job(*arguments)
    return result, time.process_time() - start


def candidates_like(sentence: str, vocabulary: list[str], rng: random.Random) -> list[str]:
    """16 copies of a sentence, each with about 30% of its words replaced."""
    words = sentence.split()
    return [" ".join(rng.choice(vocabulary) if rng.random() < 0.3 else word for word in words) for _ in range(16)]


def plain_mbr(candidates: list[list[str]], similarity: Callable[[str, str], float]) -> list[int]:
    picks = []
    for texts in candidates:
        means = [fmean(similarity(text, other) for other in texts[:i] + texts[i + 1 :]) for i, text in enumerate(texts)]
        picks.append(means.index(max(means)))
    return picks


def select_in_batches(candidates: list[list[str]], similarity: str, size: int) -> list[int]:
    return [pick for at in range(0, len(candidates), size) for pick in select(candidates[at : at + size], similarity)]


def race_mbr(data: Path) -> None:
    chrf, rouge = CHRF(), RougeScorer(["rougeL"], use_stemmer=True)
    rng = random.Random(0)
    for name, file, similarity in (
        ("chrf", "wmt14/newstest2014.en", lambda text, other: chrf.sentence_score(text, [other]).score),
        ("rouge_l", "xsum/gold-test-sentences.txt", lambda text, other: rouge.score(other, text)["rougeL"].fmeasure),
    ):
        sentences = read_lines(data / file)
        vocabulary = " ".join(sentences).split()
        candidates = [candidates_like(sentence, vocabulary, rng) for sentence in sentences[:64]]
        expected, plain_seconds = timed(plain_mbr, candidates, similarity)
        for size in (1, 64):
            picks, seconds = timed(select_in_batches, candidates, name, size)
            print(
                f"MBR {name}, batch {size}: {seconds:.3f} s, plain {plain_seconds:.2f} s, "
                f"{plain_seconds / seconds:.0f}x; same picks: {picks == expected}"
            )


@torch.inference_mode()
def plain_gen_ppl(texts: list[str], model: Any, tokenizer: Any) -> float:
    total = count = 0
    for at in range(0, len(texts), 8):
        batch = tokenizer(texts[at : at + 8], padding=True, return_tensors="pt")
        scored = int(batch.attention_mask[:, 1:].sum())
        total += (
            scored * model(**batch, labels=batch.input_ids.masked_fill(batch.attention_mask == 0, -100)).loss.item()
        )
        count += scored
    return math.exp(total / count)


def race_gen_ppl(data: Path) -> None:

    texts = read_lines(data / LM1B)[:200]
    tokenizer = load_auto_tokenizer(JUDGE)
    tokenizer.pad_token = tokenizer.eos_token
    model = AutoModelForCausalLM.from_pretrained(JUDGE, dtype=torch.float32)
    load_judge(JUDGE)
    expected, plain_seconds = timed(plain_gen_ppl, texts, model, tokenizer)
    scores, seconds = timed(gen_ppl, texts, JUDGE)
    print(
        f"Gen PPL {scores['gen_ppl'].value:.4f} in {seconds:.1f} s, "
        f"plain {expected:.4f} in {plain_seconds:.1f} s, {plain_seconds / seconds:.2f}x"
    )


def score_real_lm1b(data: Path) -> None:
    bert = load_auto_tokenizer("google-bert/bert-base-uncased")
    boundary = bert.cls_token_id
    sentences = bert(read_lines(data / LM1B), add_special_tokens=False)["input_ids"]
    stream = [token for sentence in sentences for token in (*sentence, boundary)]
    rows = [[boundary, *stream[126 * row : 126 * (row + 1)], boundary] for row in range(192)]
    scores = gen_ppl(bert.batch_decode(rows), protocol="mdlm", length=128) | entropy(rows) | repetition(rows)
    for column, score in scores.items():
        print(f"Real LM1B {column}: {score.value:.2f} ({score.low:.2f} to {score.high:.2f})")


def main() -> None:
    jobs = {"mbr": race_mbr, "gen_ppl": race_gen_ppl, "real_lm1b": score_real_lm1b}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("jobs", nargs="*", default=["mbr", "gen_ppl"])
    arguments = parser.parse_args()
    if not set(arguments.jobs) <= set(jobs):
        parser.error(f"the jobs are {', '.join(jobs)}")
    torch.set_num_threads(1)
    for job in arguments.jobs:
        jobs[job](arguments.data)


if __name__ == "__main__":
    main()
