"""Whole runs of tiny models that bring their own tokenizers."""

import json
from collections import Counter
from copy import deepcopy

import pytest
import torch
from commands import measure, write_suite
from judges import EOS, WORDS, as_texts, random_rows, save_judge
from scipy.stats import entropy
from tokenizers import Regex, Tokenizer, models, pre_tokenizers
from transformers import AutoTokenizer, PreTrainedTokenizerFast

from harness.errors import InputError
from harness.metrics.mauve import mauve
from harness.runner.plan import make_plan
from harness.store.folder import records
from harness.store.protocol import comparison_terms, protocol
from harness.suite.file import load_suite

QUESTIONS, LENGTH = as_texts(random_rows([3, 2, 1])), 8
TASK = {"kind": "pairs", "test": "questions.jsonl", "source": "q", "target": "a", "prompt_length": 8, "length": LENGTH}
GREEDY = {"temperature": 0}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """`words` has a chat template. Each token of `doubles` is two of its tokens."""
    folder = tmp_path_factory.mktemp("text-runs")
    (folder / "questions.jsonl").write_text("\n".join(json.dumps({"q": each, "a": "b c"}) for each in QUESTIONS))
    for name in "words", "doubles":
        save_judge(folder / name, "gpt2")
    (folder / "words/chat_template.jinja").write_text("s {{ messages[0].content }} r")
    vocabulary = {f"{word} a": index for index, word in enumerate(WORDS)} | {"<eos>": EOS}
    doubles = Tokenizer(models.WordLevel(vocabulary, unk_token="a a"))
    doubles.pre_tokenizer = pre_tokenizers.Split(Regex(r"\w \w"), "removed", invert=True)
    PreTrainedTokenizerFast(tokenizer_object=doubles, eos_token="<eos>").save_pretrained(folder / "doubles")
    return folder


def run(folder, out, models, **task):
    return measure(write_suite(folder, models, task=task, samples=3, batch_sizes=1, repeats=1), out)


def test_outputs_are_those_of_generate_and_a_stop_ends_the_calls(folder, tmp_path):
    tokenizer, model, whole = AutoTokenizer.from_pretrained(folder / "words"), save_judge(tmp_path, "gpt2")[1], []
    for question in QUESTIONS:
        ids = torch.tensor([tokenizer.apply_chat_template([{"role": "user", "content": f"q {question}"}])["input_ids"]])
        written = model.generate(ids, max_new_tokens=LENGTH, do_sample=False, pad_token_id=EOS)[0, ids.shape[1] :]
        whole.append(tokenizer.decode(written).split())
    stop = " " + " ".join(whole[0][2:4])
    calls = [next((n for n in range(LENGTH) if stop in " ".join(row[:n])), len(row)) for row in whole]
    expected = [" ".join(row).split(stop)[0].removesuffix("<eos>").strip() for row in whole]
    own = {"weights": "words", "settings": GREEDY}
    models = {"tuned": own, "theirs": own | {"method": "causal_lm"}}
    found = run(folder, tmp_path / "run", models, **TASK, template="q {source}", chat=True, stop=stop)
    assert list(found.samples["output"]) == expected * 2 and calls[0] <= 4
    tokens = len(" ".join(expected).split())
    for cell in records(found.results):
        assert (cell["status"], cell["nfe"], cell["tokens"]) == ("ok", sum(calls) / 3, tokens / 3)
        assert cell["tokens_per_second"] == tokens / cell["seconds"]


def test_models_with_different_tokenizers_are_compared_on_text(folder, tmp_path):
    models = {name: {"weights": name, "settings": GREEDY} for name in ("words", "doubles")}
    found = run(folder, tmp_path, models, **TASK)
    assert any("tokenizers differ" in note for note in found.info["notes"])
    for cell in records(found.results):
        texts = found.samples.query(f"cell == {cell['cell']}")["output"]
        in_words = [entropy(list(Counter(text.split()).values())) for text in texts]
        assert cell["entropy"] == pytest.approx(sum(in_words) / 3)


def test_real_text_needs_no_tokenizer_but_the_judges(folder, tmp_path):
    real, judge = as_texts(random_rows([5] * 3)), str(folder / "words")
    (folder / "real.txt").write_text("\n".join(real))
    task = {"kind": "texts", "test": "real.txt", "length": LENGTH, "judge": judge, "scores": ["mauve", "gen_ppl"]}
    found = run(folder, tmp_path, {"doubles": {"weights": "doubles"}}, **task)
    assert found.info["task"]["metric"] == "mauve" and found.results["gen_ppl"][0] > 1
    assert found.results["mauve"][0] == mauve(list(found.samples["output"]), real, judge)["mauve"].value
    assert any("in the real text's tokens" in note for note in found.info["notes"])


def test_a_key_that_is_switched_off_is_as_good_as_absent(folder, tmp_path):
    plain = run(folder, tmp_path, {"words": {"weights": "words"}}, **TASK)
    older, chatting = deepcopy(plain), deepcopy(plain)
    for key in "template", "shots", "chat", "stop", "answer", "strict_answer":
        del older.info["suite"]["task"][key]
    chatting.info["models"]["words"]["chat"] = "s <the prompt> r"
    assert comparison_terms(older) == comparison_terms(plain) != comparison_terms(chatting)
    assert protocol(older) == protocol(plain) and "task.stop" not in protocol(plain)


def test_random_weights_are_credited_with_the_references_tokens(folder, tmp_path):
    tokenizer = {"hub": "words", "eos": "<eos>", "pad": "<eos>"}
    models = {"ar": {"weights": "random", "config": {"depth": 1, "width": 8, "heads": 2}}}
    assert run(folder, tmp_path, models, **TASK, tokenizer=tokenizer).results["tokens"][0] == 2


@pytest.mark.parametrize(
    ("model", "message"),
    [({"weights": "random"}, r"task\.tokenizer is needed"), ({"weights": "doubles", "chat": True}, "no chat template")],
)
def test_what_a_model_lacks_is_named(folder, model, message):
    with pytest.raises(InputError, match=message):
        make_plan(load_suite(str(write_suite(folder, {"ar": model}, task=TASK, batch_sizes=1))))
