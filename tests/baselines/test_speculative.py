from dataclasses import replace

import pytest
import torch
from toy import (
    AR_KINDS,
    COUNTABLE,
    DRAWS,
    PADDED,
    assert_drawn_from,
    every_sequence,
    guided,
    next_token_logits,
    padded_prompts,
    sample,
    seeded,
    toy,
)

from harness.kernels.categorical import Shaping, probabilities
from harness.method import Batch
from harness.nn.prompt import Prompt


def until_eos(rows):
    return [row[: row.index(0)] if 0 in row else row for row in rows.tolist()]


def with_a_fair_draft(model):
    """The draft is the target with its last block left out, so it is right often but not always."""
    model.draft.load_state_dict(model.target.state_dict(), strict=False)
    return model


def tallied(model, prompt, **settings):
    counts = []
    batch = Batch(prompt, seeded(), tally=lambda name, hits, tries: counts.append((int(hits), int(tries))))
    return model.sample(batch, model.settings_type(**settings)), *map(sum, zip(*counts, strict=True))


@pytest.mark.parametrize(("layout", "config"), AR_KINDS)
@pytest.mark.parametrize(("lookahead", "guidance", "packed"), [(1, 0, True), (3, 1.5, True), (4, 0, False)])
def test_greedy_tokens_are_those_of_ar(layout, config, lookahead, guidance, packed):
    layout = replace(layout, length=40, packed=packed)
    model, prompt = with_a_fair_draft(toy("speculative", layout, seed=3, **config)), padded_prompts(layout=layout)
    settings = {"temperature": 0, "guidance": guidance if layout.prompt_length else 0}
    ours, plain = sample(model, prompt, lookahead=lookahead, **settings), sample(model.target, prompt, **settings)
    assert torch.equal(ours, plain) if packed else until_eos(ours) == until_eos(plain)


@pytest.mark.parametrize("settings", [{"lookahead": 1}, {"lookahead": 2, "guidance": 1}, {"lookahead": 4, "top_k": 2}])
def test_drawn_outputs_follow_the_chain_rule_of_the_target(settings):
    model, prompt_row, outputs = toy("speculative", COUNTABLE), torch.tensor([2, 1]), every_sequence(3, 3)

    def chain(own):
        scale = settings.get("guidance", 0)
        logits = guided(lambda row: next_token_logits(own, row, outputs), prompt_row, COUNTABLE, scale)
        return (
            probabilities(logits, Shaping(top_k=settings.get("top_k", 0))).gather(2, outputs[..., None]).prod(1)[:, 0]
        )

    rows, hits, tries = tallied(model, Prompt(prompt_row.repeat(DRAWS, 1)), **settings)
    assert_drawn_from(rows, chain(model.target), 3, [chain(model.draft)])
    assert 0 < hits < tries


def test_the_acceptance_rate_is_the_overlap_of_the_two_distributions():
    layout, prompt_row = replace(COUNTABLE, length=1), torch.tensor([2, 1])
    model = toy("speculative", layout)
    target, draft = (
        next_token_logits(each, prompt_row, prompt_row[None, :1]).softmax(-1) for each in (model.target, model.draft)
    )
    _, hits, tries = tallied(model, Prompt(prompt_row.repeat(DRAWS, 1)), lookahead=3)
    assert tries == DRAWS
    assert hits / tries == pytest.approx(float(torch.minimum(target, draft).sum()), abs=0.015)


def test_a_draft_equal_to_its_target_is_always_accepted():
    layout = replace(PADDED, length=12, packed=True)
    model = with_a_fair_draft(toy("speculative", layout, draft_depth=2))
    _, hits, tries = tallied(model, padded_prompts(layout=layout), lookahead=3, temperature=0)
    assert hits == tries == 3 * 9  # three rounds a row, each of three proposals and one token more
