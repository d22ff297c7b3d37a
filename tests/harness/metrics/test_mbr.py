import random
from statistics import fmean

import pytest
import sacrebleu
from rouge_score.rouge_scorer import RougeScorer

from harness.errors import InputError
from harness.metrics.mbr import select

ROUGE = RougeScorer(["rougeL"], use_stemmer=True)
ORACLES = {
    "chrf": lambda text, other: sacrebleu.sentence_chrf(text, [other]).score,
    "rouge_l": lambda text, other: ROUGE.score(other, text)["rougeL"].fmeasure,
    "exact": lambda text, other: text == other,
}
WORDS = ["a", "A", "the", "run", "runs", "running", "cat", "cats", "aaaa", "£", "🙂", "7", ".", "it's", "\t"]


def plain_pick(texts, similarity):
    means = [fmean(similarity(text, other) for other in texts[:i] + texts[i + 1 :]) for i, text in enumerate(texts)]
    return means.index(max(means))


@pytest.mark.parametrize("similarity", ORACLES)
@pytest.mark.parametrize("most_words", [2, 14])
def test_picks_equal_a_plain_loop(similarity, most_words):
    rng = random.Random(most_words)
    words = WORDS if similarity == "rouge_l" else [*WORDS, "café", "猫"]  # rouge-score drops those letters
    candidates = []
    for _ in range(80):
        pool = [" ".join(rng.choices(words, k=rng.randint(0, most_words))) for _ in range(10)]
        candidates.append(rng.choices(pool, k=rng.choice([2, 3, 5, 8, 16])))
    assert select(candidates, similarity) == [plain_pick(texts, ORACLES[similarity]) for texts in candidates]


@pytest.mark.parametrize("similarity", ORACLES)
def test_lone_empty_and_tied_candidates(similarity):
    candidates = [["only"], ["", "", ""], ["x", "y", "z"], ["", "b c", "d", "b c"]]
    assert select(candidates, similarity) == [0, 0, 0, 1]
    assert select([], similarity) == []


def test_the_candidate_is_the_hypothesis():
    # chrF weighs recall above precision, so the text that holds the other wins.
    assert select([["a small dog", "a small dog barks"]], "chrf") == [1]


@pytest.mark.parametrize(
    "texts",
    [["поезд ушёл", "кошка спит дома", "кошка спит", "спит пёс"], ["火车走了", "猫在家睡觉", "猫在睡觉", "狗在睡"]],
)
def test_rouge_selects_by_the_words_of_any_script(texts):
    assert select([texts], "rouge_l") == [2]


def test_unknown_similarity():
    with pytest.raises(InputError, match="chrf, rouge_l or exact"):
        select([["a"]], "bleu")
