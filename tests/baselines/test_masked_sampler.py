from itertools import pairwise

import pytest
import torch
import torch.nn.functional as F
from scipy.stats import chi2
from toy import (
    COUNTABLE,
    DRAWS,
    PADDED,
    UNCONDITIONAL,
    every_sequence,
    padded_prompts,
    plain_logits,
    plain_transformer,
    sample,
    sample_many,
    toy,
    unpadded,
)

from baselines.masked.schedules import dream_counts
from baselines.masked.settings import MaskedSettings
from harness.data.text import Layout
from harness.errors import InputError
from harness.method import UNDECIDED
from harness.nn.prompt import Prompt

LONGER = Layout(vocab_size=11, prompt_length=7, length=12, eos_id=0, pad_id=1)
DREAM = {"shifted": True, "schedule": "dream"}
PROMPT = torch.tensor([2, 1])
NO_PROMPTS = Prompt(torch.empty(3, 0).long())


def network(method, layout=LONGER, sharper=1, **config):
    model = toy(method, layout, position_table=True, **config)
    model.backbone.head.weight *= sharper
    return model


def plain(model, prompt_row, row):
    """Logits [length, vocab_size] for one unpadded prompt, from plain arithmetic."""
    backbone, row = model.backbone, row.masked_fill(row == UNDECIDED, model.mask_id)
    if not backbone.causal:
        return plain_logits(backbone, prompt_row, row[None])[0]
    text = torch.cat([prompt_row, row])
    positions = torch.arange(len(text))
    x = (backbone.embedding(text) + backbone.positions(positions))[None]
    hidden = plain_transformer(backbone.transformer, x, positions, torch.ones(len(text), len(text), dtype=torch.bool))
    logits = F.linear(hidden[0], backbone.head.weight, backbone.head_bias).double()
    logits[:, model.mask_id] = -torch.inf
    return logits[(positions - int(model.shifted)).clamp(min=0)][len(prompt_row) :]


def steps_of(model, prompts, **settings):
    """For each row and call: the plain logits of its masks, and which of them the call committed."""
    trace = []
    tokens = sample(model, prompts, trace=trace.append, **settings)
    assert torch.equal(trace[-1], tokens) and (trace[-2] == UNDECIDED).any()
    for before, after in pairwise([torch.full_like(tokens, UNDECIDED), *trace]):
        for prompt_row, old, new in zip(unpadded(prompts), before, after, strict=True):
            masked = old == UNDECIDED
            assert torch.equal(old[~masked], new[~masked])
            if masked.any():
                yield plain(model, prompt_row, old)[masked], new[masked]


def scores(chances, order):
    top = chances.topk(2).values
    entropies = torch.distributions.Categorical(chances).entropy()
    return {"confidence": top[:, 0], "margin": top[:, 0] - top[:, 1], "entropy": -entropies}[order]


@pytest.mark.parametrize("method", ["mdlm", "masked_lm"])
def test_the_entropy_bound_commits_what_transformers_accepts(method):
    gemma = pytest.importorskip("transformers.models.diffusion_gemma.generation_diffusion_gemma")
    oracle, counts = gemma.EntropyBoundSampler(gemma.EntropyBoundSamplerConfig(0.7), 12, 11, 12), set()
    settings = {"entropy_bound": 0.7, "order": "entropy", "temperature": 0}
    for logits, new in steps_of(network(method, sharper=3), padded_prompts(), **settings):
        masks = torch.full((1, len(new)), UNDECIDED)
        assert torch.equal(new, oracle.accept_canvas(masks, logits.argmax(-1)[None], logits[None], 0)[0])
        counts.add(int((new != UNDECIDED).sum()))
    assert len(counts) > 2


@pytest.mark.parametrize(("order", "bound"), [("confidence", 1.0), ("margin", 2.0), ("confidence", 0.0)])
def test_the_entropy_bound_commits_the_longest_run_that_the_paper_allows(order, bound):
    settings = {"entropy_bound": bound, "order": order, "temperature": 0}
    for logits, new in steps_of(network("masked_lm", sharper=2), padded_prompts(), **settings):
        ranked = scores(logits.softmax(-1), order).argsort(descending=True).tolist()
        own = (-scores(logits.softmax(-1), "entropy"))[ranked].tolist()
        count = max(k for k in range(1, len(own) + 1) if sum(own[:k]) - max(own[:k]) <= bound)
        assert (new != UNDECIDED).nonzero().flatten().tolist() == sorted(ranked[:count])


