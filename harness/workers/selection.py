"""The executor that a command's options choose."""

from contextlib import AbstractContextManager, nullcontext

from harness.errors import InputError, require
from harness.workers.executor import Executor
from harness.workers.in_process import InProcess


def open_executor(local: bool, address: str | None) -> AbstractContextManager[Executor]:
    if local and address:
        raise InputError("--local runs in this process and --address on a cluster; give one of them")
    if local:
        return nullcontext(InProcess())
    require("ray", "add --local")
    from harness.workers.ray_executor import PrivateRay, joined

    return joined(address) if address else nullcontext(PrivateRay())
