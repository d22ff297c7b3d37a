import subprocess
import sys
import threading
import time

import pynvml
import pytest
from fake_nvml import TICK, Board, FakeNvml

from harness.measure import nvml
from harness.measure.nvml import Energy, open_meter

SHARED = "GPU shared with another process"


@pytest.fixture
def board():
    return Board("GPU-ours")


@pytest.fixture
def fake(board, monkeypatch):
    """NVML's first device is not ours, as under CUDA_VISIBLE_DEVICES=1."""
    fake = FakeNvml(Board("GPU-other", idle_watts=650, events=0x40, pids=[1, 2]), board)
    monkeypatch.setitem(sys.modules, "pynvml", fake)
    monkeypatch.setattr(nvml, "time", fake)
    monkeypatch.setattr(nvml, "TRACE_PERIOD_SECONDS", 0.001)
    return fake


def wait_for_two_more(fake, *queries):
    """Two, so that one of them began after this call."""
    seen, deadline = len(fake.calls), time.monotonic() + 10
    while sum(name in queries for name in fake.calls[seen:]) < 2:
        assert time.monotonic() < deadline
        time.sleep(0.001)


@pytest.mark.parametrize("phase", [0.001, 0.05, 0.099])
@pytest.mark.parametrize("seconds", [0.013, 0.77, 5.09, 12.0])
def test_energy_is_the_jobs_plus_less_than_a_tick_of_idling(fake, board, seconds, phase):
    fake.now = 1000 + phase
    fake.run(board, 1.0, 690)  # work just before, whose energy the counter has yet to show
    energy = open_meter("ours").measure(lambda: fake.run(board, seconds, 500))
    calls = len(board.work) - 1
    assert (calls - 1) * seconds < 5 <= calls * seconds
    assert 500 * seconds - 1e-3 <= energy.joules <= 500 * seconds + 1.05 * TICK * board.idle_watts / calls
    assert energy.watts == pytest.approx(500, rel=0.003)


def test_idle_power_leaves_out_earlier_work(fake, board):
    fake.run(board, 1.0, 690)
    assert open_meter("ours").idle_watts() == pytest.approx(70, rel=0.005)


@pytest.mark.parametrize(
    ("unsupported", "kind", "watts"),
    [(None, "instant", 500), ("instant power", "averaged", 285), ("nvmlDeviceGetFieldValues", "averaged", 285)],
)
def test_the_trace_is_instant_power_where_there_is_any(fake, board, unsupported, kind, watts):
    board.unsupported = {unsupported}

    def job():
        fake.run(board, 2.0, 500)
        wait_for_two_more(fake, "nvmlDeviceGetFieldValues", "nvmlDeviceGetPowerUsage")

    meter = open_meter("ours")
    trace = dict(meter.measure(job).trace)
    assert [trace[second] for second in trace if second > 1] == [watts] * 3
    assert max(trace) == pytest.approx(6)
    assert meter.describe()["power_trace"] == kind


@pytest.mark.parametrize("fault", [{"unsupported": {"nvmlDeviceGetTotalEnergyConsumption"}}, {"stuck": True}])
def test_without_a_working_counter_energy_is_not_estimated(fake, board, fault):
    vars(board).update(fault)

    def job():
        fake.run(board, 6.0, 500)
        wait_for_two_more(fake, "nvmlDeviceGetFieldValues")

    meter = open_meter("ours")
    energy = meter.measure(job)
    assert energy.trace
    assert (energy.joules, energy.watts, meter.idle_watts(), meter.describe()["energy"]) == (None, None, None, False)


def test_a_counter_that_restarts_gives_no_energy(fake, board):
    def job():
        fake.run(board, 6.0, 500)
        board.counter_offset = 0

    assert open_meter("ours").measure(job).joules is None


@pytest.mark.parametrize("uuid", ["ours", "slice"])
def test_a_mig_slice_gets_no_energy_and_is_not_blamed_for_its_neighbours(fake, board, uuid):
    board.mig_enabled, board.pids = True, [1, 2, 3]
    fake.boards += (Board("MIG-slice", parent=board),)
    meter = open_meter(uuid)
    assert meter.measure(lambda: pytest.fail("ran a job that can't be measured")) == Energy(None, None, [])
    assert meter.idle_watts() is None
    with meter.watch() as watch:
        board.events = 0x20
    assert watch.problems == ["thermal slowdown"]


