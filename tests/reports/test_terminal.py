import io
import sys

import pytest
from commands import command

import bench


def test_an_ascii_terminal_gets_readable_text(monkeypatch):
    terminal = io.TextIOWrapper(io.BytesIO(), encoding="ascii")
    monkeypatch.setattr(sys, "stdout", terminal)
    monkeypatch.setattr(bench, "app", lambda: bench._console().print("1.0\N{EN DASH}2.5\N{MULTIPLICATION SIGN} ü"))
    bench.main()
    assert terminal.buffer.getvalue() == b"1.0-2.5x \\xfc\n"


@pytest.mark.parametrize(
    "words",
    [
        ["run", "demo", "--out", "x" * 300],
        ["run", "demo", "--resume", "--out", "new/" + "x" * 300],
        ["run", "demo", "--out", "x/" * 3000],
        ["report", "x" * 300],
    ],
    ids=["name", "resumed", "path", "input"],
)
def test_a_path_that_is_too_long_is_refused(tmp_path, monkeypatch, words):
    monkeypatch.chdir(tmp_path)
    outcome = command(*words)
    assert outcome.status == 2 and "too long" in outcome.error
    assert not any(tmp_path.iterdir())


def test_a_prompt_in_another_encoding_is_refused():
    outcome = command("sample", "ar", "--prompt", b"gr\xfcn".decode(errors="surrogateescape"))
    assert outcome.status == 2 and "terminal's encoding" in outcome.error
