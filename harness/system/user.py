"""Who runs this process."""

import getpass


def user_name() -> str | None:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container may run under an id that has no name
        return None
