"""The folder of a collection's run: `collection.json`, and under `parts/` a run folder for each of its suites."""

import json
from pathlib import Path

from harness.errors import InputError
from harness.schema import Schema
from harness.store.folder import INFO_FILE, check_free, check_writable, is_unfinished
from harness.store.journal import Journal
from harness.system.atomic import write_json

COLLECTION_FILE = "collection.json"
PARTS_FOLDER = "parts"


class Contents(Schema):
    name: str
    description: str
    parts: list[str]
    notes: list[str]


def part_folder(folder: Path, name: str) -> Path:
    return folder / PARTS_FOLDER / name


def latest_folder(name: str) -> Path:
    found = sorted(Path("runs").glob(f"{name}-[0-9]*-[0-9]*-????/{COLLECTION_FILE}"))
    if not found:
        raise InputError(f"there is no run of {name} in ./runs to resume; name its folder with --out")
    return found[-1].parent


def read_contents(folder: Path) -> Contents | None:
    """`None` if the folder is not a collection's."""
    path = folder / COLLECTION_FILE
    if not path.is_file() or (folder / INFO_FILE).exists():
        return None
    try:
        return Contents.parse(json.loads(path.read_bytes()), str(path))
    except ValueError as error:
        raise InputError(f"{path} cannot be read ({error}). Copy the whole folder again.") from None


def check_open_to(folder: Path, contents: Contents, resume: bool) -> None:
    """Raise `InputError` unless the collection can begin in `folder` or, with `resume`, go on there."""
    check_writable(folder)
    if (before := read_contents(folder)) is None:
        if (folder / INFO_FILE).exists() or (folder / PARTS_FOLDER).exists():
            raise InputError(f"{folder} holds a run or a folder that {contents.name} needs. Choose another with --out.")
        check_free(folder)
    elif not resume:
        raise InputError(
            f"{folder} already holds a run of {before.name}, and a run is never overwritten. "
            "Add --resume to finish it, choose another folder with --out, or delete this one."
        )
    elif (before.parts, before.notes) != (contents.parts, contents.notes):
        raise InputError(
            f"{folder} began with {', '.join(before.parts)}{', shrunk' * bool(before.notes)}. "
            "To go on, give the options that it began with. Or start a new run in another --out."
        )


def write_contents(folder: Path, contents: Contents) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    write_json(folder / COLLECTION_FILE, contents.model_dump(), indent=2)


def run_folders(folder: Path) -> list[Path]:
    """A run folder itself, or those of a collection's parts that have a finished cell."""
    if (contents := read_contents(folder)) is None:
        return [folder]
    begun = [own for name in contents.parts if ((own := part_folder(folder, name)) / INFO_FILE).exists()]
    if found := [own for own in begun if not is_unfinished(own) or Journal(own).heats()]:
        return found
    raise InputError(f"{folder} has no finished cell yet. Wait for it or, if it was stopped, run it with --resume.")


def notes_on(folder: Path) -> list[str]:
    """What a reader of a collection's report must know. A run has its own notes."""
    if (contents := read_contents(folder)) is None:
        return []
    finished = {own.name for own in run_folders(folder) if not is_unfinished(own)}
    missing = ", ".join(name for name in contents.parts if name not in finished)
    return contents.notes + [f"These parts are unfinished: {missing}. Run it with --resume."] * bool(missing)
