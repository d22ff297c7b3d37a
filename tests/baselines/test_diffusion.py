import math
from collections import defaultdict
from functools import cache
from itertools import pairwise, product

import pytest
import torch
import torch.nn.functional as F
from toy import (
    COUNTABLE,
    PADDED,
    assert_drawn_from,
    every_sequence,
    guided,
    padded_prompts,
    picked_in_order,
    plain_logits,
    sample,
    sample_many,
    seeded,
    toy,
    unpadded,
)

from baselines.duo import full_posterior, nelbo, step_chances
from baselines.parts.diffusion import training_times
from harness.method import UNDECIDED

PROMPT = torch.tensor([2, 1])
OUTPUTS = every_sequence(3, 3)
MASK = 3


def alpha(time):
    return 1 - 0.999 * time


def time_grid(steps):
    return torch.linspace(1, 1e-5, steps + 1, dtype=torch.float64).tolist()


def predictions(model, tokens, guidance=0, sigma=0.0):
    return guided(lambda row: plain_logits(model.backbone, row, tokens, sigma=sigma), PROMPT, COUNTABLE, guidance)


def masked_chain(model, steps, temperature=1.0, guidance=0):
    """The distribution of outputs. A step maps a state and its predictions to next states with their chances."""
    predict = cache(lambda state: (predictions(model, torch.tensor([state]), guidance)[0] / temperature).softmax(-1))
    states = {(MASK,) * 3: 1.0}
    for step in steps:
        following = defaultdict(float)
        for state, chance in states.items():
            for after, move in step(state, predict(state).tolist()):
                following[after] += chance * move
        states = following
    return torch.tensor([states.get(tuple(output), 0.0) for output in OUTPUTS.tolist()])


def ancestral(steps):
    """Each mask survives a step with chance (1 - alpha_s) / (1 - alpha_t), and a last step fills any that is left."""

    def surviving(stays):
        def step(state, predicted):
            options = [
                [(MASK, stays), *enumerate((1 - stays) * each for each in own)] if token == MASK else [(token, 1.0)]
                for token, own in zip(state, predicted, strict=True)
            ]
            for choice in product(*options):
                tokens, chances = zip(*choice, strict=True)
                yield tokens, math.prod(chances)

        return step

    return [surviving((1 - alpha(s)) / (1 - alpha(t))) for t, s in pairwise(time_grid(steps))] + [surviving(0.0)]


def by_confidence(counts, best_first=True):
    def committing(count):
        def step(state, predicted):
            masked = [place for place, token in enumerate(state) if token == MASK]
            for drawn in product(range(3), repeat=len(masked)):
                scored = [(predicted[place][token], place, token) for place, token in zip(masked, drawn, strict=True)]
                kept = {place: token for _, place, token in sorted(scored, reverse=best_first)[:count]}
                after = tuple(kept.get(place, token) for place, token in enumerate(state))
                yield after, math.prod(chance for chance, _, _ in scored)

        return step

    return [committing(count) for count in counts]


@pytest.mark.parametrize(("steps", "shaping"), [(1, {}), (2, {}), (7, {}), (2, {"temperature": 1.5, "guidance": 1})])
def test_mdlm_ancestral_outputs_follow_the_step_by_step_chain(steps, shaping):
    model = toy("mdlm", COUNTABLE, position_table=True)
    other_steps = masked_chain(model, ancestral(1 if steps > 1 else 2), **shaping)
    drawn = sample_many(model, PROMPT, steps=steps, **shaping)
    assert_drawn_from(drawn, masked_chain(model, ancestral(steps), **shaping), 3, [other_steps])


@pytest.mark.parametrize(("steps", "counts", "guidance"), [(2, (2, 1), 0), (3, (1, 1, 1), 1), (8, (1, 1, 1), 0)])
def test_mdlm_confidence_order_commits_the_likeliest_draws(steps, counts, guidance):
    model = toy("mdlm", COUNTABLE, position_table=True)
    chains = by_confidence(counts), by_confidence(counts, best_first=False), by_confidence((1, 2)), ancestral(steps)
    exact, *rivals = (masked_chain(model, chain, guidance=guidance) for chain in chains)
    assert_drawn_from(sample_many(model, PROMPT, steps=steps, order="confidence", guidance=guidance), exact, 3, rivals)


