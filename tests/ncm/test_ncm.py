from dataclasses import replace
from typing import get_args

import pytest
import torch
import torch.nn.functional as F
from toy import (
    COUNTABLE,
    DRAWS,
    PADDED,
    UNCONDITIONAL,
    assert_drawn_from,
    every_sequence,
    guided,
    padded_prompts,
    picked_in_order,
    plain_transformer,
    prefix_mask,
    sample,
    seeded,
    toy,
    unpadded,
)

from harness.method import Batch
from harness.nn.prompt import Prompt
from ncm.config import NCMSettings
from ncm.draft import Draft, training_draft
from ncm.levels import Schedule, scheduled_levels

TOKENIZER = {"levels": [1, 2, 4, 6], "latent_width": 8, "codebook_size": 5, "decoder_heads": 2}
KINDS = [
    (PADDED, {}),
    (PADDED, {"head": "tied", "position_table": True, "prompt_table": True}),
    (PADDED, {"level0": "prompt", "head_bias": False}),
    (UNCONDITIONAL, {"head": "shared", "input_conv": True}),
]
TARGETS = torch.randint(11, (3, 6), generator=seeded())


def close(ours, expected):
    torch.testing.assert_close(ours.double(), expected.double(), atol=1e-4, rtol=1e-4)


def ncm(layout=PADDED, tokenizer=(), **config):
    return toy("ncm", layout, tokenizer=TOKENIZER | {"encoder_norm_groups": 2} | dict(tokenizer), **config)


def decide(model, prompt, **settings):
    noise = Batch(prompt, seeded()).uniform(sum(model.lengths))
    return list(model.decide_levels(prompt, noise, NCMSettings(**settings)))


def pooled(latent, length):
    return F.adaptive_avg_pool1d(latent.mT, length).mT


def plain_level_logits(model, prompt_row, level, latent):
    """One uncached pass over an unpadded prompt and one level. `latent` is the sum of the levels before it."""
    generator, length = model.generator, model.lengths[level]
    prompt_row = prompt_row if len(prompt_row) else torch.tensor([model.layout.eos_id or 0])
    before = len(prompt_row)
    x = generator.embed_prompt(prompt_row.expand(len(latent), -1), model.tokenizer.embedding)
    if level == 0 and generator.level0 == "prompt":
        hidden = plain_transformer(generator.transformer, x, torch.arange(before), prefix_mask(before, 0))
        return generator.prompt_head(hidden[:, -length:])
    own = generator.embed_level(level, pooled(latent, length) if level else generator.queries)
    places = torch.arange(length)
    if model.config.position_table:
        places = ((places + 0.5) * model.layout.length / length).long()
    x, positions = torch.cat([x, own.expand(len(x), -1, -1)], 1), torch.cat([torch.arange(before), places])
    hidden = plain_transformer(generator.transformer, x, positions, prefix_mask(before, length))[:, before:]
    return generator.heads(hidden, level, model.tokenizer.levels[level].codebook)


@pytest.mark.parametrize(("layout", "config"), KINDS)
def test_one_training_pass_gives_the_logits_of_sampling_level_by_level(layout, config):
    model, prompt = ncm(layout, **config), padded_prompts(layout=layout)
    decisions = decide(model, prompt)
    latents = model.tokenizer.latents([each.codes for each in decisions])
    close(latents[-1], decisions[-1].latent)
    at_once = model.logits_in_one_pass(prompt, latents[:-1])
    assert list(at_once) == list(range(0 if layout.prompt_length else 1, 4))
    for level, logits in at_once.items():
        close(logits, decisions[level].logits)


@pytest.mark.parametrize(("layout", "config"), [*KINDS, (PADDED, {"attention": "two_level"})])
def test_training_on_own_outputs_runs_from_given_codes_to_soft_sampling(layout, config):
    prompt = padded_prompts(layout=layout)
    never, always = (ncm(layout, own_outputs=rate, **config) for rate in (0, 1))
    decisions, given = decide(always, prompt, soft=True), never.tokenizer.encode(TARGETS)[:-1]
    if not layout.prompt_length:
        given[0] = decisions[0].codes
    at_once = never.logits_in_one_pass(prompt, never.tokenizer.latents(given))
    on_given, on_own = (model.logits_on_own_outputs(prompt, given, None) for model in (never, always))
    assert list(on_given) == list(on_own) == list(at_once)
    for level, logits in at_once.items():
        close(on_given[level], logits)
        close(on_own[level], decisions[level].logits)