@pytest.mark.parametrize(
    ("state", "problems"),
    [
        ({"events": pynvml.nvmlClocksEventReasonGpuIdle | pynvml.nvmlClocksEventReasonSwPowerCap}, []),
        ({"events": pynvml.nvmlClocksEventReasonApplicationsClocksSetting}, []),
        ({"events": pynvml.nvmlClocksEventReasonSwThermalSlowdown}, ["thermal slowdown"]),
        ({"events": pynvml.nvmlClocksEventReasonHwThermalSlowdown}, ["thermal slowdown"]),
        ({"events": pynvml.nvmlClocksEventReasonHwSlowdown}, ["hardware slowdown"]),
        ({"events": pynvml.nvmlClocksEventReasonHwPowerBrakeSlowdown}, ["hardware slowdown"]),
        ({"pids": []}, []),
        ({"pids": [0, 0]}, [SHARED]),
        ({"mps_pids": [7]}, []),
        ({"mps_pids": [7, 8]}, [SHARED]),
        ({"unsupported": {"nvmlDeviceGetCurrentClocksEventReasons", "nvmlDeviceGetComputeRunningProcesses"}}, []),
    ],
)
def test_watch_names_what_spoils_a_timing(fake, board, state, problems):
    with open_meter("ours").watch() as watch:
        vars(board).update(state)
    assert watch.problems == problems


def test_watch_sees_a_problem_that_comes_and_goes_and_the_next_watch_starts_clean(fake, board, monkeypatch):
    monkeypatch.setattr(nvml, "WATCH_PERIOD_SECONDS", 0.001)
    meter = open_meter("ours")
    with meter.watch() as first:
        board.pids = [1, 2]
        wait_for_two_more(fake, "nvmlDeviceGetComputeRunningProcesses")
        board.pids = [1]
    with meter.watch() as second:
        pass
    assert (first.problems, second.problems) == ([SHARED], [])


def test_watch_asks_the_driver_nothing_during_a_short_job(fake):
    with open_meter("ours").watch():
        before = len(fake.calls)
        time.sleep(0.02)
        assert len(fake.calls) == before


def test_a_failing_job_raises_and_leaves_no_thread(fake):
    meter, threads = open_meter("ours"), set(threading.enumerate())
    with pytest.raises(ZeroDivisionError), meter.watch():
        meter.measure(lambda: 1 / 0)
    assert set(threading.enumerate()) <= threads


def test_there_is_no_meter_without_the_device_the_driver_or_the_package(fake, monkeypatch):
    assert open_meter("unknown") is None
    fake.driver_loaded = False
    assert open_meter("ours") is None
    monkeypatch.setitem(sys.modules, "pynvml", None)
    assert open_meter("ours") is None


@pytest.fixture
def real():
    """The meter of the first CUDA device, and a job of some tens of milliseconds on it."""
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
    matrix = torch.randn(4096, 4096, device="cuda")

    def job():
        for _ in range(10):
            matrix @ matrix
        torch.cuda.synchronize()

    return open_meter(str(torch.cuda.get_device_properties(0).uuid)), job


@pytest.mark.gpu
def test_the_real_counter_agrees_with_the_real_power_sensor(real):
    meter, job = real
    if not meter.describe()["energy"]:
        pytest.skip("this device has no energy counter")
    idle = meter.idle_watts()
    job()
    energy = meter.measure(job)
    assert 0 < idle < energy.watts < 1.1 * meter.describe()["power_limit_watts"]
    assert energy.watts == pytest.approx(sum(watts for _, watts in energy.trace) / len(energy.trace), rel=0.2)


@pytest.mark.gpu
def test_a_second_process_on_the_real_device_is_noticed(real):
    meter, job = real
    if not meter.describe()["processes"]:
        pytest.skip("NVML lists no processes here")
    with meter.watch() as alone:
        job()
    script = "import sys, torch; torch.ones(1, device='cuda'); print(flush=True); sys.stdin.read()"
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as visitor:
        visitor.stdout.readline()
        with meter.watch() as shared:
            job()
    assert SHARED not in alone.problems and SHARED in shared.problems
