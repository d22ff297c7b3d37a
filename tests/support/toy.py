"""Tiny random models, the plain arithmetic that they are checked against, and a goodness-of-fit test."""

import itertools

import torch
import torch.nn.functional as F
from scipy.stats import chi2

from harness.data.text import Layout
from harness.method import Batch
from harness.nn.prompt import Prompt, make_prompt
from harness.suite import registry

SHAPE = {"depth": 2, "width": 16, "heads": 2}
COUNTABLE = Layout(vocab_size=3, prompt_length=2, length=3)  # 27 outputs
PADDED = Layout(vocab_size=11, prompt_length=7, length=6, eos_id=0, pad_id=1)
UNCONDITIONAL = Layout(vocab_size=11, prompt_length=0, length=6, eos_id=0, pad_id=1)
DRAWS = 12_000
AR_KINDS = [
    (PADDED, {}),
    (PADDED, {"position_table": True, "tied_head": True}),
    (PADDED, {"position_table": True, "continues_prompt": True}),
    (UNCONDITIONAL, {}),
]


def shaken(module, seed=0):
    """Moves every weight off its initial value, at which norms, biases and modulations do nothing."""
    random = torch.Generator().manual_seed(seed)
    for parameter in module.parameters():
        parameter.data += 0.25 * torch.randn(parameter.shape, generator=random)
    return module.eval()


def toy(method, layout, seed=0, **config):
    kind = registry.resolve("method", method)
    torch.manual_seed(seed)
    return shaken(kind(kind.config_type(**SHAPE | config), layout), seed).requires_grad_(False)


def padded_prompts(lengths=(5, 1, 3), layout=PADDED):
    tokens = torch.randint(2, layout.vocab_size, (len(lengths), layout.prompt_length), generator=seeded(1))
    prompt = make_prompt(tokens, torch.tensor(lengths), layout)
    return prompt if prompt.mask is None else Prompt(tokens.masked_fill(~prompt.mask, layout.pad_id), prompt.mask)


def unpadded(prompt):
    return [row[:length] for row, length in zip(prompt.tokens, prompt.lengths.tolist(), strict=True)]


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def sample(model, prompt, seed=0, reference_lengths=None, trace=None, **settings):
    return model.sample(Batch(prompt, seeded(seed), reference_lengths, trace), model.settings_type(**settings))


def sample_many(model, prompt_row, **settings):
    return sample(model, Prompt(prompt_row.repeat(DRAWS, 1)), **settings)


def every_sequence(choices, length):
    """In the order in which `fit` counts them."""
    return torch.tensor(list(itertools.product(range(choices), repeat=length)))


def fit(rows, exact, choices):
    """The chi-squared p-value of `rows` [draws, length] under the distribution `exact` over `every_sequence`."""
    assert abs(float(exact.sum()) - 1) < 1e-5
    index = (rows * choices ** torch.arange(rows.shape[1] - 1, -1, -1)).sum(1)
    seen, expected = torch.bincount(index, minlength=len(exact)).double(), exact.double() * len(rows)
    if seen[expected == 0].any():
        return 0.0
    common = expected >= 5
    seen, expected = (torch.cat([each[common], each[~common].sum()[None]]) for each in (seen, expected))
    return chi2.sf(float(((seen - expected).square() / expected.clamp(min=1)).sum()), len(seen) - 1)


def assert_drawn_from(rows, exact, choices, rivals):
    """`rivals` are what plausible wrong samplers would give. Rejecting them shows that the test has power."""
    assert fit(rows, exact, choices) > 1e-3
    for rival in rivals:
        assert fit(rows, rival, choices) < 1e-6


def plain_transformer(transformer, x, positions, sees, conditions=None, fixed=0):
    """No cache and no fused kernel. `sees` is [length, length]; `conditions` has a vector for each position.

    The first `fixed` positions enter every block as they entered the first.
    """
    shape = transformer.shape
    head_width = shape.width // shape.heads

    def controls(layer, count):
        return [0, 0, 1, 0, 0, 1][:count] if layer is None else layer(conditions).chunk(count, -1)

    def rotated(heads):
        if shape.rope_base is None:
            return heads
        angles = positions[:, None, None] * shape.rope_base ** (-torch.arange(0, head_width, 2) / head_width)
        turned = torch.complex(*heads.chunk(2, -1)) * torch.exp(1j * angles)
        return torch.cat([turned.real, turned.imag], -1)

    memory = x[:, :fixed]
    for block in transformer.blocks:
        x = torch.cat([memory, x[:, fixed:]], dim=1)
        shift, scale, gate, mlp_shift, mlp_scale, mlp_gate = controls(block.modulation, 6)
        qkv = block.qkv(block.attention_norm(x) * (1 + scale) + shift)
        queries, keys, values = qkv.unflatten(-1, (3, shape.heads, head_width)).unbind(2)
        scores = torch.einsum("bqhc,bkhc->bhqk", rotated(block.query_norm(queries)), rotated(block.key_norm(keys)))
        weights = (scores / head_width**0.5).masked_fill(~sees, -torch.inf).softmax(-1)
        x = x + gate * block.attention_out(torch.einsum("bhqk,bkhc->bqhc", weights, values).flatten(2))
        x = x + mlp_gate * block.mlp_out(block.gelu(block.mlp_in(block.mlp_norm(x) * (1 + mlp_scale) + mlp_shift)))
    shift, scale = controls(transformer.final_modulation, 2)
    return transformer.final_norm(x) * (1 + scale) + shift


