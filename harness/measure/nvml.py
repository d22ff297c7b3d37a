"""Energy, power and signs of a spoiled timing, read from an NVIDIA GPU through NVML."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

TICK_POLL_SECONDS = 0.002
TICK_TIMEOUT_SECONDS = 1.0  # about ten of the energy counter's ticks
IDLE_SECONDS = 1.0
TRACE_PERIOD_SECONDS = 0.05
WATCH_PERIOD_SECONDS = 0.5

# Bits of NVML's clock event reasons. Idling and the power cap are a GPU's normal states, so they are not here.
SLOWDOWNS = {"thermal slowdown": 0x20 | 0x40, "hardware slowdown": 0x8 | 0x80}


@dataclass(frozen=True)
class Energy:
    joules: float | None  # of the whole board, for one call of the job
    watts: float | None
    trace: list[tuple[float, float]]  # seconds since the start, and watts

    @classmethod
    def total(cls, parts: list["Energy"]) -> "Energy":
        """Of jobs that ran one after another. The trace is the first's."""
        known = [(part.joules, part.watts) for part in parts if part.joules and part.watts]
        if len(known) < len(parts):
            return cls(None, None, parts[0].trace)
        joules = sum(joules for joules, _ in known)
        return cls(joules, joules / sum(joules / watts for joules, watts in known), parts[0].trace)


@dataclass
class Watch:
    problems: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Driver:
    version: str
    cuda: int  # the newest major version that it runs
    devices: list[str]


