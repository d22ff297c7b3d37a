"""Tokens from logits, in one pass over them.

A first kernel sums up each chunk of the vocabulary. A second finds the right chunk from those sums, and reads only it.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from harness.kernels.categorical import Shaping
from harness.kernels.gpu.launch import Pointer, Value, early_start, wait_for_inputs
from harness.kernels.penalties import Penalties

_CHUNK = tl.constexpr(256)
_CHUNKS_AT_ONCE = 16
_LONGEST_ROW = 2048  # its tokens so far must fit one program's registers
_NEVER = tl.constexpr(float("-inf"))
_LOWEST = tl.constexpr(-3e38)


def choose(logits: Tensor, uniform: Tensor, shaping: Shaping) -> Tensor:
    found = choose_and_weigh(logits, uniform, shaping, None)
    return found if found is NotImplemented else found[0]


def choose_and_weigh(
    logits: Tensor, uniform: Tensor, shaping: Shaping, others: Tensor | None
) -> tuple[Tensor, Tensor | None]:
    size, greedy = logits.shape[-1], shaping.greedy
    if not greedy and (0 < shaping.top_k < size or shaping.top_p < 1):
        return NotImplemented
    rows, sharpness = _rows(logits), 1.0 if greedy else 1 / shaping.temperature
    tops, masses = _summarise(rows, sharpness, not greedy)
    chosen = logits.new_empty(logits.shape[:-1], dtype=torch.long)
    chances = None if others is None else torch.empty_like(chosen, dtype=torch.float32)
    uniforms = None if greedy else uniform.expand(chosen.shape).reshape(-1)
    _choose[(chosen.numel(),)](
        rows, tops, masses, uniforms, None if others is None else others.contiguous(), chosen, chances,
        0 if uniforms is None else uniforms.stride(0), sharpness,
        rows.stride(0), size, triton.next_power_of_2(tops.shape[1]), num_warps=1, **early_start(),
    )  # fmt: skip
    return chosen, chances


def best_in_order(logits: Tensor, unigram: Tensor, penalties: Penalties) -> Tensor:
    batch, length, size = logits.shape
    if length > _LONGEST_ROW:
        return NotImplemented
    rows, deficit = _rows(logits), float(penalties.deficit if penalties.frequency else 0)
    shares = unigram.float()
    tops, _ = _summarise(rows, 1.0, False, shares if deficit else None, deficit, length)
    tokens = logits.new_empty(batch, length, dtype=torch.long)
    _best_in_order[(batch,)](
        rows, shares, tops, tokens, length,
        float(penalties.frequency), deficit, float(penalties.adjacency), float(penalties.decay), penalties.window,
        rows.stride(0), size, triton.next_power_of_2(tops.shape[1]), triton.next_power_of_2(length),
        num_warps=1, **early_start(),
    )  # fmt: skip
    return tokens


def _rows(logits: Tensor) -> Tensor:
    """[rows, choices], with no copy of logits that are a slice of wider ones."""
    rows = logits.reshape(-1, logits.shape[-1])
    return rows if rows.stride(1) == 1 else rows.contiguous()


def _summarise(
    logits: Tensor,
    sharpness: float,
    with_masses: bool,
    shares: Tensor | None = None,
    deficit: float = 0.0,
    length: int = 1,
) -> tuple[Tensor, Tensor | None]:
    """Each chunk's top score, and the sum of its exponentials below that top: [rows, chunks] each."""
    size = logits.shape[-1]
    rows, chunks = logits.numel() // size, triton.cdiv(size, _CHUNK.value)
    tops = logits.new_empty(rows, chunks, dtype=torch.float32)
    masses = torch.empty_like(tops) if with_masses else None
    at_once = min(triton.next_power_of_2(chunks), _CHUNKS_AT_ONCE)
    _summarise_chunks[(rows, triton.cdiv(chunks, at_once))](
        logits, shares, tops, masses, length, sharpness, deficit,
        logits.stride(0), size, at_once, **early_start(),
    )  # fmt: skip
    return tops, masses


@triton.jit
def _scores(row_at: Pointer, ids: Value, SIZE: tl.constexpr) -> Value:
    return tl.load(row_at + ids, ids < SIZE, _NEVER).to(tl.float32)


