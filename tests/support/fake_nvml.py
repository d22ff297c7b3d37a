"""A stand-in for `pynvml` on a simulated clock, with a counter that moves only every 100 ms.

Constants, structures and errors are the real module's, and a name that the real module lacks can't be faked.
"""

import math
from dataclasses import dataclass, field
from types import SimpleNamespace

import pynvml

TICK = 0.1


@dataclass
class Board:
    uuid: str
    idle_watts: float = 70.0
    events: int = 0x1
    pids: list = field(default_factory=lambda: [4242])  # never this process's own, as in a container
    mps_pids: list = field(default_factory=list)
    unsupported: set = field(default_factory=set)
    mig_enabled: bool = False
    parent: "Board | None" = None  # set on a MIG slice
    stuck: bool = False
    counter_offset: int = 10**9
    work: list = field(default_factory=list)  # (start, end, watts above idle)
    busy_watts: float = 0.0


class FakeNvml:
    """Also the clock: it has `perf_counter` and `sleep`."""

    def __init__(self, *boards, now=1000.037):
        self.boards, self.now, self.calls, self.driver_loaded = boards, now, [], True

    def __getattr__(self, name):
        real = getattr(pynvml, name)
        if not name.startswith("nvml"):
            return real
        fake = object.__getattribute__(self, name.replace("nvml", "_", 1))

        def call(*arguments):
            try:
                if arguments and name in getattr(arguments[0], "unsupported", ()):
                    raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
                return fake(*arguments)
            finally:
                self.calls.append(name)

        return call

    def perf_counter(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds

    def run(self, board, seconds, watts):
        board.busy_watts = watts - board.idle_watts
        board.work.append((self.now, self.now + seconds, board.busy_watts))
        self.now += seconds

    def _Init(self):
        if not self.driver_loaded:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_DRIVER_NOT_LOADED)

    def _SystemGetDriverVersion(self):
        return "580.65"

    def _DeviceGetHandleByUUID(self, uuid):
        for board in self.boards:
            if board.uuid == uuid:
                return board
        raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_FOUND)

    def _DeviceGetName(self, board):
        return "NVIDIA H100"

    def _DeviceGetEnforcedPowerLimit(self, board):
        return 700_000

    def _DeviceIsMigDeviceHandle(self, board):
        return pynvml.c_uint(board.parent is not None)

    def _DeviceGetDeviceHandleFromMigDeviceHandle(self, board):
        return board.parent

    def _DeviceGetMigMode(self, board):
        return [int(board.mig_enabled)] * 2

    def _DeviceGetTotalEnergyConsumption(self, board):
        tick = 0 if board.stuck else math.floor(self.now / TICK) * TICK
        work = sum(watts * max(0, min(end, tick) - start) for start, end, watts in board.work)
        return board.counter_offset + round(1000 * (board.idle_watts * tick + work))

    def _DeviceGetPowerUsage(self, board):
        """Lags, as an average does, so that a test can tell it from instant power."""
        return round(1000 * (board.idle_watts + board.busy_watts / 2))

    def _DeviceGetFieldValues(self, board, ids):
        assert ids == [pynvml.NVML_FI_DEV_POWER_INSTANT]
        values = (pynvml.c_nvmlFieldValue_t * 1)()
        if "instant power" in board.unsupported:
            values[0].nvmlReturn, values[0].value.uiVal = pynvml.NVML_ERROR_NOT_SUPPORTED, 123_456_789
        else:
            values[0].value.uiVal = round(1000 * (board.idle_watts + board.busy_watts))
        return values

    def _DeviceGetCurrentClocksEventReasons(self, board):
        return board.events

    def _DeviceGetComputeRunningProcesses(self, board):
        return [SimpleNamespace(pid=pid) for pid in board.pids]

    def _DeviceGetMPSComputeRunningProcesses(self, board):
        return [SimpleNamespace(pid=pid) for pid in board.mps_pids]
