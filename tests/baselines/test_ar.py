from dataclasses import replace

import pytest
import torch
from toy import (
    AR_KINDS,
    COUNTABLE,
    PADDED,
    assert_drawn_from,
    every_sequence,
    guided,
    next_token_logits,
    padded_prompts,
    penalised,
    sample,
    sample_many,
    toy,
    unpadded,
)

from harness.method import UNDECIDED
from harness.nn.prompt import Prompt


@pytest.mark.parametrize(("layout", "config"), AR_KINDS)
@pytest.mark.parametrize(
    "settings", [{}, {"guidance": 1.5}, {"frequency_penalty": 2, "frequency_deficit": 1, "adjacency_penalty": 3}]
)
def test_each_cached_greedy_token_is_the_best_of_an_uncached_pass(layout, config, settings):
    layout = replace(layout, length=40, packed=True)  # long enough to read the cache through two windows
    model, prompt = toy("ar", layout, **config), padded_prompts(layout=layout)
    model.picker.unigram.copy_(torch.arange(11) / 55)
    scale = settings.get("guidance", 0) if layout.prompt_length else 0
    settings = settings | {"guidance": scale, "temperature": 0}
    penalties = model.settings_type(**settings).penalties
    for prompt_row, tokens in zip(unpadded(prompt), sample(model, prompt, **settings), strict=True):
        logits = guided(lambda row, own=tokens: next_token_logits(model, row, own[None]), prompt_row, layout, scale)[0]
        scores = [penalised(logits[at], tokens[:at].tolist(), model.picker.unigram, 40, penalties) for at in range(40)]
        assert torch.equal(tokens, torch.stack(scores).argmax(1))


@pytest.mark.parametrize(("temperature", "guidance"), [(1.0, 0), (1.5, 0), (1.0, 1)])
def test_outputs_follow_the_chain_rule(temperature, guidance):
    model, prompt_row, outputs = toy("ar", COUNTABLE), torch.tensor([2, 1]), every_sequence(3, 3)

    def exact(temperature, guidance):
        logits = guided(lambda row: next_token_logits(model, row, outputs), prompt_row, COUNTABLE, guidance)
        return (logits / temperature).softmax(-1).gather(-1, outputs[..., None]).prod(1)[:, 0]

    drawn = sample_many(model, prompt_row, temperature=temperature, guidance=guidance)
    rivals = exact(temperature * 0.8, guidance), exact(temperature, guidance + 1)
    assert_drawn_from(drawn, exact(temperature, guidance), 3, rivals)


def traced(eos_bias, layout=PADDED, **request):
    """The outputs of a model of 40 tokens, and its state after each call."""
    model, steps = toy("ar", replace(layout, length=40)), []
    model.backbone.head_bias[0] += eos_bias
    return sample(model, padded_prompts(), trace=steps.append, **request), steps


def test_sampling_stops_when_the_last_row_ends():
    tokens, steps = traced(eos_bias=1)
    ends = [row.index(0) + 1 for row in tokens.tolist()]
    assert min(ends) < len(steps) == max(ends) < 40
    for count, step in enumerate(steps, 1):
        assert torch.equal(step[:, :count], tokens[:, :count])
        assert (step[:, count:] == UNDECIDED).all()


@pytest.mark.parametrize("eos_bias", [-100, 100])
def test_reference_lengths_replace_eos(eos_bias):
    assert len(traced(eos_bias, reference_lengths=torch.tensor([2, 9, 4]))[1]) == 9


def test_eos_ends_nothing_in_packed_rows():
    assert len(traced(eos_bias=100, layout=replace(PADDED, packed=True))[1]) == 40


@pytest.mark.parametrize(("layout", "config"), AR_KINDS)
@pytest.mark.parametrize("packed", [False, True])
def test_the_loss_is_the_mean_surprise_up_to_the_first_eos(layout, config, packed):
    model, prompt = toy("ar", replace(layout, packed=packed), **config), padded_prompts(layout=layout)
    targets = torch.tensor([[4, 5, 0, 1, 1, 1], [0, 1, 1, 1, 1, 1], [3, 9, 2, 2, 7, 8]])
    surprises = [
        -next_token_logits(model, prompt_row, row[None])[0].log_softmax(-1)[at, row[at]]
        for prompt_row, row, counted in zip(unpadded(prompt), targets, (6, 6, 6) if packed else (3, 1, 6), strict=True)
        for at in range(counted)
    ]
    assert float(model.loss(prompt, targets)) == pytest.approx(float(torch.stack(surprises).mean()), rel=1e-5)


def test_the_seed_decides_the_outputs():
    model, prompt = toy("ar", COUNTABLE), Prompt(torch.ones(50, 2, dtype=torch.long))
    first, again, other = (sample(model, prompt, seed) for seed in (1, 1, 2))
    assert torch.equal(first, again)
    assert not torch.equal(first, other)