@triton.jit(do_not_specialize=["length"])
def _summarise_chunks(
    logits_at: Pointer, shares_at: Pointer, tops_at: Pointer, masses_at: Pointer, length: Value, sharpness: Value,
    deficit: Value,
    STRIDE: tl.constexpr, SIZE: tl.constexpr, AT_ONCE: tl.constexpr, EARLY: tl.constexpr,
) -> None:  # fmt: skip
    wait_for_inputs(EARLY)
    CHUNKS: tl.constexpr = (SIZE + _CHUNK - 1) // _CHUNK
    row, chunks = tl.program_id(0).to(tl.int64), tl.program_id(1) * AT_ONCE + tl.arange(0, AT_ONCE)
    ids = chunks[:, None] * _CHUNK + tl.arange(0, _CHUNK)[None, :]
    # Whole vectors load faster, so it reads up to the stride, where that is just past the end of the row.
    READABLE: tl.constexpr = STRIDE if STRIDE == (SIZE + 7) // 8 * 8 else SIZE
    scores = tl.where(ids < SIZE, _scores(logits_at + row * STRIDE, ids, READABLE), _NEVER)
    if shares_at is not None:  # scored as if no token had been used yet
        scores += deficit * (length - tl.program_id(0) % length) * tl.load(shares_at + ids, ids < SIZE, 0)
    tops = tl.maximum(tl.max(scores, 1), _LOWEST)
    tl.store(tops_at + row * CHUNKS + chunks, tops, chunks < CHUNKS)
    if masses_at is not None:
        masses = tl.sum(tl.exp((scores - tops[:, None]) * sharpness), 1)
        tl.store(masses_at + row * CHUNKS + chunks, masses, chunks < CHUNKS)


@triton.jit
def _invert(weights: Value, uniform: Value, COUNT: tl.constexpr) -> tuple[Value, Value]:
    """The interval that `uniform` falls in, and how far along it, in float64. It is never an empty interval."""
    weights, indices = weights.to(tl.float64), tl.arange(0, COUNT)
    starts, target = tl.cumsum(weights, 0) - weights, uniform * tl.sum(weights)
    index = tl.max(tl.where((weights > 0) & (starts <= target), indices, 0))
    along = tl.sum(tl.where(indices == index, (target - starts) / tl.where(weights > 0, weights, 1), 0))
    return index, along


@triton.jit(do_not_specialize=["uniform_stride"], do_not_specialize_on_alignment=["uniforms_at"])
def _choose(
    logits_at: Pointer, tops_at: Pointer, masses_at: Pointer, uniforms_at: Pointer, others_at: Pointer,
    chosen_at: Pointer, chances_at: Pointer, uniform_stride: Value, sharpness: Value,
    STRIDE: tl.constexpr, SIZE: tl.constexpr, PADDED_CHUNKS: tl.constexpr, EARLY: tl.constexpr,
) -> None:  # fmt: skip
    wait_for_inputs(EARLY)
    CHUNKS: tl.constexpr = (SIZE + _CHUNK - 1) // _CHUNK
    row, chunks = tl.program_id(0).to(tl.int64), tl.arange(0, PADDED_CHUNKS)
    row_at = logits_at + row * STRIDE
    tops = tl.load(tops_at + row * CHUNKS + chunks, chunks < CHUNKS, _NEVER)
    if masses_at is None:
        first = tl.argmax(tops, 0) * _CHUNK
        chosen = first + tl.argmax(_scores(row_at, first + tl.arange(0, _CHUNK), SIZE), 0)
        if others_at is not None:
            tl.store(chances_at + row, (tl.load(others_at + row) == chosen).to(tl.float32))
    else:
        top = tl.max(tops)
        masses = tl.load(masses_at + row * CHUNKS + chunks, chunks < CHUNKS, 0) * tl.exp((tops - top) * sharpness)
        chunk, along = _invert(masses, tl.load(uniforms_at + row * uniform_stride), PADDED_CHUNKS)
        inside = _scores(row_at, chunk * _CHUNK + tl.arange(0, _CHUNK), SIZE)
        index, _ = _invert(tl.exp((inside - tl.max(inside)) * sharpness), along, _CHUNK)
        chosen = chunk * _CHUNK + index
        if others_at is not None:
            other = _scores(row_at, tl.load(others_at + row), SIZE)
            tl.store(chances_at + row, tl.exp((other - top) * sharpness) / tl.sum(masses))
    tl.store(chosen_at + row, chosen)


