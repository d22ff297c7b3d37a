import pytest
import torch
import torch.nn.functional as F
from scipy.stats import ks_2samp
from toy import PADDED, fit, padded_prompts, sample, seeded, toy

from baselines.distilled_duo import coupled_noise, leading_coordinates
from baselines.parts.gaussian import SignalRatio

SIZE, DRAWS = 4, 20_000


def test_the_published_range_of_noise_spans_the_curriculums_levels():
    gamma = -2 * SignalRatio(50258)(torch.tensor([0.95, 0.05])).log()
    assert gamma.tolist() == pytest.approx([-3.55, -1.85], abs=0.03)


def test_coupled_tokens_are_the_largest_coordinates_under_one_gaussian_noise():
    torch.manual_seed(0)
    alphas, targets = [torch.tensor([[0.3]]), torch.tensor([[0.7]])], torch.full((DRAWS, 1), 2)
    noise = torch.randn(50 * DRAWS, SIZE)
    first, second = ((noise + SignalRatio(SIZE)(each) * F.one_hot(torch.tensor(2), SIZE)).argmax(1) for each in alphas)
    gaussian = torch.bincount(first * SIZE + second, minlength=SIZE**2) / len(noise)
    assert fit(torch.cat(coupled_noise(targets, alphas, SIZE), dim=1), gaussian, SIZE) > 1e-3
    apart = [coupled_noise(targets, [each], SIZE)[0] for each in alphas]
    assert fit(torch.cat(apart, dim=1), gaussian, SIZE) < 1e-6


def test_leading_coordinates_are_those_of_noise_over_the_whole_vocabulary():
    torch.manual_seed(0)
    ids, values = (each[:, 0] for each in leading_coordinates(torch.full((DRAWS, 1), 2), torch.tensor(1.5), 9))
    whole = torch.cat([1.5 + torch.randn(DRAWS, 1), torch.randn(DRAWS, 8).topk(2).values], dim=1)
    for ours, theirs in zip(values.T, whole.T, strict=True):
        assert ks_2samp(ours, theirs).pvalue > 1e-3
    allowed = (1 - torch.eye(9)).index_fill(0, ids[0, :1], 0).index_fill(1, ids[0, :1], 0)
    assert fit(ids[:, 1:], allowed.flatten() / 56, 9) > 1e-3


def test_each_round_doubles_the_gap_and_learns_from_the_student_of_the_round_before():
    model, seen = toy("distilled_duo", PADDED, condition_width=8, rounds=3, first_gap=0.125), []
    start = model.teacher.backbone.head_bias.clone()
    for step in range(6):
        model.stages()[1].before_step(step, 6)
        seen.append((model.gap, round(float((model.last_round.head_bias - start).mean()))))
        model.student.backbone.head_bias += 1  # stands for a step of learning
    assert seen == [(0.125, 0), (0.125, 0), (0.25, 2), (0.25, 2), (0.5, 4), (0.5, 4)]
    assert torch.equal(model.teacher.backbone.head_bias, start)


def test_the_loss_is_the_divergence_from_the_student_to_its_teacher():
    model = toy("distilled_duo", PADDED, condition_width=8)
    networks = model.student.backbone, model.last_round
    for network in networks:
        network.head.weight.zero_()
    student, teacher = (torch.distributions.Categorical(logits=each.head_bias) for each in networks)
    loss = model.loss(padded_prompts(), torch.randint(11, (3, 6), generator=seeded()))
    assert float(loss) == pytest.approx(float(torch.distributions.kl_divergence(student, teacher)), rel=1e-4)


def test_a_setting_chooses_between_student_and_teacher():
    model, prompt = toy("distilled_duo", PADDED, condition_width=8), padded_prompts()
    assert torch.equal(sample(model, prompt, distilled=False), sample(model.teacher, prompt, steps=4))
    assert torch.equal(sample(model, prompt), sample(model.student, prompt, steps=4))
    assert not torch.equal(sample(model, prompt), sample(model, prompt, distilled=False))
