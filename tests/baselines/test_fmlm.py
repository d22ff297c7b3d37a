from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from toy import (
    COUNTABLE,
    PADDED,
    UNCONDITIONAL,
    assert_drawn_from,
    every_sequence,
    padded_prompts,
    plain_transformer,
    prefix_mask,
    sample,
    seeded,
    toy,
    unpadded,
)

from baselines.fmlm import first_half_weight, jump
from harness.measure.pipeline import seed_batch
from harness.method import UNDECIDED, Batch
from harness.nn.prompt import Prompt
from harness.weights.checkpoint import Checkpoint


def test_two_jumps_equal_one_with_the_weighted_denoised_value():
    state, first, second = torch.randn(3, 5, generator=seeded())
    start, middle, end = torch.tensor([0.1, 0.35, 0.9])
    mixed = torch.lerp(second, first, first_half_weight(start, middle, end))
    torch.testing.assert_close(
        jump(jump(state, first, start, middle), second, middle, end), jump(state, mixed, start, end)
    )


def test_embedded_noise_has_the_covariance_of_noise_over_the_vocabulary():
    model = toy("fmlm", replace(PADDED, vocab_size=100))
    small, full = model.noise_map(), model.backbone.embedding.weight
    assert len(small) == 16
    torch.testing.assert_close(small.T @ small, full.T @ full, atol=1e-4, rtol=1e-4)


def test_the_cached_prompt_gives_the_logits_of_an_uncached_pass():
    model, prompt = toy("fmlm", PADDED, condition_width=8), padded_prompts()
    backbone, spans = model.backbone, torch.tensor([[0.25, 0.75]])
    state, known = torch.randn(3, 6, 16, generator=seeded()), torch.tensor([UNDECIDED, 4] * 3).repeat(3, 1)
    cached = model._logits(state, known, spans, backbone.cache(prompt))
    inputs = model._inputs(state, known, model.time_at(spans[0, 0]))
    for row, prompt_row in enumerate(unpadded(prompt)):
        before = len(prompt_row)
        x = torch.cat([backbone.embedding(prompt_row) + backbone.prompt_vector.weight, inputs[row]])
        conditions = backbone.time(torch.cat([torch.zeros(before, 2), 10 * spans.expand(6, 2)]))
        places = torch.cat([torch.arange(before), torch.arange(6)])
        hidden = plain_transformer(backbone.transformer, x[None], places, prefix_mask(before, 6), conditions)
        torch.testing.assert_close(cached[row], backbone.logits(hidden[0, before:]), atol=1e-4, rtol=1e-4)


def test_a_perfect_denoiser_recovers_the_data():
    model, data = toy("fmlm", COUNTABLE), torch.rand(27, generator=seeded()).pow(3)
    data, points = data / data.sum(), F.one_hot(every_sequence(3, 3)).float()
    unembed = torch.linalg.pinv(model.backbone.embedding.weight)

    def posterior(state, known, spans, cache, scale):
        time = model.time_at(spans[0, 0])
        closeness = (state @ unembed).flatten(1) @ points.flatten(1).T * time / (1 - time) ** 2
        return torch.einsum("bs,slk->blk", (data.log() + closeness).softmax(-1), points).log()

    model._logits, model.start = posterior, lambda *_: None
    rows = sample(model, Prompt(torch.zeros(3000, 2).long()), steps=1, jumps=200)
    marginals = torch.einsum("s,slk->lk", data, points)
    assert_drawn_from(rows, data, 3, [torch.einsum("a,b,c->abc", *marginals).flatten()])


@pytest.mark.parametrize(("threshold", "frozen"), [(1.0, [2, 4, 5, 6]), (0.91, [3, 4, 5, 6])])
def test_a_round_freezes_its_quota_and_all_that_is_sure(threshold, frozen):
    model, steps = toy("fmlm", PADDED), []
    sureness = torch.tensor([0.5, 0.99, 0.6, 0.95, 0.97, 0.7])
    chances = torch.cat([sureness[:, None], (1 - sureness[:, None]).expand(6, 10) / 10], dim=1)
    model._logits = lambda *_: chances.log()[None]
    sample(model, padded_prompts((3,)), trace=steps.append, steps=4, threshold=threshold)
    order = sureness.argsort(descending=True).tolist()
    assert [set((each[0] != UNDECIDED).nonzero()[:, 0].tolist()) for each in steps] == [set(order[:n]) for n in frozen]


def test_training_sees_faint_states_however_large_the_vocabulary():
    def faint_share(**config):
        """Of the times at which noise often hides which of two tokens a one-hot state holds."""
        model = toy("fmlm", replace(PADDED, vocab_size=2048), **config)
        times = model.time_at(torch.linspace(0, 1, 101))[:, None, None]
        states = torch.lerp(torch.randn(101, 2000, 2, generator=seeded(1)), torch.tensor([1.0, 0.0]), times)
        return float((states.argmax(-1).float().mean(1) > 0.25).float().mean())

    assert faint_share() > 0.4
    assert faint_share(time_spacing="one_hot") < 0.05


def test_the_first_noise_is_not_the_initial_embedding_of_a_model_with_that_seed():
    untrained = Checkpoint("fmlm", {"depth": 1, "width": 16, "heads": 2}, replace(PADDED, vocab_size=64), None, None)
    table = untrained.build(seed=0).backbone.embedding.weight
    random = torch.Generator()
    seed_batch(random, seed=0, number=0)
    noise = Batch(Prompt(torch.zeros(8, 0).long()), random).normal(8, 16)
    assert abs(F.cosine_similarity(noise.flatten(), table.flatten(), dim=0)) < 0.2


def test_with_no_noise_every_seed_gives_the_same_tokens():
    model, prompt = toy("fmlm", PADDED), padded_prompts()
    settings = (model.settings_type(noise_scale=scale) for scale in (0, 1))
    for each in settings:
        first, second = (model.sample(Batch(prompt, torch.Generator().manual_seed(seed)), each) for seed in (0, 1))
        assert torch.equal(first, second) == each.deterministic


@pytest.mark.parametrize("whole_jumps", [0.0, 0.25, 1.0])
def test_the_stated_fraction_of_distilling_rows_makes_the_whole_jump(whole_jumps):
    model, seen = toy("fmlm", UNCONDITIONAL, whole_jumps=whole_jumps), []
    by_halves = model._by_halves
    model._by_halves = lambda *given: seen.append(given[2]) or by_halves(*given)
    torch.manual_seed(0)
    model.loss(Prompt(torch.zeros(800, 0).long()), torch.zeros(800, UNCONDITIONAL.length).long())
    assert float((seen[0] == torch.arange(2)).all(1).float().mean()) == pytest.approx(whole_jumps, abs=0.06)
