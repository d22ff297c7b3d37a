"""Tokenize a stream of texts once, a chunk at a time, into memory-mapped rows."""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

import numpy as np

from harness.data.text import Codec
from harness.errors import InputError
from harness.system.cache import cached
from harness.task import TrainingSet

FORMAT = 1  # part of the cache key: raise it when the same texts would give other rows
CHUNK_CHARACTERS = 1 << 19

Pair = tuple[str, str]  # prompt and target; the prompt is empty for unconditional generation


class Rows(NamedTuple):
    prompts: np.ndarray  # [rows, prompt_length]
    prompt_lengths: np.ndarray  # [rows]
    targets: np.ndarray  # [rows, length]
    truncated: int


def tokenized(pairs: Callable[[], Iterable[Pair]], codec: Codec, data_key: object, where: str) -> TrainingSet:
    """The rows of `pairs()`, which is called only if the cache lacks them.

    `data_key` is a JSON value that changes whenever the texts do; `where` names them in messages.
    """
    layout = codec.layout
    dtype = np.uint16 if max(layout.vocab_size, layout.prompt_length + 1) <= 1 << 16 else np.int32
    shapes = {"prompts": (layout.prompt_length,), "prompt_lengths": (), "targets": (layout.length,)}

    def write(folder: Path) -> None:
        count = truncated = 0
        digest = hashlib.sha256(repr(shapes).encode())
        with ExitStack() as stack:
            files = {name: stack.enter_context((folder / name).open("wb")) for name in shapes}
            for rows in encode(pairs(), codec):
                for name, file in files.items():
                    data = getattr(rows, name).astype(dtype).tobytes()
                    file.write(data)
                    digest.update(data)
                count += len(rows.targets)
                truncated += rows.truncated
        if not count:
            raise InputError(f"{where}: too little text for one training row of {layout.length} tokens; give more")
        (folder / "rows.json").write_text(json.dumps([count, truncated, digest.hexdigest()]))

    folder = cached("corpus", [FORMAT, data_key, codec.tokenizer.to_str(), asdict(layout)], write)
    count, truncated, digest = json.loads((folder / "rows.json").read_text())
    prompts, prompt_lengths, targets = (
        # An empty file can't be mapped. Ray shares a plain array among a node's workers, but would copy a memmap.
        np.asarray(np.memmap(folder / name, dtype, "r", shape=(count, *shape)))
        if all(shape)
        else np.zeros((count, 0), dtype)
        for name, shape in shapes.items()
    )
    return TrainingSet(prompts, prompt_lengths, targets, truncated, digest)


def encode(pairs: Iterable[Pair], codec: Codec) -> Iterator[Rows]:
    """Token rows, a chunk at a time: one padded row a pair, or slices of one stream for a packed layout."""
    chunks = _chunks(pairs, codec.layout.prompt_length + codec.layout.length)
    if codec.layout.packed:
        yield from _packed(chunks, codec)
        return
    for chunk in chunks:
        targets = codec.encode_targets([target for _, target in chunk])
        if codec.layout.prompt_length:
            prompts = codec.encode_prompts([prompt for prompt, _ in chunk])
            yield Rows(prompts.tokens, prompts.lengths, targets.tokens, prompts.truncated + targets.truncated)
        else:
            yield _without_prompts(targets.tokens, targets.truncated)


def _packed(chunks: Iterable[list[Pair]], codec: Codec) -> Iterator[Rows]:
    """EOS follows each text, and opens and closes each row. What can't fill a last row is dropped."""
    eos, inner = codec.layout.eos_id or 0, codec.layout.length - 2
    stream: list[int] = []
    for chunk in chunks:
        for encoding in codec.tokenizer.encode_batch_fast([text for _, text in chunk], add_special_tokens=False):
            stream += [*encoding.ids, eos]
        whole = len(stream) // inner * inner
        rows = np.array(stream[:whole], dtype=np.int64).reshape(-1, inner)
        del stream[:whole]
        yield _without_prompts(np.pad(rows, ((0, 0), (1, 1)), constant_values=eos), truncated=0)


def _without_prompts(targets: np.ndarray, truncated: int) -> Rows:
    return Rows(targets[:, :0], np.zeros(len(targets), dtype=np.int64), targets, truncated)


def _chunks(pairs: Iterable[Pair], row_width: int) -> Iterator[list[Pair]]:
    """Bounded by size rather than count, because a text may be a caption or a book."""
    chunk: list[Pair] = []
    size = 0
    for pair in pairs:
        chunk.append(pair)
        size += len(pair[0]) + len(pair[1]) + row_width
        if size >= CHUNK_CHARACTERS:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk
