"""One kernel for every pass: head norms, rotary positions, the write to the cache, and attention itself.

A head is held as its two halves, which is how rotation pairs its channels. `HALF` is their width, padded for the
matrix units.
"""

import triton
import triton.language as tl

from harness.kernels.gpu.launch import Pointer, Value, fetch_early, wait_for_inputs

_UNSEEN = tl.constexpr(-1e30)
_LOG2_E = tl.constexpr(1.4426950408889634)
# Sizes change from call to call, and one compilation serves them all.
_SIZES = ["prompt_length", "seen", "offset", "offset_stride", "mask_row_stride", "length", "written", "slots"]
_SIZES += ["query_tiles", "rotation_row_stride"]


@triton.jit(do_not_specialize=["count"])
def rotation_kernel(
    positions_at: Pointer, frequencies_at: Pointer, cos_at: Pointer, sin_at: Pointer, count: Value,
    amplitude: Value, PAIRS: tl.constexpr, BLOCK: tl.constexpr, EARLY: tl.constexpr,
) -> None:  # fmt: skip
    wait_for_inputs(EARLY)
    own = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    angles = tl.load(positions_at + own // PAIRS, own < count, 0).to(tl.float32) * tl.load(frequencies_at + own % PAIRS)
    tl.store(cos_at + own, amplitude * tl.cos(angles), own < count)
    tl.store(sin_at + own, amplitude * tl.sin(angles), own < count)


@triton.jit(do_not_specialize=_SIZES, do_not_specialize_on_alignment=["mask_at", "offsets_at"])
def attention_kernel(
    projected_at: Pointer, mixed_at: Pointer, keys_at: Pointer, values_at: Pointer, query_scale_at: Pointer,
    key_scale_at: Pointer, cos_at: Pointer, sin_at: Pointer, mask_at: Pointer, offsets_at: Pointer,
    prompt_lengths_at: Pointer, lengths_at: Pointer, sources_at: Pointer, prompt_length: Value, seen: Value,
    offset: Value, offset_stride: Value, mask_row_stride: Value, length: Value, written: Value, slots: Value,
    query_tiles: Value, rotation_row_stride: Value, eps: Value,
    HEADS: tl.constexpr, HEAD: tl.constexpr, HALF: tl.constexpr, KEY_HEADS: tl.constexpr,
    QUERY_WIDTH: tl.constexpr, QUERIES: tl.constexpr,
    SLOTS: tl.constexpr, SEVERAL_TILES: tl.constexpr, CAUSAL: tl.constexpr,
    MASK_BY_QUERY: tl.constexpr, WRITES: tl.constexpr, READS_PROMPT: tl.constexpr, READS_SLOTS: tl.constexpr,
    READS_OWN_BACK: tl.constexpr, EARLY: tl.constexpr,
) -> None:  # fmt: skip
    """One tile of queries, in one head of one row.

    It attends to the cached prompt, to the first `seen` slots after it, and to the pass's own keys. Other programs
    are writing those to the cache, so it makes them again from the projections, unless an earlier launch wrote them.
    """
    KEY_WIDTH: tl.constexpr = KEY_HEADS * HEAD
    STRIDE: tl.constexpr = QUERY_WIDTH + 2 * KEY_WIDTH
    first = tl.program_id(0) % query_tiles * QUERIES
    head = tl.program_id(0) // query_tiles % HEADS
    row = (tl.program_id(0) // query_tiles // HEADS).to(tl.int64)
    key_head, leads_group = head // (HEADS // KEY_HEADS), head % (HEADS // KEY_HEADS) == 0
    if keys_at is not None:
        keys_at += (row * KEY_HEADS + key_head) * slots * HEAD
        values_at += (row * KEY_HEADS + key_head) * slots * HEAD
    if EARLY and HEAD % 8 == 0 and (READS_PROMPT or READS_SLOTS) and not READS_OWN_BACK:
        wanted = prompt_length + (seen if READS_SLOTS else 0)
        if prompt_lengths_at is not None and not READS_SLOTS:  # if it is not yet written, only the fetch is wrong
            wanted = tl.minimum(tl.maximum(tl.load(prompt_lengths_at + row, volatile=True), 0), wanted).to(tl.int32)
        fetch_early(keys_at, tl.where((first == 0) & leads_group, wanted * HEAD, 0))
        fetch_early(values_at, tl.where((first == 0) & leads_group, wanted * HEAD, 0))
    wait_for_inputs(EARLY)

    start, turn, real, filled = row * length, row * rotation_row_stride, length, prompt_length
    if prompt_lengths_at is not None:
        filled = tl.load(prompt_lengths_at + row).to(tl.int32)
    if lengths_at is not None:
        seen = tl.load(lengths_at + row).to(tl.int32)
    if sources_at is not None:  # a packed row has no padding
        start = tl.load(sources_at + row * length)
        turn, real = start, seen
    if offsets_at is not None:
        offset = tl.load(offsets_at + row * offset_stride).to(tl.int32)
    if mask_at is not None:
        mask_at += row * mask_row_stride
    if cos_at is not None:
        cos_at += turn * (HEAD // 2)
        sin_at += turn * (HEAD // 2)
    queries_at = projected_at + start * STRIDE + head * HEAD
    own_keys_at = projected_at + start * STRIDE + QUERY_WIDTH + key_head * HEAD
    own = first + tl.arange(0, QUERIES)
    there = own < real
    half, whole = tl.arange(0, HALF)[None, :], tl.arange(0, 2 * HALF)[None, :]

    # The tile's own loads come first and together, since a short pass is all waiting for memory.
    cos, sin = _angles(cos_at, sin_at, own, there, HEAD, HALF)
    if mixed_at is not None:
        query_a, query_b = _halves(queries_at, own, there, STRIDE, HEAD, HALF)
    if not READS_OWN_BACK:
        own_a, own_b = _halves(own_keys_at, own, there, STRIDE, HEAD, HALF)
        own_values = _whole(own_keys_at + KEY_WIDTH, own, there, STRIDE, HEAD, HALF)
        own_a, own_b = _positioned(own_a, own_b, key_scale_at, cos, sin, eps, cos_at is not None, HEAD, HALF)
    if WRITES:
        target = (prompt_length + offset + own)[:, None]
        inside = (own < written)[:, None] & (target < slots) & leads_group
        tl.store(keys_at + target * HEAD + half, own_a, inside & (half < HEAD // 2))
        tl.store(keys_at + target * HEAD + HEAD // 2 + half, own_b, inside & (half < HEAD // 2))
        tl.store(values_at + target * HEAD + whole, own_values, inside & (whole < HEAD))

    if mixed_at is not None:
        query_a, query_b = _positioned(query_a, query_b, query_scale_at, cos, sin, eps, cos_at is not None, HEAD, HALF)
        top = tl.full([QUERIES], _UNSEEN, tl.float32)
        total = tl.zeros([QUERIES], tl.float32)
        mixed = tl.zeros([QUERIES, 2 * HALF], tl.float32)
        end = tl.where(first < real, tl.minimum(seen, first + QUERIES) if CAUSAL else seen, 0)
        if not READS_OWN_BACK:
            count = tl.minimum(real, end - offset)
            sees = _sees(mask_at, own, real, offset + own, own < count, seen, CAUSAL, MASK_BY_QUERY)
            top, total, mixed = _fold(query_a, query_b, own_a, own_b, own_values, sees, top, total, mixed, HEAD)
            if SEVERAL_TILES:
                for tile in tl.range(tl.cdiv(count, QUERIES) - (first < count).to(tl.int32), num_stages=1):
                    key = (tile + (tile * QUERIES >= first).to(tl.int32)) * QUERIES + tl.arange(0, QUERIES)
                    key_cos, key_sin = _angles(cos_at, sin_at, key, key < count, HEAD, HALF)
                    a, b = _halves(own_keys_at, key, key < count, STRIDE, HEAD, HALF)
                    values = _whole(own_keys_at + KEY_WIDTH, key, key < count, STRIDE, HEAD, HALF)
                    a, b = _positioned(a, b, key_scale_at, key_cos, key_sin, eps, cos_at is not None, HEAD, HALF)
                    sees_key = _sees(mask_at, own, real, offset + key, key < count, seen, CAUSAL, MASK_BY_QUERY)
                    top, total, mixed = _fold(query_a, query_b, a, b, values, sees_key, top, total, mixed, HEAD)
        if READS_PROMPT:
            for lowest in range(0, filled, SLOTS):
                slot = lowest + tl.arange(0, SLOTS)
                key_a, key_b = _halves(keys_at, slot, slot < filled, HEAD, HEAD, HALF)
                cached = _whole(values_at, slot, slot < filled, HEAD, HEAD, HALF)
                in_prompt = (slot < filled)[None, :]
                top, total, mixed = _fold(query_a, query_b, key_a, key_b, cached, in_prompt, top, total, mixed, HEAD)
        if READS_SLOTS:
            for lowest in range(0, end, SLOTS):
                slot = lowest + tl.arange(0, SLOTS)
                ready = slot < end
                if not READS_OWN_BACK:
                    ready &= (slot < offset) | (slot >= offset + length)
                sees_slot = _sees(mask_at, own, real, slot, ready, seen, CAUSAL, MASK_BY_QUERY)
                key_a, key_b = _halves(keys_at, prompt_length + slot, ready, HEAD, HEAD, HALF)
                cached = _whole(values_at, prompt_length + slot, ready, HEAD, HEAD, HALF)
                top, total, mixed = _fold(query_a, query_b, key_a, key_b, cached, sees_slot, top, total, mixed, HEAD)
        to = mixed_at + start * QUERY_WIDTH + head * HEAD + own[:, None] * QUERY_WIDTH + whole
        tl.store(to, mixed / tl.maximum(total, 1)[:, None], there[:, None] & (whole < HEAD))


@triton.jit
def _whole(
    at: Pointer, index: Value, there: Value,
    STRIDE: tl.constexpr, HEAD: tl.constexpr, HALF: tl.constexpr,
) -> Value:  # fmt: skip
    channels = tl.arange(0, 2 * HALF)[None, :]
    return tl.load(at + index[:, None] * STRIDE + channels, there[:, None] & (channels < HEAD), 0)


@triton.jit
def _halves(
    at: Pointer, index: Value, there: Value,
    STRIDE: tl.constexpr, HEAD: tl.constexpr, HALF: tl.constexpr,
) -> tuple[Value, Value]:  # fmt: skip
    channels = tl.arange(0, HALF)[None, :]
    own, inside = at + index[:, None] * STRIDE + channels, there[:, None] & (channels < HEAD // 2)
    return tl.load(own, inside, 0), tl.load(own + HEAD // 2, inside, 0)


@triton.jit
def _angles(
    cos_at: Pointer, sin_at: Pointer, index: Value, there: Value,
    HEAD: tl.constexpr, HALF: tl.constexpr,
) -> tuple[Value, Value]:  # fmt: skip
    cos, sin = 1.0, 0.0
    if cos_at is not None:
        channels = tl.arange(0, HALF)[None, :]
        own, inside = index[:, None] * (HEAD // 2) + channels, there[:, None] & (channels < HEAD // 2)
        cos, sin = tl.load(cos_at + own, inside, 0).to(tl.float32), tl.load(sin_at + own, inside, 0).to(tl.float32)
    return cos, sin


@triton.jit
def _positioned(
    first: Value, second: Value, scale_at: Pointer, cos: Value, sin: Value, eps: Value,
    ROTATES: tl.constexpr, HEAD: tl.constexpr, HALF: tl.constexpr,
) -> tuple[Value, Value]:  # fmt: skip
    """Queries or keys, normed and rotated."""
    a, b = first.to(tl.float32), second.to(tl.float32)
    if scale_at is not None:
        channels = tl.arange(0, HALF)[None, :]
        scale_a = tl.load(scale_at + channels, channels < HEAD // 2, 0).to(tl.float32)
        scale_b = tl.load(scale_at + HEAD // 2 + channels, channels < HEAD // 2, 0).to(tl.float32)
        inverse = tl.rsqrt(tl.sum(a * a + b * b, 1) / HEAD + eps)[:, None]
        a, b = a * inverse * scale_a, b * inverse * scale_b
    if ROTATES:
        a, b = a * cos - b * sin, b * cos + a * sin
    return a.to(first.dtype), b.to(first.dtype)


@triton.jit
def _sees(
    mask_at: Pointer, query: Value, real: Value, slot: Value, there: Value, seen: Value,
    CAUSAL: tl.constexpr, MASK_BY_QUERY: tl.constexpr,
) -> Value:  # fmt: skip
    sees = there[None, :]
    if CAUSAL:
        sees = sees & (slot[None, :] <= query[:, None])
    elif MASK_BY_QUERY:
        sees = tl.load(mask_at + query[:, None] * seen + slot[None, :], sees & (query < real)[:, None], 0) != 0
    elif mask_at is not None:
        sees = tl.load(mask_at + slot[None, :], sees, 0) != 0
    return sees


@triton.jit
def _fold(
    query_a: Value, query_b: Value, key_a: Value, key_b: Value, values: Value, sees: Value, top: Value, total: Value,
    mixed: Value,
    HEAD: tl.constexpr,
) -> tuple[Value, Value, Value]:  # fmt: skip
    """Takes one more tile of keys into the running softmax. `ieee` keeps float32 from being cut to 10 bits."""
    scores = tl.dot(query_a, tl.trans(key_a), input_precision="ieee")
    scores = tl.dot(query_b, tl.trans(key_b), scores, input_precision="ieee")
    scores = tl.where(sees, scores * (_LOG2_E / HEAD**0.5), _UNSEEN)
    new_top = tl.maximum(top, tl.max(scores, 1))
    weights, fading = tl.exp2(scores - new_top[:, None]), tl.exp2(top - new_top)
    mixed = tl.dot(weights.to(values.dtype), values, mixed * fading[:, None], input_precision="ieee")
    return new_top, total * fading + tl.sum(weights, 1), mixed
