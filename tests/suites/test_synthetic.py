"""The made-up prompts of the speed suite."""

import json

import numpy as np
import pytest

from harness.errors import InputError
from harness.suite.file import load_suite
from suites.tasks.synthetic import Synthetic


def test_every_id_of_the_stand_in_bpe_has_text_and_each_word_is_one_token():
    task = Synthetic(name="t", vocab_size=2000, prompt_length=50, length=9, prompt_tokens=(3, 50), target_tokens=(2, 9))
    codec, examples = task.codec(), task.examples("test", 200)
    assert codec.tokenizer.get_vocab_size() == 2000
    assert all(codec.decode([[token] for token in range(2, 2000)]))
    prompts = codec.encode_prompts([each.input for each in examples])
    assert prompts.lengths.tolist() == [len(each.input.split()) for each in examples]
    assert codec.decode([prompts.tokens[0, : prompts.lengths[0]].tolist()]) == [examples[0].input]
    assert np.quantile(prompts.lengths, [0, 0.25, 0.5, 1]) == pytest.approx([3, 14.75, 26.5, 50], abs=1)
    assert abs(np.corrcoef(prompts.lengths, np.arange(200))[0, 1]) < 0.2
    targets = codec.encode_targets([each.reference for each in examples])
    assert (targets.lengths.min(), targets.lengths.max(), targets.truncated) == (2, 9, 0)


def test_lengths_past_the_layout_are_refused():
    with pytest.raises(InputError, match="prompt_tokens must rise, and end at 5 or less"):
        Synthetic.parse({"name": "t", "vocab_size": 300, "length": 4, "prompt_length": 5, "prompt_tokens": [1, 6]}, "t")


def test_the_speed_suites_articles_are_about_as_long_as_real_ones(shared):
    rows = [json.loads(line) for line in (shared / "data/xsum/test_1000.jsonl").read_text().splitlines()]
    real = np.mean([min(1.3 * len(row["document"].split()), 512) for row in rows])  # GPT-2 tokens a word
    examples = load_suite("speed").make_task("ncm-xsum").examples("test", 64)
    assert np.mean([len(each.input.split()) for each in examples]) == pytest.approx(real, rel=0.05)


@pytest.mark.parametrize(("has_gpu", "samples"), [(True, 1024), (False, 16)])
def test_on_cpu_applies_only_without_a_gpu_and_yields_to_the_command_line(monkeypatch, has_gpu, samples):
    monkeypatch.setattr("torch.cuda.is_available", lambda: has_gpu)
    assert load_suite("speed").samples == samples
    assert load_suite("speed", [("samples", 32)]).samples == 32
