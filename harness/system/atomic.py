"""Writing a file so that a reader, or a kill, never meets half of it."""

import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """A temporary sibling to write to. It replaces `path` if the block succeeds, and is removed if not."""
    # Not made by `tempfile`, whose files only their owner can read. The suffix stays for writers that go by it.
    # The name is cut, so that any name that fits the file system has a sibling that does.
    temporary = path.with_name(f".{path.stem[:40]}.{uuid.uuid4().hex[:8]}.partial{path.suffix[:16]}")
    try:
        yield temporary
        with temporary.open("rb") as file:
            os.fsync(file.fileno())  # or a node that loses power may keep the name without the contents
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write_bytes(path: Path, data: bytes) -> None:
    with atomic_path(path) as temporary:
        temporary.write_bytes(data)


def write_json(path: Path, value: Any, indent: int | None = None) -> None:
    write_bytes(path, f"{json.dumps(value, indent=indent, ensure_ascii=False)}\n".encode())
