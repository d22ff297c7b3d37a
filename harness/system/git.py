"""A revision's files in a folder of their own. The repository is only read."""

import shutil
import subprocess
from pathlib import Path

from harness.errors import InputError


def git(folder: Path, *words: str, given: bytes = b"") -> bytes:
    if not shutil.which("git"):
        raise InputError("--git needs git, and none was found")
    done = subprocess.run(["git", "-C", folder, *words], input=given, capture_output=True, check=False)
    if done.returncode:
        raise InputError(f"git: {done.stderr.decode(errors='replace').strip() or 'failed'}")
    return done.stdout


def repository() -> Path:
    return Path(git(Path(), "rev-parse", "--show-toplevel").decode().rstrip("\n")).resolve()


def commit_of(root: Path, revision: str) -> str:
    try:
        return git(root, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}").decode().strip()
    except InputError:
        raise InputError(f"{root} has no revision '{revision}'; fetch it, or name another") from None


def check_out(root: Path, commit: str, folder: Path) -> Path:
    """Untracked files, such as weights and data, are linked in, so that both revisions read the same ones."""
    git(root, "clone", "--quiet", "--shared", "--no-checkout", str(root), str(folder))
    git(folder, "-c", "core.hooksPath=/dev/null", "checkout", "--quiet", "--detach", commit)
    for name in git(root, "ls-files", "-z", "--others", "--directory").decode().split("\0"):
        link = folder / name
        if name and "__pycache__" not in link.parts and not (link.exists() or link.is_symlink()):
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(root / name)
    return folder
