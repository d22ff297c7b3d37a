"""The errors that a user can put right."""

from importlib.util import find_spec

ERROR_FILE = "NCM_BENCH_ERROR_FILE"  # the variable by which `harness.run` asks its child for an error's message


class InputError(Exception):
    """Bad input. The message names the file, the place and the fix; the command line prints it and exits 2."""


class StoppedError(Exception):
    """Work that could not go on, and that can be resumed. The command line prints it and exits 1."""


def require(package: str, advice: str) -> None:
    if find_spec(package) is None:
        raise InputError(f"{package} is not installed; install it, or {advice}")