@pytest.mark.parametrize(
    ("layout", "config", "guidance"), [(*kind, 0) for kind in KINDS] + [(*kind, 1.5) for kind in KINDS[:3]]
)
def test_cached_levels_equal_uncached_passes_with_guidance_rising_by_level(layout, config, guidance):
    model, prompt = ncm(layout, **config), padded_prompts(layout=layout)
    decisions = decide(model, prompt, guidance=guidance)
    for row, prompt_row in enumerate(unpadded(prompt)):
        for level in range(0 if layout.prompt_length else 1, 4):
            latent = decisions[max(level - 1, 0)].latent[row, None]

            def logits_after(own, level=level, latent=latent):
                return plain_level_logits(model, own, level, latent)

            close(decisions[level].logits[row], guided(logits_after, prompt_row, layout, guidance * level / 3)[0])


@pytest.mark.parametrize("level0", ["queries", "prompt", "unigram"])
def test_hard_decisions_follow_the_product_over_levels(level0):
    model = ncm(COUNTABLE, {"levels": [1, 2, 3], "codebook_size": 2}, level0=level0)
    prompt_row, paths = torch.tensor([2, 1]), every_sequence(2, 6)
    codes = paths.split(model.lengths, 1)
    latents = model.tokenizer.latents(codes)
    if level0 == "unigram":
        model.generator.level0_counts.copy_(torch.tensor([30, 10]))

    def exact(temperature, latents=latents):
        chances = torch.tensor([0.75, 0.25])[paths[:, 0]] if level0 == "unigram" else 1
        for level in range(level0 == "unigram", 3):
            logits = plain_level_logits(model, prompt_row, level, latents[level - 1]) / temperature
            chances = chances * logits.softmax(-1).gather(-1, codes[level][..., None]).prod(1)[:, 0]
        return chances

    prompt = Prompt(prompt_row.repeat(DRAWS, 1))
    drawn = torch.cat([each.codes for each in decide(model, prompt, temperature=1.3)], 1)
    ignoring_earlier_levels = exact(1.3, [torch.zeros_like(each) for each in latents])
    assert_drawn_from(drawn, exact(1.3), 2, [exact(1.0), ignoring_earlier_levels])
    decoded = model.tokenizer.logits(latents[-1]).argmax(-1)
    assert torch.equal(sample(model, prompt, temperature=1.3), decoded[drawn @ 2 ** torch.arange(5, -1, -1)])


@pytest.mark.parametrize("soft", [False, True])
def test_a_revision_predicts_the_last_level_from_the_whole_latent_and_replaces_it(soft):
    model, prompt = ncm(), padded_prompts((3,))
    *coarse, last = decide(model, prompt, soft=soft, temperature=0)
    level, latent = model.tokenizer.levels[3], last.latent
    for revisions in 1, 2:
        logits = plain_level_logits(model, unpadded(prompt)[0], 3, latent)
        entries = logits.softmax(-1) @ level.codebook if soft else level.codebook[logits.argmax(-1)]
        latent = coarse[-1].latent + level.spread(entries)
        revised = decide(model, prompt, soft=soft, temperature=0, revisions=revisions)
        assert len(revised) == 4
        close(revised[-1].logits, logits)
        close(revised[-1].latent, latent)


@pytest.mark.parametrize("own_outputs", [0, 1e-9])
def test_a_draft_is_shown_to_the_last_level_alone_and_is_not_scored(monkeypatch, own_outputs):
    model, prompt = ncm(drafts=1, own_outputs=own_outputs, corruption=(0, 0)), padded_prompts()
    shown = torch.rand(TARGETS.shape, generator=seeded(2)) < 0.5
    monkeypatch.setattr("ncm.model.training_draft", lambda embedded, _: Draft(embedded, shown))
    codes = model.tokenizer.encode(TARGETS)
    latents = model.tokenizer.latents(codes[:-1])
    latents[2][shown] = model.tokenizer.embed(TARGETS)[shown]
    total = 0
    for row, prompt_row in enumerate(unpadded(prompt)):
        for level in range(4):
            logits = plain_level_logits(model, prompt_row, level, latents[max(level - 1, 0)][row, None])
            losses = F.cross_entropy(logits[0], codes[level][row], reduction="none")
            total += (losses[~shown[row]] if level == 3 else losses).sum()
    close(model.loss(prompt, TARGETS), total / (3 * 13))