def plain_reader(transformer, memory, memory_positions, x, positions, sees):
    """The states of `x`, whose every block attends to the same `memory`. `sees` spans the memory and then `x`."""
    count = memory.shape[1]
    both, positions = torch.cat([memory, x], dim=1), torch.cat([memory_positions, positions])
    return plain_transformer(transformer, both, positions, F.pad(sees, (0, 0, count, 0), value=True), fixed=count)[
        :, count:
    ]


def prefix_mask(prompt_length, length, causal=False):
    """The prompt sees itself. What follows sees the prompt, and all of itself or only its own past."""
    place = torch.arange(prompt_length + length)
    own = place[:, None] >= (place if causal else prompt_length)
    return own | (place < prompt_length)


def plain_logits(backbone, prompt_row, tokens, causal=False, sigma=0.0):
    """A baseline's logits for `tokens` [batch, length] after one unpadded prompt, from one uncached pass."""
    before, length = len(prompt_row), tokens.shape[1]
    x = backbone.embedding(torch.cat([prompt_row.expand(len(tokens), -1), tokens], 1))
    if backbone.causal:
        positions, sees = torch.arange(before + length), prefix_mask(0, before + length, causal=True)
    else:
        positions, sees = torch.cat([torch.arange(before), torch.arange(length)]), prefix_mask(before, length, causal)
    if backbone.prompt_vector is not None:
        x[:, :before] += backbone.prompt_vector.weight
    if backbone.positions is not None:
        x = x + backbone.positions(positions)
    conditions = backbone.time and backbone.time(torch.tensor([0.0] * before + [sigma] * length))
    hidden = plain_transformer(backbone.transformer, x, positions, sees, conditions)[:, before:]
    head = (backbone.head or backbone.embedding).weight[: backbone.layout.vocab_size]
    return F.linear(hidden, head, backbone.head_bias).double()


def next_token_logits(model, prompt_row, tokens):
    """At each position of `tokens` [batch, length], given the tokens before it."""
    opening = torch.tensor([model.layout.eos_id or 0])
    if model.config.continues_prompt:
        prompt_row, opening = prompt_row[:-1], prompt_row[-1:]
    inputs = torch.cat([opening.expand(len(tokens), 1), tokens[:, :-1]], 1)
    return plain_logits(model.backbone, prompt_row, inputs, causal=True)


def guided(logits_after, prompt_row, layout, scale):
    """Classifier-free guidance on the logits, where `logits_after` takes a prompt."""
    if not scale:
        return logits_after(prompt_row)
    null = torch.zeros_like(prompt_row) if layout.eos_id is None else torch.tensor([layout.eos_id])
    return (1 + scale) * logits_after(prompt_row) - scale * logits_after(null)


def penalised(logits, history, unigram, length, penalties):
    """The float64 scores of the whole vocabulary after the tokens in `history`."""
    scores = logits.double().tolist()
    for token, share in enumerate(unigram.tolist() if penalties.frequency else ()):
        count, allowance = history.count(token), share * length
        scores[token] -= penalties.frequency * max(count - allowance, 0)
        scores[token] += penalties.deficit * (length - len(history)) / length * max(allowance - count, 0)
    for back, token in enumerate(history[::-1][: penalties.window]):
        scores[token] -= penalties.adjacency * penalties.decay**back
    return torch.tensor(scores, dtype=torch.float64)


def picked_in_order(logits, unigram, penalties):
    """The best penalised token at each position of `logits` [length, vocab_size]."""
    tokens = []
    for row in logits:
        tokens.append(int(penalised(row, tokens, unigram, len(logits), penalties).argmax()))
    return tokens
