"""Templates, shots and extracted answers of `pairs`."""

import json

import pytest

from harness.errors import InputError
from harness.metrics.mbr import select
from harness.metrics.scoring import score_files
from harness.task import Example
from suites.tasks.pairs import Pairs

KEYS = {"name": "sums", "source": "q", "target": "a", "prompt_length": 32, "length": 8, "template": "Q: {source} A:"}


@pytest.fixture
def sums(tmp_path):
    path = tmp_path / "sums.jsonl"
    path.write_text("\n".join(json.dumps({"q": f"{{{n}}}+1", "a": str(n + 1)}) for n in range(20)))
    return lambda **keys: Pairs.parse(KEYS | {"data": str(path)} | keys, "task")


def test_a_template_holds_the_input_as_it_is(sums):
    task = sums(template="{source} in \\boxed{{}}\n", shots=1)
    assert task.examples("test", 1)[0].input.endswith("+1 in \\boxed{}\n15\n\n{18}+1 in \\boxed{}\n")
    assert sums().prepare_prompt(" 2+2 ") == "Q: 2+2 A:"


def test_no_shot_gives_an_answer_away(sums):
    for example in sums(shots=16).examples("test", None):
        assert example.input.count("A:") == 17 and not any(f"{{{n}}}+1 A: " in example.input for n in range(16, 20))
    task = sums(shots=19)
    for example in task.with_input(task.data).examples("test", None):
        assert example.input.count("A:") == 20 and f"A: {example.reference}\n" not in example.input
    with pytest.raises(InputError, match=r"19 shots need as many other training pairs, and there are 16"):
        task.examples("test", 1)


def test_a_model_trains_on_the_template_and_is_held_to_it(sums):
    plain, templated = (sums(tokenizer={"bpe": 258}, template=each) for each in ("{source}", "Q: {source} A:"))
    for task, first in (plain, "{0}+1"), (templated, "Q: {0}+1 A:"):
        codec = task.codec()
        assert codec.decode(task.training_set(codec).prompts[:1].tolist()) == [first]
    assert plain.terms().form != templated.terms().form != sums(shots=1).terms().form


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"template": "Q:"}, "has no {source}"),
        ({"template": "{source} {target}"}, "it has {target}"),
        ({"template": "{source.__class__}"}, "it has {source.__class__}"),
        ({"template": "{source} }"}, "single brace"),
        ({"stop": [""]}, "stop"),
        ({"answer": "(\\d+)"}, "add it to `scores`"),
        ({"scores": "exact", "answer": "("}, "not a regular expression"),
        ({"scores": "exact", "answer": "\b[A-D]"}, "single quotes"),
    ],
)
def test_a_mistake_is_named(sums, keys, message):
    with pytest.raises(InputError, match=message):
        sums(**keys)


@pytest.mark.parametrize(
    ("answer", "output", "reference", "right"),
    [
        ({}, " Paris\n", "Paris", True),
        ({}, "Paris.", "Paris", False),
        ({}, "", "", False),
        (r"\d+", "2 and 2 is 4", "4", True),
        (r"is (\d+)", "it is 4", "the sum is 4", True),
        (r"is (\d+)", "4", "4", False),
        ({"pattern": r"\d+", "match": "first"}, "2 and 2 is 4", "4", False),
    ],
)
def test_exact(sums, answer, output, reference, right):
    assert (
        sums(scores="exact", answer=answer).score([Example("", reference)], [output], [[]])["exact"].value
        == 100 * right
    )


def test_candidates_vote_on_their_answers(sums):
    candidates = [["no", "no", "no", "it is 3", "so 4", "4, then"], ["no", "no", "7"]]
    assert select(candidates, sums(scores="exact", answer=r"\d+").similarity) == [4, 2]


def test_the_score_command_takes_a_pattern(tmp_path):
    (tmp_path / "own").write_text("so 4\nso 5\n")
    (tmp_path / "right").write_text("4\n6\n")
    assert score_files("exact", tmp_path / "own", [tmp_path / "right"], pattern=r"\d+")["exact"] == 50