def test_drafts_go_to_their_share_of_the_rows_at_every_rate():
    torch.manual_seed(0)
    rates = training_draft(torch.zeros(4000, 200, 1), 0.75).shown.float().mean(1)
    assert (rates == 0).float().mean() == pytest.approx(0.25, abs=0.03)
    assert rates[rates > 0].quantile(torch.tensor([0.1, 0.5, 0.9])) == pytest.approx([0.1, 0.5, 0.9], abs=0.03)


def test_soft_decisions_pass_on_the_expected_entry():
    model, prompt = ncm(), padded_prompts()
    latent = 0
    for level, decision in zip(
        model.tokenizer.levels, decide(model, prompt, soft=True, soft_temperature=2), strict=True
    ):
        chances = (decision.logits / 2).softmax(-1)
        latent = latent + level.spread(sum(chances[..., [code]] * level.codebook[code] for code in range(5)))
        close(decision.latent, latent)
    assert torch.equal(sample(model, prompt, seed=1, soft=True), sample(model, prompt, seed=2, soft=True))


def test_a_trajectory_decodes_every_level_with_the_penalties_and_ends_at_the_output():
    model, prompt, steps = ncm(), padded_prompts(), []
    settings = {"frequency_penalty": 2, "adjacency_penalty": 1}
    assert torch.equal(sample(model, prompt, trace=steps.append, **settings), sample(model, prompt, **settings))
    for step, decision in zip(steps, decide(model, prompt), strict=True):
        logits, penalties = model.tokenizer.logits(decision.latent), NCMSettings(**settings).penalties
        assert step.tolist() == [picked_in_order(row, model.picker.unigram, penalties) for row in logits]


def test_a_tied_head_scores_codes_by_their_distance():
    model, hidden = ncm(head="tied", head_bias=False), torch.randn(2, 4, 16, generator=seeded())
    heads, codebook = model.generator.heads, model.tokenizer.levels[2].codebook
    scale = heads.log_scales["2"].exp() / codebook.square().sum(1).mean()
    expected = -scale * torch.cdist(heads.own["2"](hidden), codebook).square()
    close(heads(hidden, 2, codebook).log_softmax(-1), expected.log_softmax(-1))


def plain_quantize(tokenizer, tokens):
    """The encoder's output, and each level's codes and latent so far."""
    embedded = F.group_norm((tokenizer.embedding(tokens) + tokenizer.encoder_positions).mT, 2).mT
    latent, codes, latents = torch.zeros_like(embedded), [], []
    for level in tokenizer.levels:
        codes.append(torch.cdist(pooled(embedded - latent, level.length), level.codebook).argmin(-1))
        full = F.interpolate(level.codebook[codes[-1]].mT, tokens.shape[1], mode="linear")
        kernel = level.conv.taps.weight.unflatten(1, (3, -1)).mT
        latent = latent + (0.7 * full + 0.3 * F.conv1d(full, kernel, level.conv.taps.bias, padding=1)).mT
        latents.append(latent)
    return embedded, codes, latents


def test_the_tokenizer_quantizes_residuals_and_its_loss_equals_the_formula():
    tokenizer = ncm(tokenizer={"level0_sampler": "pooled", "blend": 0.3, "nested_dropout": 0}).tokenizer
    embedded, codes, latents = plain_quantize(tokenizer, TARGETS)
    assert [each.tolist() for each in tokenizer.encode(TARGETS)] == [each.tolist() for each in codes]
    distance = sum(F.mse_loss(embedded, latent) for latent in latents) / 4
    close(tokenizer.loss(TARGETS), F.cross_entropy(tokenizer.logits(latents[-1]).mT, TARGETS) + 1.25 * distance)


def test_nested_dropout_decodes_half_the_rows_from_an_earlier_level(monkeypatch):
    tokenizer, shown = ncm().tokenizer, []
    latents, decode = torch.cat(tokenizer.latents(tokenizer.encode(TARGETS[:1]))), tokenizer.logits
    monkeypatch.setattr(tokenizer, "logits", lambda latent: shown.append(latent) or decode(latent))
    tokenizer.loss(TARGETS[:1].expand(2000, -1))
    levels = torch.cdist(shown[0].flatten(1), latents.flatten(1)).argmin(1)
    assert_drawn_from(levels[:, None], torch.tensor([1, 1, 1, 3]) / 6, 4, [torch.tensor([1, 1, 1, 5]) / 8])