@triton.jit(do_not_specialize=["length", "window"])
def _best_in_order(
    logits_at: Pointer, shares_at: Pointer, tops_at: Pointer, tokens_at: Pointer, length: Value, frequency: Value,
    deficit: Value, adjacency: Value, decay: Value, window: Value,
    STRIDE: tl.constexpr, SIZE: tl.constexpr, PADDED_CHUNKS: tl.constexpr, PADDED_LENGTH: tl.constexpr,
    EARLY: tl.constexpr,
) -> None:  # fmt: skip
    """One row. The winner is a token used before, or lies in a chunk whose top, as if unused, beats the best so far."""
    wait_for_inputs(EARLY)
    CHUNKS: tl.constexpr = (SIZE + _CHUNK - 1) // _CHUNK
    row, positions, chunks = tl.program_id(0).to(tl.int64), tl.arange(0, PADDED_LENGTH), tl.arange(0, PADDED_CHUNKS)
    # Each of these says something of the token at each earlier position.
    tokens = tl.full([PADDED_LENGTH], -1, tl.int32)
    uses = tl.zeros([PADDED_LENGTH], tl.float32)
    tops_at += row * length * CHUNKS + chunks
    next_tops = tl.load(tops_at, chunks < CHUNKS, _NEVER)
    for position in range(length):
        # One position after another is all waiting for memory, so each makes its loads together.
        row_at, left, tops = logits_at + (row * length + position) * STRIDE, length - position, next_tops
        lead, chunk = tl.max(tops, 0, return_indices=True)
        next_tops = tl.load(tops_at + (position + 1) * CHUNKS, (chunks < CHUNKS) & (left > 1), _NEVER)
        used = tl.load(row_at + tokens, positions < position, _NEVER).to(tl.float32)
        excess = uses - tl.load(shares_at + tokens, positions < position, 0) * length
        scores = _as_if_unused(row_at, shares_at, chunk, deficit * left, SIZE)
        recency, weight = tl.zeros([PADDED_LENGTH], tl.float32), 1.0
        for back in range(tl.minimum(window, position)):
            recency += tl.where(tokens == tl.sum(tl.where(positions == position - 1 - back, tokens, 0)), weight, 0)
            weight *= decay
        used += deficit * left / length * tl.maximum(-excess, 0) - frequency * tl.maximum(excess, 0)
        best, source = tl.max(used - adjacency * recency, 0, return_indices=True)
        token = tl.sum(tl.where(positions == source, tokens, 0))
        while lead > best:
            top, index = tl.max(scores, 0, return_indices=True)
            while (top > best) & (tl.sum((tokens == chunk * _CHUNK + index).to(tl.int32)) > 0):
                scores = tl.where(tl.arange(0, _CHUNK) == index, _NEVER, scores)
                top, index = tl.max(scores, 0, return_indices=True)
            token, best = tl.where(top > best, chunk * _CHUNK + index, token), tl.maximum(top, best)
            tops = tl.where(chunks == chunk, _NEVER, tops)
            lead, chunk = tl.max(tops, 0, return_indices=True)
            if lead > best:
                scores = _as_if_unused(row_at, shares_at, chunk, deficit * left, SIZE)
        tokens = tl.where(positions == position, token, tokens)
        uses = tl.where(tokens == token, tl.sum((tokens == token).to(tl.int32)).to(tl.float32), uses)
    tl.store(tokens_at + row * length + positions, tokens, positions < length)


@triton.jit
def _as_if_unused(row_at: Pointer, shares_at: Pointer, chunk: Value, bonus: Value, SIZE: tl.constexpr) -> Value:
    ids = chunk * _CHUNK + tl.arange(0, _CHUNK)
    return _scores(row_at, ids, SIZE) + bonus * tl.load(shares_at + ids, ids < SIZE, 0)
