"""Speculative decoding between two models that were saved apart."""

import pytest
import torch
from saved_models import (
    CPU,
    GROUPED,
    LENGTHS,
    PROMPTS,
    assert_same_as_transformers,
    edit,
    sample,
    save,
    save_words,
    task,
)
from toy import DRAWS, assert_drawn_from, every_sequence, seeded

from baselines.speculative import SpeculativeSettings
from harness.engine.engine import Engine
from harness.errors import InputError
from harness.measure.audit import audit
from harness.method import Batch
from harness.nn.prompt import Prompt, make_prompt
from harness.weights.opening import open_checkpoint, with_draft

GREEDY = SpeculativeSettings(temperature=0)


def pair(folder, methods=(None, None), lengths=()):
    parts = zip(("target", "draft"), methods, strict=True)
    return with_draft(*(open_checkpoint(str(folder / each), way, task(*lengths)) for each, way in parts), None, "")


def save_pair(folder, model_type="llama", words=50, **options):
    """The draft is the target with noise, so it is right often but not always."""
    target, draft = (save(folder / each, model_type, **GROUPED | options) for each in ("target", "draft"))
    for parameter in draft.parameters():
        parameter.data += 0.04 * torch.randn_like(parameter)
    draft.save_pretrained(folder / "draft")
    for each in ("target", "draft"):
        save_words(folder / each, words)
    return target, draft


@pytest.mark.parametrize(
    ("model_type", "methods", "options"),
    [
        ("llama", ("ar", "ar"), {}),
        ("llama", ("ar", "causal_lm"), {}),
        ("gpt2", ("causal_lm", "ar"), {"max_position_embeddings": 19}),  # not one position to spare
        ("mistral", (None, None), {"sliding_window": 4}),
    ],
)
def test_greedy_tokens_are_the_targets_own(tmp_path, model_type, methods, options):
    target, _ = save_pair(tmp_path, model_type, **options)
    checkpoint = pair(tmp_path, methods)
    model, counts = checkpoint.build(), []
    batch = Batch(make_prompt(PROMPTS, LENGTHS, model.layout), tally=lambda _, *each: counts.append(each))
    with torch.inference_mode():
        assert_same_as_transformers(model.sample(batch, GREEDY), target)
    hits, tries = map(sum, zip(*counts, strict=True))
    assert 0 < hits < tries
    assert len(checkpoint.remarks) == 2 - methods.count("ar")
    calls = audit(Engine(model, "eager", "float32", CPU), lambda: sample(model, GREEDY)).calls
    assert (calls["generator"], calls["draft"]) == (3 * len(counts), 3 * 3 * len(counts))


def test_rows_in_lockstep_follow_the_chain_rule_of_the_target(tmp_path):
    target = save(tmp_path / "target", "llama", vocab_size=8, **GROUPED | {"initializer_range": 0.1})
    draft = save(tmp_path / "draft", "gpt2", vocab_size=8, initializer_range=0.1)
    for each in ("target", "draft"):
        save_words(tmp_path / each, 8)
    model, outputs = pair(tmp_path, (None, "causal_lm"), (1, 2, True)).build(), every_sequence(8, 2)

    def chain(own):
        logits = own(torch.cat([torch.full((len(outputs), 1), 3), outputs[:, :-1]], 1)).logits
        return logits.softmax(-1).gather(2, outputs[..., None]).prod(1)[:, 0]

    with torch.inference_mode():
        rows = model.sample(Batch(Prompt(torch.full((DRAWS, 1), 3)), seeded()), SpeculativeSettings(lookahead=1))
        assert_drawn_from(rows, chain(target), 8, [chain(draft)])


@pytest.mark.parametrize("draft_size", [40, 60])
def test_tables_may_be_padded_to_different_sizes(tmp_path, draft_size):
    target, _ = save_pair(tmp_path, words=40)
    save(tmp_path / "draft", "llama", vocab_size=draft_size, **GROUPED)
    assert_same_as_transformers(sample(pair(tmp_path).build(), GREEDY), target)


def test_a_second_eos_and_a_stop_string_end_a_row(tmp_path):
    save_pair(tmp_path)
    endless = sample(pair(tmp_path).build(), GREEDY)
    model = pair(tmp_path).build()
    batch = Batch(make_prompt(PROMPTS, LENGTHS, model.layout), stops_at=lambda ids, new: len(ids) >= 2)
    with torch.inference_mode():
        stopped = model.sample(batch, GREEDY)
    assert torch.equal(stopped[:, :2], endless[:, :2]) and (stopped[:, 5:] == 1).all() and (endless[:, 5:] != 1).any()
    row = endless[0].tolist()
    edit(tmp_path / "target/generation_config.json", eos_token_id=[1, row[3]])
    end = row.index(row[3])
    assert sample(pair(tmp_path).build(), GREEDY)[0].tolist() == row[:end] + [1] * (12 - end)


def test_pairs_that_cannot_work_are_refused(tmp_path):
    save_pair(tmp_path)
    with pytest.raises(InputError, match="name the other as its `draft`"):
        open_checkpoint(str(tmp_path / "target"), "speculative", task())
    with pytest.raises(InputError, match="mdlm takes no draft"):
        with_draft(None, None, "mdlm", "")
    save(tmp_path / "draft", "mamba")
    with pytest.raises(InputError, match="cannot take back a rejected token"):
        pair(tmp_path).count_parameters()
    save_words(tmp_path / "draft", 49)
    with pytest.raises(InputError, match="another tokenizer"):
        pair(tmp_path)
