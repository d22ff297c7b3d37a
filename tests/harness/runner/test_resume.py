"""A stopped run keeps its finished cells, and goes on only as the run that it was."""

import errno
import shlex
import shutil

import pytest
from commands import SAMPLERS, command, measure, scripted, write_suite

from harness.errors import InputError, StoppedError, WorkerLostError
from harness.store.journal import Journal, read_so_far
from harness.suite.file import built_in_suites
from harness.workers.in_process import InProcessHandle
from harness.workers.worker import Worker
from reports.analysis.remarks import speed_differences
from reports.analysis.speed_ups import time_ratio
from reports.cells import NamedCell

HELD_OUT = "251436463152635241142563324615516324"  # another grid would be sought among 60,000 training puzzles
MODELS = {"a": scripted(calls=[1, 2, 3]), "b": scripted(calls=[4, 5, 6])}


def stop_after(heats, monkeypatch, error=KeyboardInterrupt):
    add = Journal.add

    def stopping(journal, *arguments):
        if len(journal.heats()) == heats:
            monkeypatch.setattr(Journal, "add", add)
            raise error
        add(journal, *arguments)

    monkeypatch.setattr(Journal, "add", stopping)


def stopped(suite, out, monkeypatch, heats=1):
    stop_after(heats, monkeypatch)
    with pytest.raises(KeyboardInterrupt):
        measure(suite, out)


def test_only_the_missing_cells_are_measured_again(tmp_path, monkeypatch):
    suite = write_suite(tmp_path, MODELS, heat_size=2)
    stopped(suite, tmp_path / "run", monkeypatch, heats=2)
    so_far = read_so_far(tmp_path / "run")
    assert so_far.results["cell"].tolist() == [0, 1, 3, 4]  # each heat has both models
    assert "4 of its 6 cells" in so_far.info["notes"][0]

    run = measure(suite, tmp_path / "run", resume=True)
    assert run.timings.query("cell not in (2, 5)").reset_index(drop=True).equals(so_far.timings)
    assert run.results["nfe"].tolist() == [1, 2, 3, 4, 5, 6]
    assert run.samples.equals(measure(suite, tmp_path / "unbroken").samples)
    assert not (tmp_path / "run/cells").exists()
    assert measure(suite, tmp_path / "run", resume=True).identity == run.identity

    cells = NamedCell.all_of(run)
    assert time_ratio(cells[0], cells[3]).low is not None and time_ratio(cells[0], cells[4]).low is None
    assert ["several heats" in each for each in speed_differences(run)] == [True]


@pytest.mark.parametrize("change", ["samples", "settings", "weights", "data", "code"])
def test_a_run_that_has_changed_is_not_resumed(tmp_path, monkeypatch, change):
    demo = built_in_suites()["demo"].parent / "weights/demo"
    shutil.copytree(demo / "mdlm", tmp_path / "weights")
    plug_in = shutil.copy(SAMPLERS, tmp_path / "mine.py")
    models = {
        "a": scripted() | {"method": f"{plug_in}:Scripted"},
        "b": {"weights": "weights", "settings": {"steps": 1}},
    }
    (tmp_path / "puzzles.txt").write_text((f"0{HELD_OUT[1:]}\n") * 10)
    suite = write_suite(tmp_path, models, repeats=1, task={"kind": "sudoku", "size": 6, "test": "puzzles.txt"})
    stopped(suite, tmp_path / "run", monkeypatch)
    overrides = {"samples": [("samples", 8)], "settings": [("models.b.settings.steps", 2)]}.get(change, [])
    if change == "weights":
        shutil.copytree(demo / "duo", tmp_path / "weights", dirs_exist_ok=True)
    if change == "data":
        (tmp_path / "puzzles.txt").write_text((f"{HELD_OUT[:-1]}0\n") * 10)
    if change == "code":
        plug_in.write_text(plug_in.read_text() + "\nWIDTH = 9\n")
    named = {"samples": "suite's samples", "settings": "entry of b", "weights": "weights of b"}.get(
        change, f"the {change}"
    )
    with pytest.raises(InputError, match=f"changed since it began: .*{named}"):
        measure(suite, tmp_path / "run", overrides=overrides, resume=True)
    assert len(read_so_far(tmp_path / "run").results) == 1