@pytest.mark.parametrize(("config", "temperature"), [({}, 1), (DREAM, 3)])
def test_only_dream_scores_after_the_temperature(config, temperature):
    settings = {"steps": 5, "order": "entropy", "temperature": 3}
    for logits, new in steps_of(network("masked_lm", sharper=3, **config), padded_prompts(), **settings):
        ranked, committed = scores((logits / temperature).softmax(-1), "entropy").argsort(), new != UNDECIDED
        assert committed[ranked].tolist() == sorted(committed.tolist())


def test_a_shifted_network_without_a_prompt_predicts_its_first_token_from_itself():
    model = network("masked_lm", UNCONDITIONAL, **DREAM)
    expected = plain(model, NO_PROMPTS.tokens[0], torch.full((6,), UNDECIDED)).argmax(-1)
    assert torch.equal(sample(model, NO_PROMPTS, steps=1, temperature=0)[0], expected)


def revealed_counts(model, **settings):
    trace = []
    sample(model, padded_prompts([3]), trace=trace.append, temperature=0, **settings)
    return torch.stack(trace).ne(UNDECIDED).sum((1, 2)).diff(prepend=torch.zeros(1).long()).tolist()


@pytest.mark.parametrize(
    ("config", "settings", "counts"),
    [
        ({}, {"steps": 7, "block": 4}, [2, 1, 1, 2, 2, 2, 2]),
        ({}, {"threshold": 0, "block": 6, "cache": "dual"}, [6, 6]),
        ({}, {"threshold": 0, "steps": 3}, [12]),
        (DREAM, {"threshold": 0, "steps": 3}, [4, 4, 4]),
        (DREAM, {"threshold": 0}, [12]),
        (DREAM, {"threshold": 0, "block": 6, "cache": "prefix"}, [1, 5, 1, 5]),
        (DREAM, {"steps": 8, "block": 6, "cache": "dual"}, [1, 1, 1, 3] * 2),
        (DREAM, {"steps": 2, "block": 6, "cache": "dual"}, [6, 6]),
        (DREAM, {"block": 1, "cache": "dual"}, [1] * 12),
    ],
)
def test_each_call_commits_its_count(config, settings, counts):
    assert revealed_counts(network("masked_lm", **config), **settings) == counts


@pytest.mark.parametrize(("masks", "steps"), [(256, 256), (512, 100), (31, 32), (5, 1)])
def test_dreams_counts_are_those_of_its_tensor_arithmetic(masks, steps):
    times, left, expected = torch.linspace(1, 1e-3, steps + 1), torch.tensor(masks), []
    for step in range(steps):
        expected.append(int(left / 1 * (1 - times[step + 1] / times[step])) if step < steps - 1 else int(left))
        left = left - expected[-1]
    assert dream_counts(masks, steps, 0) == expected


@pytest.mark.parametrize(
    ("method", "layout", "settings"),
    [
        ("mdlm", PADDED, {"steps": 4, "guidance": 1}),
        ("mdlm", UNCONDITIONAL, {"steps": 6, "order": "margin"}),
        ("masked_lm", PADDED, {"steps": 6, "remask": 0.5, "guidance": 1}),
        ("masked_lm", UNCONDITIONAL, {"entropy_bound": 0.1}),
    ],
)
def test_a_cache_is_exact_in_one_layer_alone(method, layout, settings):
    """There, a token's keys and values follow from that token, so none goes stale."""
    prompts = padded_prompts([5, 1, 3] * 9) if layout.prompt_length else Prompt(torch.empty(27, 0).long())
    for depth in (1, 3):
        model = network(method, layout, sharper=2, depth=depth)
        exact, *cached = (sample(model, prompts, block=3, cache=each, **settings) for each in (None, "prefix", "dual"))
        assert torch.equal(cached[0], exact) or depth > 1
        assert torch.equal(cached[1], exact) == (depth == 1)