def installed_driver() -> Driver | None:
    """NVML sees it whether or not torch can use it."""
    try:
        import pynvml

        pynvml.nvmlInit()
        handles = map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
        names = [pynvml.nvmlDeviceGetName(each) for each in handles]
        return Driver(pynvml.nvmlSystemGetDriverVersion(), pynvml.nvmlSystemGetCudaDriverVersion() // 1000, names)
    except Exception:  # the package or the driver is missing
        return None


def open_meter(uuid: str) -> "Meter | None":
    """The meter of the device that torch gives this `uuid`, or `None` where NVML can't reach it."""
    try:
        import pynvml
    except ImportError:
        return None
    # NVML's indices ignore CUDA_VISIBLE_DEVICES, and its UUIDs have a prefix that torch leaves off.
    for prefix in ("GPU-", "MIG-"):
        try:
            pynvml.nvmlInit()
            return Meter(pynvml, pynvml.nvmlDeviceGetHandleByUUID(f"{prefix}{uuid}"))
        except pynvml.NVMLError:
            continue
    return None


class Meter:
    """One device. Whatever it can't tell is `None`."""

    def __init__(self, nvml: ModuleType, handle: object) -> None:
        self._nvml = nvml
        is_slice = bool(self._ask(nvml.nvmlDeviceIsMigDeviceHandle, handle))
        self._board = nvml.nvmlDeviceGetDeviceHandleFromMigDeviceHandle(handle) if is_slice else handle
        mig_mode = self._ask(nvml.nvmlDeviceGetMigMode, self._board)
        self._mig = is_slice or (mig_mode is not None and mig_mode[0] == nvml.NVML_DEVICE_MIG_ENABLE)
        # A sliced board lists the processes of all its slices, which don't compete with this one.
        self._process_scope = None if self._mig and not is_slice else handle
        self.processes_allowed = 1
        self._has_instant_power = self._instant_milliwatts() is not None

    def measure(self, job: Callable[[], object], min_seconds: float = 5.0) -> Energy:
        """Loop `job`, which returns only when the device has finished it, and give the energy of one call.

        The counter moves in ticks, so it is read at a tick before the first call and at the first tick after the
        last. The difference holds all of the job's energy, and less than one tick of idling.
        """
        before = self._millijoules_at_tick()
        if before is None and self._watts() is None:
            return Energy(None, None, [])
        trace: list[tuple[float, float]] = []
        start = time.perf_counter()

        def sample() -> None:
            if (watts := self._watts()) is not None:
                trace.append((time.perf_counter() - start, watts))

        calls, seconds = 0, 0.0
        with _in_background(sample, TRACE_PERIOD_SECONDS):
            while calls == 0 or seconds < min_seconds:
                job()
                calls, seconds = calls + 1, time.perf_counter() - start
        joules = self._joules_since(before)
        return Energy(None, None, trace) if joules is None else Energy(joules / calls, joules / seconds, trace)

    def idle_watts(self) -> float | None:
        """Mean power over the next second, from tick to tick. The caller keeps the device idle."""
        before = self._millijoules_at_tick()
        if before is None:
            return None
        start = time.perf_counter()
        time.sleep(IDLE_SECONDS)
        joules = self._joules_since(before)
        return None if joules is None else joules / (time.perf_counter() - start)

    @contextmanager
    def watch(self) -> Iterator[Watch]:
        """Look for slowdown and other processes on entry, on exit and twice a second. Start the clock inside it."""
        watch = Watch()

        def look() -> None:
            watch.problems += [problem for problem in self._problems() if problem not in watch.problems]

        look()
        with _in_background(look, WATCH_PERIOD_SECONDS):
            yield watch
        look()

    def describe(self) -> dict[str, Any]:
        """What the device is, and what it can tell."""
        limit = self._ask(self._nvml.nvmlDeviceGetEnforcedPowerLimit, self._board)
        power = "instant" if self._has_instant_power else "averaged"
        return {
            "name": self._ask(self._nvml.nvmlDeviceGetName, self._board),
            "driver": self._ask(self._nvml.nvmlSystemGetDriverVersion),
            "mig": self._mig,
            "power_limit_watts": limit / 1000 if limit else None,
            "energy": self._millijoules_at_tick() is not None,
            "power_trace": None if self._watts() is None else power,
            "detects_slowdown": self._clock_events() is not None,
            "processes": self._process_count(),
        }

    def _ask(self, query: Callable[..., Any], *arguments: object) -> Any:
        try:
            return query(*arguments)
        except self._nvml.NVMLError:
            return None

    def _millijoules(self) -> int | None:
        # Energy and power are the whole board's, so a slice has none of its own.
        return None if self._mig else self._ask(self._nvml.nvmlDeviceGetTotalEnergyConsumption, self._board)

    def _millijoules_at_tick(self) -> int | None:
        """The counter as soon as it next moves, or `None` if it is absent or stuck."""
        stale = self._millijoules()
        deadline = time.perf_counter() + TICK_TIMEOUT_SECONDS
        while stale is not None and time.perf_counter() < deadline:
            time.sleep(TICK_POLL_SECONDS)
            if (fresh := self._millijoules()) != stale:
                return fresh
        return None

    def _joules_since(self, before: int | None) -> float | None:
        if before is None:
            return None
        after = self._millijoules_at_tick()
        return (after - before) / 1000 if after is not None and after > before else None

    def _instant_milliwatts(self) -> int | None:
        fields = self._ask(self._nvml.nvmlDeviceGetFieldValues, self._board, [self._nvml.NVML_FI_DEV_POWER_INSTANT])
        return fields[0].value.uiVal if fields and fields[0].nvmlReturn == self._nvml.NVML_SUCCESS else None

    def _watts(self) -> float | None:
        if self._mig:
            return None
        if self._has_instant_power:
            milliwatts = self._instant_milliwatts()
        else:
            milliwatts = self._ask(self._nvml.nvmlDeviceGetPowerUsage, self._board)
        return milliwatts / 1000 if milliwatts else None

    def _clock_events(self) -> int | None:
        return self._ask(self._nvml.nvmlDeviceGetCurrentClocksEventReasons, self._board)

    def _process_count(self) -> int | None:
        """A count, because in a container the listed PIDs need not be ours."""
        if self._process_scope is None:
            return None
        # Under MPS the first list holds only the server, and the second its clients.
        queries = (self._nvml.nvmlDeviceGetComputeRunningProcesses, self._nvml.nvmlDeviceGetMPSComputeRunningProcesses)
        lists = [self._ask(query, self._process_scope) for query in queries]
        return max((len(processes) for processes in lists if processes is not None), default=None)

    def _problems(self) -> list[str]:
        events = self._clock_events() or 0
        problems = [name for name, bits in SLOWDOWNS.items() if events & bits]
        if (self._process_count() or 0) > self.processes_allowed:
            problems.append("GPU shared with another process")
        return problems


@contextmanager
def _in_background(action: Callable[[], None], period: float) -> Iterator[None]:
    """Call `action` once every `period` seconds, from a thread that otherwise sleeps."""
    stop = threading.Event()

    def loop() -> None:
        while not stop.wait(period):
            action()

    thread = threading.Thread(target=loop, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