def test_a_refusal_gives_both_values_and_the_fix(tmp_path, monkeypatch):
    suite = write_suite(tmp_path, MODELS, repeats=1)
    monkeypatch.setattr("harness.workers.worker.device_name", lambda _: "A100")
    stopped(suite, tmp_path / "run", monkeypatch)
    monkeypatch.setattr("harness.workers.worker.device_name", lambda _: "H100")
    with pytest.raises(InputError, match=r'device, from "A100" to "H100".*run it on a machine with "A100"'):
        measure(suite, tmp_path / "run", resume=True)


def test_cells_that_budgets_chose_are_kept_and_not_chosen_again(tmp_path, monkeypatch):
    curve = scripted("Curve") | {"config": {"per_call": 0.01}}
    suite = write_suite(tmp_path, {"a": curve}, repeats=1, budgets={"nfe": [3, 5], "samples": 4})
    stopped(suite, tmp_path / "run", monkeypatch)
    monkeypatch.delattr("harness.runner.job.settle_cells")
    run = measure(suite, tmp_path / "run", resume=True)
    assert run.results["nfe"].tolist() == [1, 3, 5]
    assert [(each["steps"], each["top_p"]) for each in run.info["cell_settings"]] == [(1, 1.0), (3, 1.0), (5, 1.0)]
    assert [each["choices"] for each in run.info["budgets"]] == [{"a": [1]}, {"a": [2]}]


@pytest.mark.parametrize(
    ("error", "status"), [(KeyboardInterrupt, 130), (OSError(errno.ENOSPC, "No space left on device"), 1)]
)
def test_a_stopped_run_prints_the_command_that_finishes_it(tmp_path, monkeypatch, error, status):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("reports.page.report.render", lambda folders: "")
    stop_after(1, monkeypatch, error)
    outcome = command("run", write_suite(tmp_path, MODELS, repeats=1), "--local", "--no-mlflow")
    assert outcome.status == status
    again = command(*shlex.split(outcome.error.splitlines()[-1])[1:])
    assert again.status == 0 and "5 cells are missing" in again.out
    assert len(list(tmp_path.glob("runs/*"))) == 1


def test_a_folder_in_use_is_not_resumed_beside_its_run(tmp_path):
    with Journal(tmp_path / "run").held(resume=False), pytest.raises(InputError, match="still running"):
        measure(write_suite(tmp_path, MODELS), tmp_path / "run", resume=True)


@pytest.mark.parametrize("revives", [True, False])
def test_the_timings_of_a_lost_worker_are_thrown_away(tmp_path, monkeypatch, revives):
    seconds, call = [], InProcessHandle.call

    def dying(handle, method, *arguments, limit=None):
        result = call(handle, method, *arguments)
        if method is Worker.time:
            seconds.append(result.seconds)
            if len(seconds) == 3:
                raise WorkerLostError
        return result

    monkeypatch.setattr(InProcessHandle, "call", dying)
    monkeypatch.setattr(InProcessHandle, "revive", lambda _: revives)
    suite = write_suite(tmp_path, {"a": scripted(calls=[1, 2])})
    if revives:
        assert sorted(measure(suite, tmp_path / "run").timings["seconds"]) == sorted(seconds[3:])
    else:
        with pytest.raises(StoppedError, match="every worker was lost"):
            measure(suite, tmp_path / "run")


def test_a_hang_and_nan_logits_fail_only_their_cells(tmp_path):
    models = {fault: scripted(fault=fault) for fault in ("hang", "nan logits", "")}
    results = measure(
        write_suite(tmp_path, {name or "sound": own for name, own in models.items()}, time_limit=2), tmp_path / "run"
    ).results
    assert results["status"].tolist() == ["failed", "failed", "ok"]
    assert "time_limit" in results["reason"][0] and "NaN logits" in results["reason"][1]