def test_codebooks_follow_a_moving_average_and_only_in_training():
    level = ncm(tokenizer={"ema_decay": 0.9}).tokenizer.levels[-1]
    before, vectors = level.codebook.clone(), torch.randn(4, 6, 8, generator=seeded())
    codes, _ = level.quantize(vectors)
    assert torch.equal(level.codebook, before)
    level.train().quantize(vectors)
    for code, entry in enumerate(before):
        own = vectors[codes == code]
        close(level.codebook[code], (0.9 * entry + 0.1 * own.sum(0)) / (0.9 + 0.1 * len(own)))


@pytest.mark.parametrize(("layout", "config"), KINDS)
@pytest.mark.parametrize("power", [0, 0.7])
def test_the_generator_loss_weights_each_level_by_its_length(layout, config, power):
    model = ncm(layout, corruption=(0, 0), level_weighting=power, **config)
    prompt, codes = padded_prompts(layout=layout), model.tokenizer.encode(TARGETS)
    latents, levels = model.tokenizer.latents(codes), range(0 if layout.prompt_length else 1, 4)
    total = 0
    for level in levels:
        weight = model.lengths[level] ** -power / sum(model.lengths[each] ** (1 - power) for each in levels)
        for row, prompt_row in enumerate(unpadded(prompt)):
            logits = plain_level_logits(model, prompt_row, level, latents[level - 1][row, None])[0]
            total += weight * F.cross_entropy(logits, codes[level][row], reduction="sum")
    close(model.loss(prompt, TARGETS), total / 3)


def test_corruption_falls_over_the_inputs_and_leaves_the_targets_clean(monkeypatch):
    model, shown = ncm(replace(PADDED, prompt_length=1), corruption=(0.6, 0.2)), []
    prompt, targets = Prompt(torch.full((1800, 1), 4)), TARGETS.repeat(600, 1)
    clean, sum_up = model.tokenizer.encode(targets), model.tokenizer.latents
    monkeypatch.setattr(model.tokenizer, "latents", lambda codes: shown.extend(codes) or sum_up(codes))
    loss = model.loss(prompt, targets)
    changed = [float((own != clean[level]).float().mean()) for level, own in enumerate(shown)]
    assert changed == pytest.approx([rate * 4 / 5 for rate in (0.6, 0.4, 0.2)], abs=0.03)
    logits = torch.cat(list(model.logits_in_one_pass(prompt, sum_up(shown)).values()), 1)
    close(loss, F.cross_entropy(logits.mT, torch.cat(clean, 1)))


@pytest.mark.parametrize(
    ("attention", "reaching"), [("block_diagonal", [4]), ("two_level", [3, 4]), ("block_causal", [0, 1, 2, 3, 4])]
)
def test_a_level_sees_the_levels_that_its_pattern_names(attention, reaching):
    model = ncm(tokenizer={"levels": [1, 2, 3, 4, 6]}, attention=attention, depth=1)
    inputs = [torch.randn(1, length, 16, generator=seeded(length), requires_grad=True) for length in model.lengths]
    cache = model.generator.transformer.empty_cache(1, sum(model.lengths))
    model.generator.hidden_for_all(inputs, cache)[-1][..., 0].sum().backward()
    assert [level for level, x in enumerate(inputs) if x.grad.any()] == reaching


@pytest.mark.parametrize("attention", ["two_level", "block_causal"])
@pytest.mark.parametrize("layout", [PADDED, UNCONDITIONAL])
def test_wider_attention_samples_as_it_trains(layout, attention):
    model = ncm(layout, {"levels": [1, 2, 3, 4, 5, 6]}, attention=attention)
    decisions = decide(model, prompt := padded_prompts(layout=layout))
    for level, logits in model.logits_in_one_pass(prompt, [each.latent for each in decisions[:-1]]).items():
        close(logits, decisions[level].logits)


def test_level_schedules():
    assert scheduled_levels(1, 1024, 11, "exponential") == tuple(2**power for power in range(11))
    assert scheduled_levels(2, 10, 5, "linear") == (2, 4, 6, 8, 10)
    assert scheduled_levels(1, 17, 5, "quadratic") == (1, 2, 5, 10, 17)
    middles = [scheduled_levels(1, 128, 9, each)[4] for each in get_args(Schedule)]
    assert middles == sorted(set(middles))
    assert {scheduled_levels(1, 9, 9, each) for each in get_args(Schedule)} == {tuple(range(1, 10))}
