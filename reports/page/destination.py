"""Where a report goes, and what it may replace there: only what an earlier report wrote, and nobody has changed."""

import hashlib
import os
import re
from pathlib import Path

from harness.errors import InputError
from harness.store.collection import COLLECTION_FILE
from harness.store.folder import FIGURES_FOLDER, INFO_FILE, PAPER_FILE, REPORT_FILE, TABLES_FOLDER, check_writable
from harness.system.atomic import write_bytes

Files = dict[str, bytes]  # by path within the folder


def check_destination(out: Path, folders: list[Path], identities: set[str]) -> None:
    """A run's folder takes only that run's report. Elsewhere, a page is replaced only by one with all of its runs."""
    for folder in (out, out / FIGURES_FOLDER, out / TABLES_FOLDER):
        check_writable(folder)
    if _holds_a_run(out):
        several = len(identities) > 1 if (out / INFO_FILE).exists() else len(folders) > 1
        if several or not any(out.samefile(folder) for folder in folders):
            raise InputError(f"{out} holds a run, and takes no report but that run's own. Choose another with --out.")
    elif os.path.lexists(out / REPORT_FILE):
        runs = _stated(out, "runs")
        if runs is None or not identities.issuperset(runs):
            raise InputError(f"{out / REPORT_FILE} reports on something else. Choose another --out, or delete it.")


def _holds_a_run(folder: Path) -> bool:
    return (folder / INFO_FILE).exists() or (folder / COLLECTION_FILE).exists()


def fingerprint(name: str, data: bytes) -> str:
    """The page lists one for each file beside it."""
    return hashlib.sha256(name.encode() + b"\0" + data).hexdigest()[:12]


def write_report(out: Path, files: Files, page: str) -> Path:
    """Nothing is written if a file of the user's is in the way. The page goes last."""
    # Where a run's page lists no files, as an older one does, all but a paper is taken to be the report's.
    guarded = {PAPER_FILE: files[PAPER_FILE]} if _holds_a_run(out) and not _stated(out, "files") else files
    if taken := _in_the_way(out, guarded):
        more = f" and {len(taken) - 1} more" * (len(taken) > 1)
        raise InputError(
            f"The report would replace {taken[0]}{more}, which it did not write or which changed since. "
            "Choose another --out, or move what is in the way."
        )
    for path in _outdated(out, files):
        path.unlink()
    for name, data in (files | {REPORT_FILE: page.encode()}).items():
        (out / name).parent.mkdir(parents=True, exist_ok=True)
        write_bytes(out / name, data)
    return out / REPORT_FILE


def _outdated(out: Path, files: Files) -> list[Path]:
    """What the last report wrote and this one does not. Left there, it would pass for part of this one."""
    written = set(_stated(out, "files") or ())
    paths = (path for folder in (FIGURES_FOLDER, TABLES_FOLDER) for path in (out / folder).glob("*") if path.is_file())
    others = {name: path for path in paths if (name := path.relative_to(out).as_posix()) not in files}
    return [path for name, path in others.items() if written and fingerprint(name, path.read_bytes()) in written]


def _in_the_way(out: Path, files: Files) -> list[Path]:
    written = set(_stated(out, "files") or ())

    def is_ours(name: str) -> bool:
        if not (out / name).is_file():
            return False
        found = (out / name).read_bytes()
        return found == files[name] or fingerprint(name, found) in written

    return [out / name for name in files if os.path.lexists(out / name) and not is_ours(name)]


def _stated(out: Path, what: str) -> list[str] | None:
    """What the page in `out` says about itself."""
    page = (out / REPORT_FILE).read_bytes() if (out / REPORT_FILE).is_file() else b""
    found = re.search(rb'<meta name="ncm-bench-%b" content="([0-9a-f ]*)">' % what.encode(), page)
    return found[1].decode().split() if found else None
