"""Seeded random arguments for each operation that has a kernel, and a way to run models on those kernels anywhere."""

import random
from contextlib import contextmanager
from functools import partial

import torch
from torch import nn

from harness.engine.engine import Engine
from harness.kernels.attention import Heads, Sight, attend, attend_in_prompt, rotation_at
from harness.kernels.categorical import Shaping, choose, choose_and_weigh
from harness.kernels.packing import Packing
from harness.kernels.penalties import Penalties, best_in_order
from harness.kernels.sublayers import add_and_norm, linear, linear_gelu, linear_swiglu, modulated_norm

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


@contextmanager
def on_kernels(model):
    """The tuned engine with its kernels, which a CPU interprets. What it would compile runs as written."""
    engine = Engine(model, "tuned", "float32", torch.device("cpu"))
    engine.runner.has_kernels = True
    with torch.compiler.set_stance("force_eager"), torch.inference_mode():
        yield engine.runner.routes


class Chance(random.Random):
    def __init__(self, seed, dtype):
        super().__init__(seed)
        self.dtype, self.generator = dtype, torch.Generator().manual_seed(seed)

    def normal(self, *size):
        return torch.randn(size, generator=self.generator).to(DEVICE, self.dtype)

    def uniform(self, *size):
        return torch.rand(size, generator=self.generator, dtype=torch.float64).to(DEVICE)

    def below(self, limit, *size):
        return torch.randint(limit, size, generator=self.generator).to(DEVICE)

    def layer(self, module):
        for parameter in module.to(DEVICE, self.dtype).eval().requires_grad_(False).parameters():
            parameter.copy_(self.normal(*parameter.shape) * parameter.shape[-1] ** -0.5 + (parameter.ndim == 1))
        return module

    def heads(self):
        width = self.choice([8, 24, 32, 64, 64, 96, 128])
        scales = (1 + self.normal(2, width) / 4).unbind() if self.random() < 0.6 else (None, None)
        return Heads(*self.choice([(1, 1), (2, 2), (2, 1), (4, 2)]), width, *scales, 1e-6)

    def rotation(self, heads, *size):
        frequencies = 100 ** -torch.linspace(0, 1, heads.width // 2, device=DEVICE)
        return rotation_at(self.below(500, *size), frequencies, 1.0, self.dtype) if self.random() < 0.7 else None

    def logits(self, *rows):
        """Some are a slice of wider ones, and some rule a stretch of tokens out."""
        size = self.choice([5, 256, 301, 4500])
        logits = 3 * self.normal(*rows, size + self.choice([0, -size % 8]))
        if size > 300 and self.random() < 0.5:
            logits[..., :280] = self.choice([-torch.inf, torch.finfo(self.dtype).min])
        return logits[..., :size]


def gelu_case(chance, seed):
    layer = chance.layer(nn.Linear(chance.choice([256, 768]), chance.choice([64, 128]), bias=seed % 3 > 0))
    x = chance.normal(chance.randint(1, 3), chance.choice([1, 7, 20]), layer.in_features)
    return x, layer, nn.GELU(["none", "tanh"][seed % 2])


def swiglu_case(chance, seed):
    return chance.normal(2, seed + 1, 128), chance.layer(nn.Linear(128, [64, 50, 2100][seed]))


def linear_case(chance, seed):
    x, layer, _ = gelu_case(chance, seed)
    return x, layer.weight, layer.bias


def norm_case(chance, seed, controls=2):
    """The seeds go through no condition, one for all rows, and one for each."""
    batch, length, width = chance.randint(1, 3), chance.randint(1, 4), chance.choice([16, 96, 128, 1100])
    norm = chance.layer(chance.choice([nn.LayerNorm, partial(nn.LayerNorm, bias=False), nn.RMSNorm])(width, 1e-5))
    made = chance.normal([0, 1, batch][seed % 3], 1, 5 * width).split(width, -1)[:controls]
    return chance.normal(batch, length, width) + 2, norm, made if seed % 3 else ()


def residual_case(chance, seed):
    x, norm, controls = norm_case(chance, seed, 3)
    layer = chance.layer(nn.Linear([40, 256, 2048, 2048][seed % 4], x.shape[2], bias=chance.random() < 0.7))
    return x, chance.normal(*x.shape[:2], layer.in_features), layer, nn.Dropout(0.5).eval(), norm, controls


def rotation_case(chance, seed):
    positions = chance.below(5000, *[3] * (seed % 2), chance.randint(1, 40))
    return positions, chance.uniform(chance.choice([4, 12, 32])).float(), 1.25, chance.dtype


MASKS = ("none", "causal", "so far", "block-causal", "window", "each row at its own offset", "no queries")


def attend_case(chance, seed):
    """The seeds go through every mask: without a cache, after an empty prompt, a full one and a padded one."""
    kind, prompt = MASKS[seed % len(MASKS)], seed // len(MASKS) % 4
    batch, length, heads = chance.randint(1, 3), chance.choice([1, 1, 3, 17, 40, 70, 131]), chance.heads()
    before = chance.choice([1, 20, 150]) if prompt > 1 else 0
    offset = chance.choice([0, 5, 70]) if prompt and kind not in ("none", "causal") else 0
    seen = offset + length + (chance.choice([0, 9]) if prompt else 0)
    if prompt and kind == "each row at its own offset":
        offset = chance.below(offset + 1, batch, 1)
    elif prompt and kind != "none" and chance.random() < 0.5:
        offset = torch.tensor([offset], device=DEVICE)
    slot, own = torch.arange(seen, device=DEVICE), (torch.arange(length, device=DEVICE) + offset)[..., None]
    mask = {
        "so far": slot[None] <= own.max(),
        "block-causal": slot // 4 <= own // 4,
        "window": (slot - own).abs() < 7,
        "each row at its own offset": (slot <= own).unsqueeze(-3) if own.ndim == 3 else slot <= own,
    }.get(kind)
    sight = Sight(chance.rotation(heads, *chance.choice([(), (1,), (batch,)]), length), kind == "causal", mask, offset)
    stored = None
    if prompt:
        lengths = 1 + chance.below(before, batch) if prompt == 3 else None
        visible = None if lengths is None else torch.arange(before, device=DEVICE) < lengths.view(-1, 1, 1, 1)
        window = before + (length if mask is None else seen)
        sight = sight._replace(prompt_length=before, visible=visible, lengths=lengths, window=window)
        stored = chance.normal(2, batch, heads.keys, before + seen + 2, heads.width).unbind()
    queries = 0 if prompt and kind == "no queries" else heads.queries
    return chance.normal(batch, length, (queries + 2 * heads.keys) * heads.width), heads, sight, stored


def prompt_case(chance, seed):
    """The seeds go through full, padded and packed rows: causal or not, with queries or without."""
    batch, length, heads = chance.randint(1, 3), chance.choice([1, 9, 70, 140]), chance.heads()
    causal, rows, sight = seed % 2 == 0, (batch, length), Sight(None)
    if seed % 3:
        lengths = 1 + chance.below(length, batch)
        mask = torch.arange(length, device=DEVICE) < lengths[:, None]
        sight = Sight(None, mask=None if causal else mask[:, None, None], lengths=lengths)
        if seed % 3 == 2:
            rows = 1, int(lengths.sum())
            sight = sight._replace(packing=Packing.of(mask, rows[1]))
    sight = sight._replace(rotation=chance.rotation(heads, rows[1]), causal=causal)
    projected = chance.normal(*rows, (heads.queries * (seed % 5 != 4) + 2 * heads.keys) * heads.width)
    return projected, heads, sight, chance.choice([0, 1, 50])


def choice_case(chance, seed):
    rows = chance.choice([(7,), (2, 3)])
    cold = 1e-9 if chance.dtype == torch.float32 else 0.1  # bfloat16 has exact ties
    return chance.logits(*rows), chance.uniform(*rows, 2)[..., 1], Shaping([1.0, 0.0, 0.6, cold][seed % 4])


def weighing_case(chance, seed):
    logits, uniform, shaping = choice_case(chance, seed)
    return logits, uniform, shaping, logits.float().topk(2).indices[..., seed // 4 % 2]


def in_order_case(chance, seed):
    """All positions favour the same few tokens, so that penalties have repeats to act on.

    The logits are float32 and all differ, because either of two tied tokens would be right.
    """
    logits = chance.logits(2, chance.choice([1, 7, 18])).float()
    logits = (logits[:, :1] + 3 * chance.uniform(*logits.shape).float()).clamp(min=-1e30)
    unigram = (3 * chance.normal(logits.shape[-1]).double()).softmax(0)
    options = [(2, 1, 5), (11.5, 2, 10), (0.1, 20), (0, 5, 3, 40, 0.0), (0, 0, 3, 2, 0.9), (1000,)]
    return logits, unigram, Penalties(*options[seed % len(options)])


# Each operation, what makes its arguments, and how many seeds it takes to go through its cases.
CASES = {
    linear: (linear_case, 6),
    linear_gelu: (gelu_case, 4),
    linear_swiglu: (swiglu_case, 3),
    modulated_norm: (norm_case, 6),
    add_and_norm: (residual_case, 12),
    rotation_at: (rotation_case, 4),
    attend: (attend_case, 56),
    attend_in_prompt: (prompt_case, 18),
    choose: (choice_case, 12),
    choose_and_weigh: (weighing_case, 8),
    best_in_order: (in_order_case, 6),
}


def arguments_for(operation, seed, dtype):
    return CASES[operation][0](Chance(seed, dtype), seed)
