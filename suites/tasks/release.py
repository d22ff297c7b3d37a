"""The test sets of the NCM release: pickled plain lists, in a folder or on the hub."""

from pathlib import Path
from typing import Any

from harness.data.files import load_plain_pickle
from harness.errors import InputError
from harness.schema import Schema


class HubRelease(Schema):
    id: str = "hazyresearch/ncm-datasets"
    subfolder: str
    revision: str | None = None

    def __str__(self) -> str:
        return f"{self.id}/{self.subfolder}"


Release = str | HubRelease  # a string is a folder


def read_release(release: Release, layouts: dict[str, str]) -> tuple[Path, list[Any], list[Any]]:
    """The file of inputs, the inputs and the references. `layouts` maps a file of inputs to its references' file."""
    folder = Path(release) if isinstance(release, str) else _download(release, [*layouts, *layouts.values()])
    name = next((name for name in layouts if (folder / name).is_file()), None)
    if name is None:
        raise InputError(f"{folder}: no {' or '.join(layouts)} here; give the release's folder for this task")
    inputs, references = (_load_list(folder / each) for each in (name, layouts[name]))
    if len(inputs) != len(references):
        raise InputError(
            f"{folder}: {name} has {len(inputs)} rows but {layouts[name]} has {len(references)}; fetch both again"
        )
    return folder / name, inputs, references


def token_ids(row: Any, where: str, vocab_size: int) -> list[int]:
    if not isinstance(row, list | tuple) or not all(isinstance(id_, int) and 0 <= id_ < vocab_size for id_ in row):
        raise InputError(f"{where}: not a list of token ids below {vocab_size}; give the release's own file")
    return list(row)


def _load_list(path: Path) -> list[Any]:
    rows = load_plain_pickle(path)
    if not isinstance(rows, list | tuple) or not rows:
        raise InputError(f"{path}: holds no list of rows; give the release's own file")
    return list(rows)


def _download(release: HubRelease, names: list[str]) -> Path:
    from huggingface_hub import snapshot_download

    patterns = [f"{release.subfolder.strip('/')}/{name}" for name in names]
    try:
        root = snapshot_download(release.id, repo_type="dataset", revision=release.revision, allow_patterns=patterns)
    except Exception as error:  # the hub client's errors share no base class
        raise unreachable(release.id, error, "release") from None
    return Path(root) / release.subfolder.strip("/")


def unreachable(repository: str, error: Exception, key: str) -> InputError:
    cause = str(error).strip().partition("\n")[0] or type(error).__name__
    return InputError(f"{repository}: can't get it from the hub ({cause}); give a folder with --set task.{key}=FOLDER")
