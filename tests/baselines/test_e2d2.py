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
    guided,
    padded_prompts,
    plain_reader,
    plain_transformer,
    sample,
    sample_many,
    seeded,
    toy,
    unpadded,
)

from harness.nn.prompt import Prompt

CONFIG = {"depth": 4, "decoder_depth": 2, "position_table": True}


def plain_block_logits(model, prompt_row, earlier, block):
    """For the tokens `block` after the clean ones `earlier`, from passes with no cache."""
    backbone, size, before = model.backbone, model.config.block, len(prompt_row)
    places = torch.cat([torch.arange(before), torch.arange(len(earlier))])
    x = backbone.embedding(torch.cat([prompt_row, earlier])) + backbone.positions(places)
    if before:
        x[:before] += backbone.prompt_vector.weight
    group = torch.cat([torch.full((before,), -1), torch.arange(len(earlier)) // size])
    states = plain_transformer(backbone.transformer, x[None], places, group <= group[:, None]) if len(x) else x[None]
    own = len(earlier) + torch.arange(len(block))
    x = backbone.embedding(block) + backbone.positions(own)
    sees = torch.ones(len(block), len(places) + len(block), dtype=torch.bool)
    return backbone.logits(plain_reader(model.decoder, states, places, x[None], own, sees))[0]


@pytest.mark.parametrize(("layout", "scale"), [(PADDED, 0), (PADDED, 1.5), (UNCONDITIONAL, 0)])
def test_cached_sampling_gives_the_tokens_of_uncached_passes(layout, scale):
    layout = replace(layout, length=38, packed=True)  # two windows of the cache, and a short last block
    model, prompt = toy("e2d2", layout, **CONFIG), padded_prompts((5, 1), layout)
    for prompt_row, tokens in zip(unpadded(prompt), sample(model, prompt, guidance=scale, steps=2), strict=True):
        for start in range(0, 38, 4):
            block = torch.full_like(tokens[start : start + 4], model.mask_id)
            for _ in range(2):
                after = lambda row: plain_block_logits(model, row, tokens[:start], block)  # noqa: B023, E731
                best = guided(after, prompt_row, layout, scale).softmax(-1).max(-1)
                chosen = best.values.masked_fill(block != model.mask_id, -1).topk(len(block) // 2).indices
                block[chosen] = best.indices[chosen]
            assert torch.equal(block, tokens[start : start + 4])


def test_the_training_pass_gives_each_block_the_logits_of_its_own_pass():
    model, prompt = toy("e2d2", PADDED, **CONFIG), padded_prompts()
    clean, noisy = torch.randint(11, (3, 6), generator=seeded()), torch.randint(12, (3, 6), generator=seeded(1))
    together = model.logits_in_one_pass(prompt, clean, noisy)
    for row, prompt_row in enumerate(unpadded(prompt)):
        apart = [plain_block_logits(model, prompt_row, clean[row, :at], noisy[row, at : at + 4]) for at in (0, 4)]
        torch.testing.assert_close(together[row], torch.cat(apart), atol=1e-4, rtol=1e-4)


def perfect(model, data):
    """Makes the networks of `model` give the exact conditionals of `data`. Returns what takes a whole row's."""
    sequences, earlier = every_sequence(3, 3), []

    def marginals(rows):
        agrees = ((rows[:, None] == sequences) | (rows[:, None] == model.mask_id)).all(-1)
        return torch.einsum("bs,slk->blk", agrees * data, F.one_hot(sequences).float()).log()

    def decoder(block, places, *_, **__):
        rows = torch.cat([*earlier, block], dim=1)
        return marginals(F.pad(rows, (0, 3 - rows.shape[1]), value=model.mask_id))[:, places]

    model._begin = lambda *_: earlier.clear() or (None, None)
    model._encode = lambda tokens, *_: earlier.append(tokens)
    model.backbone.embed, model.backbone.logits, model.decoder.forward = lambda x, _: x, lambda x: x, decoder
    return marginals


def test_a_perfect_denoiser_recovers_the_data():
    model, data = toy("e2d2", COUNTABLE, decoder_depth=1, block=2), torch.rand(27, generator=seeded()).pow(3)
    perfect(model, data := data / data.sum())
    table = data.view(3, 3, 3)
    pairs = table.sum(2)
    independent = pairs.sum(1)[:, None, None] * pairs.sum(0)[:, None] * table / pairs[..., None]
    settings = {"temperature": 1, "order": "ancestral"}
    assert_drawn_from(sample_many(model, torch.tensor([0, 0]), steps=2, **settings), data, 3, [independent.flatten()])
    assert_drawn_from(sample_many(model, torch.tensor([0, 0]), steps=1, **settings), independent.flatten(), 3, [data])


def test_the_loss_of_a_perfect_denoiser_is_the_entropy_of_the_data():
    model, data = toy("e2d2", COUNTABLE, decoder_depth=1, block=3), torch.rand(27, generator=seeded()).pow(6)
    marginals = perfect(model, data := data / data.sum())
    model.logits_in_one_pass = lambda prompt, clean, noisy: marginals(noisy)
    rows = every_sequence(3, 3)[torch.multinomial(data, 40_000, replacement=True, generator=seeded())]
    torch.manual_seed(0)
    assert float(model.loss(Prompt(rows), rows)) == pytest.approx(float(-(data * data.log()).sum() / 3), rel=0.02)