@pytest.mark.parametrize("order", ["ancestral", "confidence"])
def test_mdlm_makes_no_idle_call_and_never_revises_or_draws_the_mask(order):
    model, steps = toy("mdlm", PADDED, mask_id=4), []
    model.backbone.head_bias[4] = 100
    tokens = sample(model, padded_prompts(), trace=steps.append, steps=1000, order=order)
    assert torch.equal(steps[-1], tokens)
    for before, after in pairwise([torch.full_like(tokens, UNDECIDED), *steps]):
        decided = before != UNDECIDED
        assert torch.equal(before[decided], after[decided])
        assert (after != UNDECIDED).sum() > decided.sum()


def uniform_chain(model, steps, tail, guidance=0, top_k=3):
    chances = torch.full((27,), 1 / 27, dtype=torch.float64)
    for alpha_t, alpha_s in pairwise([*map(alpha, time_grid(steps)), 1.0]):
        logits = predictions(model, OUTPUTS, guidance, sigma=-math.log(alpha_t))
        predicted = logits.masked_fill(logits < logits.topk(top_k).values[..., -1:], -torch.inf).softmax(-1)
        if alpha_s == 1 and tail == "greedy":
            moves = F.one_hot(predicted.argmax(-1), 3).double()
        else:
            moves = full_posterior(predicted, OUTPUTS, alpha_t, alpha_s)
        chances = chances @ moves[:, torch.arange(3), OUTPUTS].prod(-1)
    return chances


@pytest.mark.parametrize(
    ("steps", "tail", "shaping"),
    [
        (1, "draw", {}),
        (3, "draw", {}),
        (3, "greedy", {}),
        (3, "draw", {"top_k": 2, "guidance": 1}),
        (3, "draw", {"top_k": 1}),
    ],
)
@pytest.mark.parametrize("posterior", ["mixture", "full"])
def test_duo_outputs_follow_the_whole_posterior(steps, tail, shaping, posterior):
    model = toy("duo", COUNTABLE, seed=1, condition_width=4, position_table=True)
    other_steps = uniform_chain(model, 1 if steps > 1 else 2, tail, **shaping)
    # The rival is not cut to the top k: with one choice left, both tails would be the same.
    other_tail = uniform_chain(model, steps, "draw" if tail == "greedy" else "greedy", **shaping | {"top_k": 3})
    drawn = sample_many(model, PROMPT, steps=steps, tail=tail, posterior=posterior, **shaping)
    assert_drawn_from(drawn, uniform_chain(model, steps, tail, **shaping), 3, [other_steps, other_tail])


@pytest.mark.parametrize("alphas", [(0.001, 0.3), (0.5, 0.51), (0.99999, 1.0)])
def test_duo_three_branches_add_up_to_the_posterior(alphas):
    predicted = (3 * torch.randn(7, 7, dtype=torch.float64, generator=seeded())).softmax(-1)
    stay, model, uniform = step_chances(predicted.diag(), *torch.tensor(alphas, dtype=torch.float64), 7).split(1, -1)
    mixture = stay * torch.eye(7) + model * predicted + uniform / 7
    torch.testing.assert_close(mixture, full_posterior(predicted, torch.arange(7), *alphas))


def test_duo_greedy_tail_takes_the_penalties():
    model, prompt, steps = toy("duo", PADDED, condition_width=4), padded_prompts(), []
    settings = {"steps": 2, "frequency_penalty": 3, "adjacency_penalty": 2}
    tokens = sample(model, prompt, trace=steps.append, **settings)
    assert len(steps) == 3
    for prompt_row, before, after in zip(unpadded(prompt), steps[-2], tokens, strict=True):
        logits = plain_logits(model.backbone, prompt_row, before[None], sigma=-math.log(alpha(1e-5)))[0]
        assert after.tolist() == picked_in_order(
            logits, model.picker.unigram, model.settings_type(**settings).penalties
        )


