"""A user's git repository, in the current folder."""

import os
import subprocess
from pathlib import Path


def git(*words, date="2026-03-01T10:00:00+00:00"):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    environment = os.environ | {"GIT_AUTHOR_DATE": date, "GIT_COMMITTER_DATE": date}
    return subprocess.check_output(["git", *identity, *words], env=environment, text=True).strip()


def write(files, folder=Path()):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def commit(files):
    write(files)
    git("init", "--quiet")
    git("add", *files)
    git("commit", "--quiet", "--message", "Change")