def remasking_fit(model, trace, signals, sigma_of):
    """The p-value of all moves in `trace` under ReMDM's posterior, grouped by step, state and position.

    `sigma_of` takes the step, the most that sigma may be, and each token's probability when it was revealed.
    """
    states, trust, squares, freedom = every_sequence(4, 3), torch.zeros(DRAWS, 3).double(), 0.0, 0
    predictions = plain_logits(model.backbone, PROMPT, states).softmax(-1)
    trace = [each.masked_fill(each == UNDECIDED, 3) for each in (torch.full((DRAWS, 3), 3), *trace)]
    for step, ((before, after), (now, following)) in enumerate(zip(pairwise(trace), pairwise(signals), strict=True)):
        state, masked = before @ torch.tensor([16, 4, 1]), before == 3
        most = min(1, (1 - following) / now) if now else 1
        sigma = (sigma_of(step, most, trust.masked_fill(masked, torch.inf)) + torch.zeros_like(trust))[..., None]
        stays, predicted, mask = (1 - following - sigma * now) / (1 - now), predictions[state], torch.eye(4)[3]
        from_mask = F.pad(predicted, (0, 1)) * (1 - stays) + mask * stays
        chances = torch.where(masked[..., None], from_mask, F.one_hot(before, 4) * (1 - sigma) + mask * sigma)
        trust = torch.where(masked, predicted.gather(-1, after.clamp(max=2)[..., None])[..., 0], trust)
        seen, expected = (
            torch.zeros(64, 3, 4).double().index_add(0, state, each.double()) for each in (F.one_hot(after, 4), chances)
        )
        if seen[expected < 1e-9].any():
            return 0.0
        common = expected >= 5
        squares += float(((seen - expected).square() / expected)[common].sum())
        freedom += int(common.sum() - (common == (expected > 1e-9)).all(-1)[common.any(-1)].sum())
    return chi2.sf(squares, freedom)


EVEN = [0, 0.25, 0.5, 0.75, 1]
REMASKINGS = {
    "cap": (0.6, EVEN, lambda step, most, _: min(0.6, most)),
    "rescale": (0.6, EVEN, lambda step, most, _: 0.6 * most),
    "confidence": (1, EVEN, lambda step, most, trust: most * (-trust).softmax(-1).nan_to_num()),
    "loop": (0.1, [0, 0.5, 0.9, 0.9, 1], lambda step, most, _: 0.1 * (step == 2)),
}
MISTAKES = {
    "cap": REMASKINGS["rescale"][2],
    "rescale": REMASKINGS["cap"][2],
    "confidence": lambda step, most, trust: most * trust.nan_to_num(posinf=-torch.inf).softmax(-1).nan_to_num(),
    "loop": lambda step, most, _: 0.05 * (step == 2),
}


@pytest.mark.parametrize("schedule", REMASKINGS)
def test_every_move_follows_remdms_posterior(schedule):
    model, trace, (eta, signals, sigma_of) = network("mdlm", COUNTABLE, depth=1), [], REMASKINGS[schedule]
    sample_many(model, PROMPT, trace=trace.append, steps=4, remask=eta, remask_schedule=schedule)
    assert remasking_fit(model, trace, signals, sigma_of) > 1e-3
    assert remasking_fit(model, trace, signals, MISTAKES[schedule]) < 1e-6


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"threshold": 0.9, "entropy_bound": 0.1}, "give one of them"),
        ({"threshold": 0.9, "order": "ancestral"}, "needs the order confidence"),
        ({"remask": 0.1, "order": "margin"}, "needs the order ancestral"),
        ({"remask_schedule": "loop"}, "give `remask` too"),
        ({"block": 5}, "does not divide the length, 12"),
        ({"block": 24}, "does not divide the length, 12"),
        ({"block": 3, "steps": 3}, "4 blocks need a step each"),
    ],
)
def test_settings_that_cannot_run_are_refused(settings, cause):
    with pytest.raises(InputError, match=cause):
        sample(network("mdlm"), padded_prompts(), **MaskedSettings.parse(settings, "settings").model_dump())