def plain_nelbo(logits, clean, noisy, signal):
    size = logits.shape[-1]
    truth, model = (size * signal * x + 1 - signal for x in (F.one_hot(clean, size).double(), logits.softmax(-1)))
    true_ratio, model_ratio = (x / x.gather(-1, noisy[..., None]) for x in (truth, model))
    return 0.999 / (size * signal) * (model_ratio - true_ratio + true_ratio * (true_ratio / model_ratio).log()).sum(-1)


@pytest.mark.parametrize("size", [3, 30_522])
@pytest.mark.parametrize("time", [0.001, 0.3, 1.0])
def test_duo_float32_nelbo_equals_the_float64_sum_over_the_vocabulary(size, time):
    logits, signal = 3 * torch.randn(1, 4, size, generator=seeded()), torch.tensor([[alpha(time)]])
    clean, noisy = torch.tensor([[0, 1, 2, 2]]), torch.tensor([[0, 2, 2, 1]])
    expected = plain_nelbo(logits.double(), clean, noisy, float(signal))
    torch.testing.assert_close(nelbo(logits, clean, noisy, signal), expected, rtol=1e-3, atol=1e-3)


def test_training_times_cover_the_schedule_in_every_batch():
    torch.manual_seed(0)
    times = training_times(torch.zeros(10, 4))[:, 0]
    assert ((times - 0.001) / 0.999 * 10).long().tolist() == list(range(10))


def loss_and_noise(model, prompt, targets, monkeypatch):
    """The loss, with the times that it drew and the noisy tokens that it showed the network."""
    shown, hidden = [], model.backbone.hidden

    def watched(tokens, *others, **named):
        shown.append(tokens)
        return hidden(tokens, *others, **named)

    monkeypatch.setattr(model.backbone, "hidden", watched)
    torch.manual_seed(0)
    times = training_times(targets)[:, 0]
    torch.manual_seed(0)
    return float(model.loss(prompt, targets)), times.tolist(), shown[0]


@pytest.mark.parametrize("method", ["mdlm", "duo"])
def test_losses_equal_their_formulas(method, monkeypatch):
    model, prompt = toy(method, PADDED, condition_width=4), padded_prompts((5, 1, 3) * 2)
    targets = torch.randint(11, (6, 6), generator=seeded())
    loss, times, noisy = loss_and_noise(model, prompt, targets, monkeypatch)
    terms = []
    for prompt_row, clean, shown, time in zip(unpadded(prompt), targets, noisy, times, strict=True):
        if method == "mdlm":
            logits = plain_logits(model.backbone, prompt_row, shown[None])[0]
            terms.append(F.cross_entropy(logits, clean, reduction="none") * (shown == 11) / time)
        else:
            logits = plain_logits(model.backbone, prompt_row, shown[None], sigma=-math.log(alpha(time)))[0]
            terms.append(plain_nelbo(logits, clean, shown, alpha(time)))
    assert loss == pytest.approx(float(torch.stack(terms).mean()), rel=1e-4)


@pytest.mark.parametrize(("method", "visible_share"), [("mdlm", 1), ("duo", 10 / 11)])
def test_training_noise_follows_the_schedule(method, visible_share, monkeypatch):
    """DUO's noise may draw the clean token, so one replacement in 11 doesn't show."""
    model, targets = toy(method, PADDED), torch.full((2000, 6), 5)
    _, times, noisy = loss_and_noise(model, padded_prompts((2,) * 2000), targets, monkeypatch)
    expected = visible_share * (1 - alpha(torch.tensor(times))).view(4, -1).mean(1)
    torch.testing.assert_close((noisy != 5).float().view(4, -1).mean(1), expected, atol=0.03, rtol=0)
