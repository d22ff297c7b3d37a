"""The order of commits. Their dates do not give it: a rebase makes them equal, and clocks differ."""

from contextlib import suppress
from pathlib import Path

from harness.errors import InputError
from harness.system.common_names import ROOT
from harness.system.git import git


def ranks(ancestors: dict[str, int | None]) -> dict[str, int]:
    """A number for as many commits as possible, which is higher than that of any commit they descend from.

    `ancestors` has the counts that the runs recorded. A repository that a run may have started in can know more.
    """
    recorded = {commit: count for commit, count in ancestors.items() if count is not None}
    folders = [Path(), ROOT] if (ROOT / ".git").exists() else [Path()]
    return max([*(_ranks_in(folder, set(ancestors)) for folder in folders), recorded], key=len)


def _ranks_in(folder: Path, commits: set[str]) -> dict[str, int]:
    with suppress(InputError):
        if git(folder, "rev-parse", "--is-shallow-repository").strip() == b"false":
            # The commits come from a store that others write to, so none may read as an option.
            given = "".join(f"{commit}\n" for commit in commits if commit.isalnum()).encode()
            ordered = git(folder, "rev-list", "--date-order", "--reverse", "--ignore-missing", "--stdin", given=given)
            return {commit: rank for rank, commit in enumerate(ordered.decode().split()) if commit in commits}
    return {}
