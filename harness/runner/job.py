"""The `run` command: from a plan, through the workers, to a run folder."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from harness.errors import InputError, StoppedError
from harness.metrics.score import Score
from harness.runner.budgets import spend_budgets
from harness.runner.cited_cells import references
from harness.runner.heats import Heat, heats_of, shares_of
from harness.runner.measured import Measured
from harness.runner.plan import Plan
from harness.runner.precision import with_precision
from harness.runner.provenance import describe_cells, describe_run
from harness.runner.record import entries_of, finish, inputs_of, real_text_scores
from harness.runner.resume import cells_to_keep, check_same, with_kept_cells
from harness.runner.schedule import Finished, Schedule
from harness.runner.trajectories import trajectories
from harness.store.columns import Row
from harness.store.folder import INFO_FILE, Run, is_unfinished, read_run, records, write_run, write_traces
from harness.store.journal import Entry, Journal
from harness.suite.questions import Budgets
from harness.system.device import kept_to_cpu
from harness.workers.executor import Place, Station
from harness.workers.worker import WORKER_TERMS, Worker

_NO_GPU_SEEN = "Ray gave each worker a GPU, but torch sees none there, so this ran on CPUs."


def run_plan(plan: Plan, out: Path, place: Place, console: Console, profile: bool = False, resume: bool = False) -> Run:
    """With `resume`, the cells that `out` has are kept."""
    journal, info = Journal(out), describe_run(plan)
    if resume and (out / INFO_FILE).exists() and not is_unfinished(out):
        run = read_run(out)
        check_same(run.info, info, out)
        journal.remove()
        return run
    setups = with_precision(place.setups(plan.suite), plan)
    if plan.suite.budgets and plan.suite.budgets.joules and setups[0].device != "cuda":
        raise InputError(f"suite {plan.suite.name}: only a GPU measures joules; add --set budgets.joules=[]")
    if not (plan.suite.budgets or plan.suite.workers):  # devices that would only stand by are left to others
        setups = setups[: len(shares_of(heats_of(plan), plan.suite.repeats, len(setups)))]
    with journal.held(resume), _Bar.on(console) as bar:
        if begun := journal.begun():
            check_same(begun[0], info, out)
        started = datetime.now(UTC).isoformat(timespec="seconds")
        with place.stations(Worker, setups, plan.suite, plan.code) as stations:
            info |= {"started": started, "executor": place.executor, "hardware": _hardware(stations)}
            notes = [_NO_GPU_SEEN] * (setups[0].device == "cuda" and not info["hardware"][0]["uuid"])
            if begun:
                check_same(begun[0], info, out)
                info, plan = begun[0], with_kept_cells(plan, begun[1])
            else:
                if plan.suite.budgets:
                    plan, chosen = _with_budgets_spent(plan, plan.suite.budgets, info, stations, bar)
                    info |= chosen | describe_cells(plan)
                info = {"budgets": [], "real_text": {}, "trajectories": []} | info | references(plan)
                info["notes"] = notes + info["notes"]
                journal.begin(info, inputs_of(plan), cells_to_keep(plan))

            def keep(heat: Heat, measured: dict[int, Measured]) -> None:
                write_traces(out, {cell: own.profile.trace for cell, own in measured.items() if own.profile})
                journal.add(heat.number, entries_of(plan, heat, measured))

            done = set(journal.heats())
            missing = [heat for heat in heats_of(plan) if heat.number not in done]
            if begun:
                console.print(f"Resuming: {sum(len(heat.cells) for heat in missing):,} cells are missing")
            failures = journal.failures()
            try:
                bar.follow(plan, missing, stations, keep, profile=profile, failures=failures)
            except StoppedError:
                journal.keep_failures(failures)  # or a cell that spoils its device would stop every resumed run too
                raise
            real = real_text_scores(plan, stations[0])
        bar.show("writing the run folder")
        run = finish(plan, info, journal.entries(), real)
        run.info["trajectories"] = trajectories(plan, list(records(run.results)))
        write_run(out, run)
        journal.remove()
    return run


class _Bar:
    """It is drawn between jobs only: a thread that refreshed it would compete with the timed one."""

    def __init__(self, progress: Progress) -> None:
        self._progress, self._task = progress, progress.add_task("", total=None)

    @classmethod
    @contextmanager
    def on(cls, console: Console) -> Iterator["_Bar"]:
        columns = BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
        with Progress(*columns, console=console, auto_refresh=False, transient=True) as progress:
            bar = cls(progress)
            bar.show("starting the workers")
            yield bar

    def show(self, text: str) -> None:
        self._progress.update(self._task, description=text, refresh=True)

    def follow(
        self,
        plan: Plan,
        heats: list[Heat],
        stations: list[Station],
        finished: Finished,
        stage: str = "",
        **options: Any,
    ) -> None:
        """Measure `heats`, counting the plan's finished cells."""

        def count(heat: Heat, measured: dict[int, Measured]) -> None:
            finished(heat, measured)
            self._progress.advance(self._task, len(heat.cells))

        done = len(plan.cells) - sum(len(heat.cells) for heat in heats)
        self._progress.update(self._task, total=len(plan.cells), completed=done)
        Schedule(plan, heats, stations, count, lambda step: self.show(stage + step), **options).run()


def _with_budgets_spent(
    plan: Plan, budgets: Budgets, info: dict[str, Any], stations: list[Station], bar: _Bar
) -> tuple[Plan, dict[str, Any]]:
    """The plan with the cells that the budgets choose, and what `run.json` says of them."""
    real: list[dict[str, Score]] = []

    def probe(probes: Plan) -> list[Row]:
        entries: list[Entry] = []

        def keep(heat: Heat, measured: dict[int, Measured]) -> None:
            entries.extend(entries_of(probes, heat, measured))

        bar.follow(probes, heats_of(probes), stations, keep, "choosing settings, ", energy=bool(budgets.joules))
        if not real:
            real.append(real_text_scores(probes, stations[0]))
        return list(records(finish(probes, info, entries, real[0]).results))

    listed = set(plan.trials)
    # Whatever the driver has to score itself must stay off a GPU that a worker is about to time.
    with kept_to_cpu() if info["executor"] != "local" else nullcontext():
        plan, choices = spend_budgets(plan, budgets, probe)
    return plan, {"budgets": choices, "chosen_cells": [n for n, trial in enumerate(plan.trials) if trial not in listed]}


def _hardware(stations: list[Station]) -> list[dict[str, Any]]:
    hardware = [station.hardware for station in stations]
    if len(kinds := {", ".join(each[key] for key in WORKER_TERMS) for each in hardware}) > 1:
        raise InputError(f"the workers' devices differ ({'; '.join(sorted(kinds))}); set the suite's `accelerator`")
    return hardware
