import json
import math
import os
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest
from commands import command, measure, scripted, write_suite
from stored_runs import Page, cell, run_of

import harness
from harness.errors import InputError
from harness.store.folder import make_run, write_run
from reports.page.conclusions import conclusions

mlflow_curves, mlflow_sink, mlflow_source, mlflow_store = (
    pytest.importorskip(f"harness.store.mlflow.{each}") for each in ("curves", "sink", "source", "client")
)


def log_run(folder):
    return mlflow_sink.log_run(folder, conclusions)


def write_folder(folder, name):
    common = {"batch_size": 8, "samples": 200, "trained": True, "settings": "{}", "status": "ok", "method": "m"}
    results = [
        {**common, "cell": 0, "model": "duo", "settings": '{"steps": 6, "top@p": 0.9}', "nfe": 7.0, "solved": 91.5}
        | {"empty": 0, "other_calls": '{"decoder": 1.0}', "pass@1": 3.5},
        {**common, "cell": 1, "model": "ar", "status": "failed", "reason": "out of memory"},
        {**common, "cell": 2, "model": "ncm", "trained": False, "status": "invalid", "reason": "shared", "seconds": 2},
    ]
    timings = [{"cell": 0, "repeat": repeat, "seconds": 1.0 + repeat} for repeat in range(3)]
    power = [{"cell": 0, "seconds": tick / 20, "watts": 300.0 + tick} for tick in range(110)]
    info = {
        "name": name,
        "started": "2026-03-01T10:00:00+00:00",
        "commit": None,
        "dirty": False,
        "executor": folder.name,
    }
    info |= {
        "task": {"name": "toy", "metric": "solved", "data_hash": "d47a"},
        "versions": {},
        "models": {model: {"training": None, "parameters": 5} for model in ("duo", "ar", "ncm")},
        **{"suite": {}, "hardware": [], "notes": []},
    }
    write_run(folder, make_run({**info, "signatures": {}}, results, timings, [], power))
    (folder / "report.html").write_text("<p>report")
    (folder / "figures").mkdir()
    (folder / "figures" / "plot.png").write_text("png")
    return folder


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """A working directory with an awkward name, whose database two processes created at once."""
    home = tmp_path_factory.mktemp("mlflow") / "it's 100%20 odd?"
    folders = [write_folder(home / "first" / name, "raced") for name in "ab"]
    script = "import sys, pathlib, harness.store.mlflow.sink as sink; "
    script += "sink.log_run(pathlib.Path(sys.argv[1]), lambda run: sink.Conclusions())"
    environment = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[3])}
    options = {"cwd": home, "env": environment, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    writers = [subprocess.Popen([sys.executable, "-c", script, folder], **options) for folder in folders]
    assert [(writer.communicate()[0], writer.returncode) for writer in writers] == [("", 0)] * 2
    return home


@pytest.fixture
def client(home, monkeypatch):
    monkeypatch.chdir(home)
    words = shlex.split(mlflow_store.Store("raced").ui_command)
    return mlflow_store.MlflowClient(words[words.index("--backend-store-uri") + 1])


def runs_of(client, experiment):
    return client.search_runs([client.get_experiment_by_name(experiment).experiment_id])


def history(client, run, key):
    return sorted((point.step, point.value) for point in client.get_metric_history(run.info.run_id, key))


def test_processes_that_start_together_share_one_database(client, home):
    assert len(runs_of(client, "raced")) == 2 * 4
    assert {path.name for path in home.iterdir()} <= {"first", "mlflow.db", "mlflow.db.lock", "mlartifacts"}


def test_a_run_is_mirrored_as_a_parent_with_a_child_a_cell(client, home, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", client.tracking_uri)
    ui = log_run(write_folder(tmp_path / "monday", "mirror")).ui
    assert "--host 127.0.0.1" in ui and "MLFLOW_DISABLE_TELEMETRY=true" in ui
    runs = {run.info.run_name: run for run in runs_of(client, "mirror")}
    parent, failed = runs.pop("monday"), runs["ar batch=8"]
    good, invalid = runs["duo steps=6 top@p=0.9 batch=8"], runs["ncm batch=8 (random weights) (invalid)"]
    assert {run.data.tags["mlflow.parentRunId"] for run in runs.values()} == {parent.info.run_id}

    assert (good.info.status, good.data.params["settings.steps"], good.data.params["batch_size"]) == (
        "FINISHED",
        "6",
        "8",
    )
    assert good.data.metrics == {
        **{"nfe": 7, "solved": 91.5, "empty": 0, "other_calls.decoder": 1, "pass_1": 3.5},
        **{"repeat_seconds": 3, "power_trace_watts": 409},
    }
    assert history(client, good, "power_trace_watts") == [(50 * tick, 300 + tick) for tick in range(110)]
    assert (failed.info.status, failed.data.tags["reason"], failed.data.metrics) == ("FAILED", "out of memory", {})
    assert invalid.data.tags["status"] == "invalid"
    assert (good.info.start_time, good.info.end_time - good.info.start_time) == (1772359200_000, 1000 + 2000 + 3000)
    assert "None" not in [value for run in runs.values() for value in (run.data.params | run.data.tags).values()]

    artifacts = home / "mlartifacts" / parent.info.run_id / "artifacts"
    assert (artifacts / "report.html").read_text() == "<p>report" and (artifacts / "figures" / "plot.png").exists()
    assert [path.name for path in tmp_path.iterdir()] == ["monday"]


def by_kind(client, experiment):
    runs = sorted(runs_of(client, experiment), key=lambda run: run.data.tags.get("cell", run.info.run_name))
    return [[run for run in runs if run.data.tags["kind"] == kind] for kind in ("run", "cell", "curve")]


def test_sync_logs_curves_speed_ups_and_findings_and_history_skips_searched_cells(client, tmp_path):
    rows = [
        cell("ncm", 5, 1.0, solved=90.0),
        cell("mdlm", 1, 0.5, {"steps": 1}, solved=10.0),
        cell("mdlm", 12, 6.0, {"steps": 12}, solved=99.0),
        cell("mdlm", 3, 1.5, {"steps": 3}, solved=91.0, searched=True),
    ]
    write_run(tmp_path, run_of(rows, name="drawn", notes=["<b>*a*</b> [x](y)", "long " * 1000]))
    assert command("sync", tmp_path).status == 0
    (parent,), cells, curves = by_kind(client, "drawn")
    points = {run.data.tags["model"]: history(client, run, "solved_by_nfe") for run in curves}
    assert points == {"ncm": [(5, 90)], "mdlm": [(1, 10), (3, 91), (12, 99)]}
    assert parent.data.metrics["speed_up_at_most/ncm_over_mdlm/batch_8"] == 1.5
    description = parent.data.tags["mlflow.note.content"]
    assert "at most 1.50\N{MULTIPLICATION SIGN} as fast as mdlm" in description and description.endswith(
        "among the artifacts."
    )
    assert r"&lt;b&gt;\*a\*&lt;/b&gt; \[x\](y)" in description
    assert [run.data.tags["searched"] for run in cells] == ["False"] * 3 + ["True"]
    assert sorted(harness.history("drawn")["nfe"]) == [1, 5, 12]


def test_a_cell_says_what_ran_who_ran_it_for_how_long_and_what_it_wrote(client, tmp_path, monkeypatch):
    monkeypatch.setenv("LOGNAME", "ada")
    before = time.time()
    run = measure(write_suite(tmp_path, {"a": scripted(calls=[1, 2])}, name="told", seed=7, samples=24), tmp_path / "r")
    after = time.time()
    monkeypatch.setenv("LOGNAME", "bob")
    log_run(tmp_path / "r")
    (parent,), cells, _ = by_kind(client, "told")
    for number, own in enumerate(cells):
        params, model = own.data.params, run.info["models"]["a"]
        assert [params[key] for key in ("settings.calls", "settings.temperature", "seed")] == [
            f"{number + 1}",
            "1.0",
            "7",
        ]
        assert (params["parameters"], params.get("commit")) == (str(model["parameters"]), run.info["commit"])
        assert own.info.user_id == parent.info.user_id == "ada"
        assert before - 1 < own.info.start_time / 1000 < own.info.end_time / 1000 <= parent.info.end_time / 1000 < after
        assert own.info.end_time - own.info.start_time >= 1000 * run.timings.groupby("cell")["seconds"].sum()[number]
        table = client.load_table(own.info.experiment_id, "outputs.json", [own.info.run_id])
        stored = run.samples[run.samples["cell"] == number][:20]
        assert table["index"].tolist() == [*range(20)] and set(table) >= {"input", "reference", "output"}
        with tempfile.TemporaryDirectory() as folder:  # `load_table` reads a text of digits as a number
            written = json.loads(Path(client.download_artifacts(own.info.run_id, "outputs.json", folder)).read_bytes())
        assert written["data"] == stored[written["columns"]].to_numpy().tolist()
    assert sum(own.info.end_time - own.info.start_time for own in cells) <= 1000 * (after - before)


@pytest.mark.parametrize(
    ("reasons", "status"),
    [
        ([None, "out of memory", "not run, since batch size 16 ran out of memory"], "FINISHED"),
        ([None, "out of memory", "ValueError: no"], "FAILED"),
        (["out of memory"], "FAILED"),
    ],
)
def test_a_sweep_may_end_where_memory_does(client, tmp_path, reasons, status):
    rows = [
        cell("ncm", 5, 1.0, batch_size=8 * 2**number, **{"status": "failed", "reason": reason} if reason else {})
        for number, reason in enumerate(reasons)
    ]
    write_run(tmp_path, run_of(rows, name="full", executor=str(reasons)))
    parent = client.get_run(log_run(tmp_path).run_id)
    assert parent.info.status == status
    assert client.search_runs([parent.info.experiment_id], "params.weights_hash = 'c0ffee'")


def test_a_deleted_experiment_stays_deleted(client, tmp_path):
    folder = write_folder(tmp_path, "gone")
    client.delete_experiment(client.create_experiment("gone"))
    log_run(folder)
    assert client.get_experiment_by_name("gone").lifecycle_stage == "deleted"
    assert len(runs_of(client, "gone (2)")) == 5


def test_training_never_waits_for_the_store_and_keeps_its_curve_when_interrupted(client):
    with pytest.raises(KeyboardInterrupt), mlflow_curves.TrainingLog("curves", "ncm", {"net": {"depth": 4}}) as log:
        metrics = {"gradient": math.inf}
        for step in range(100):
            metrics["loss"] = 1 / (step + 1)
            log.log(step, metrics)
        assert runs_of(client, "curves")[0].data.metrics == {}
        raise KeyboardInterrupt
    (run,) = runs_of(client, "curves")
    assert (run.info.status, run.data.params) == ("KILLED", {"net.depth": "4"})
    assert history(client, run, "loss") == [(step, 1 / (step + 1)) for step in range(100)]
    assert math.isnan(run.data.metrics["gradient"])


def test_curves_arrive_during_training_and_outlast_a_failed_write(client, monkeypatch):
    monkeypatch.setattr(mlflow_curves, "FLUSH_SECONDS", 0.01)
    real, faults = mlflow_store.MlflowClient.log_batch, [OSError("disk full")]

    def flaky(*arguments, **options):
        if faults:
            raise faults.pop()
        return real(*arguments, **options)

    with mlflow_curves.TrainingLog("live", "ar", {}) as log:
        monkeypatch.setattr(mlflow_store.MlflowClient, "log_batch", flaky)
        log.log(1, {"loss": 2.0})
        deadline = time.monotonic() + 20
        while not runs_of(client, "live")[0].data.metrics:
            assert time.monotonic() < deadline
            time.sleep(0.02)
    (run,) = runs_of(client, "live")
    assert (run.info.status, history(client, run, "loss"), faults) == ("FINISHED", [(1, 2.0)], [])


@pytest.mark.parametrize("secret", ["ada:hunter2@{}", "ada:hunter2%40x@{}", "{}?token=hunter2"])
def test_a_dead_server_is_explained_without_its_password(tmp_path, monkeypatch, secret):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://{secret.format(address)}")
        with pytest.raises(InputError, match=f"http://{address}.*safe in.*ncm-bench sync") as caught:
            log_run(write_folder(tmp_path, "lost"))
    assert "hunter2" not in str(caught.value)


def test_a_run_finishes_although_its_server_never_answers(tmp_path, monkeypatch):
    monkeypatch.setattr(mlflow_sink, "PATIENCE_SECONDS", 0.1)
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    with socket.create_server(("127.0.0.1", 0)) as mute:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://ada:hunter2@127.0.0.1:{mute.getsockname()[1]}")
        outcome = command("run", write_suite(tmp_path, {"a": scripted()}), "--local", "--out", tmp_path / "run")
    assert outcome.status == 0 and f"ncm-bench sync {tmp_path / 'run'}" in outcome.error
    written = [path.read_bytes() for path in tmp_path.rglob("*.*")]
    assert not any(b"hunter2" in each for each in (*written, outcome.out.encode(), outcome.error.encode()))


@pytest.mark.parametrize(
    ("call", "at"), [("create_run", 2), ("create_run", 5), ("log_batch", 2), ("set_terminated", 2)]
)
def test_sync_completes_an_upload_that_was_cut_short_and_then_adds_nothing(client, tmp_path, monkeypatch, call, at):
    """One such call reaches the store twice, as a request that is sent again does, and its answer is lost."""
    monkeypatch.setenv("MLFLOW_TRACKING_URI", client.tracking_uri)
    name = f"{call} {at}"
    folder, real, calls = write_folder(tmp_path, name), getattr(mlflow_store.MlflowClient, call), []

    def cut_short(*arguments, **options):
        calls.append(real(*arguments, **options))
        if len(calls) == at:
            real(*arguments, **options)
            raise ConnectionError
        return calls[-1]

    monkeypatch.setattr(mlflow_store.MlflowClient, call, cut_short)
    assert [command("sync", folder).status for _ in range(3)] == [2, 0, 0]
    runs = {run.data.tags.get("cell", run.data.tags["kind"]): run for run in runs_of(client, name)}
    assert len(runs_of(client, name)) == 5
    statuses = {key: run.info.status for key, run in runs.items()}
    assert statuses == dict.fromkeys(("0", "2", "curve", "run"), "FINISHED") | {"1": "FAILED"}
    assert history(client, runs["0"], "repeat_seconds") == [(0, 1), (1, 2), (2, 3)]


def test_a_damaged_database_is_explained(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mlflow.db").write_text("not a database " * 100)
    with pytest.raises(InputError, match=r"mlflow\.db"):
        mlflow_curves.TrainingLog("suite", "ar", {})


def test_a_baseline_is_fetched_whole_and_compared(client, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", client.tracking_uri)
    for name in "23":
        measure(write_suite(tmp_path, {"a": scripted()}, name="gated"), tmp_path / name)
    assert "has no baseline" in command("compare", "baseline", tmp_path / "3").error
    run_id = command("baseline", tmp_path / "2").out.split()[-1].rstrip(".")
    assert log_run(tmp_path / "2").run_id == run_id
    expected = harness.compare(tmp_path / "2", tmp_path / "3").measures
    shutil.rmtree(tmp_path / "2")
    for base in ("baseline", run_id):
        assert harness.compare(base, tmp_path / "3").measures.equals(expected)
    assert command("compare", "0" * 32, tmp_path / "3").status == 2


def test_history_pages_through_runs_and_marks_the_commit_of_a_step(client, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", client.tracking_uri)
    monkeypatch.setattr("harness.store.mlflow.client._PAGE", 5)
    monkeypatch.setattr(mlflow_sink, "_LONGEST_TAG", 200)
    store = mlflow_store.Store("story")
    for day in (*range(16, 0, -1), 3):  # measured newest first, and one commit twice
        for device in ("cpu", "H100")[: 1 + (day == 3)]:
            row = cell("<script>", 5, (1.3 if day >= 9 else 1.0) + day % 3 / 100, solved=90.0, device=device)
            run = run_of([row], name="story", commit=f"{day:02}" * 20, committed=f"2026-03-{day:02}T10:00:00+01:00")
            store.start("run", {"kind": "run", **mlflow_sink.summary_tags(run)}, 0)
    table = harness.history("story")
    own = table[table["hardware"].str.startswith("cpu")]
    assert (len(table), own["runs"].tolist()) == (17, [1, 1, 2] + [1] * 13)
    assert own.set_index("commit")["seconds_change"].dropna().to_dict() == {"09" * 20: pytest.approx(1.3, abs=0.02)}

    page = tmp_path / "history.html"
    assert "09090909" in command("history", "story", "--out", page).out
    assert "Seconds +29" in Page(page).text and "script" not in {tag for tag, _ in Page(page).tags}
    page.write_text("mine")
    assert command("history", "story", "--out", page).status == 2 and page.read_text() == "mine"


@pytest.mark.parametrize(
    "uri",
    [
        "ada:hunter2@127.0.0.1:9",
        "hunter2@127.0.0.1",
        "http//a:hunter2@127.0.0.1",
        "ada:hun/ter2@127.0.0.1",
        "htp:/a:hunter2@127.0.0.1",
    ],
)
def test_an_address_with_no_sound_scheme_is_refused_without_its_password(tmp_path, monkeypatch, uri):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    for outcome in command("sync", write_folder(tmp_path / "run", "lost")), command("history"):
        assert outcome.status == 2 and "ter2" not in outcome.error
        assert ("no scheme" in outcome.error) == ("htp" not in uri)
    assert [path.name for path in tmp_path.iterdir()] == ["run"]


def test_keys_that_mlflow_cannot_take_stay_apart(client):
    store, names = mlflow_store.Store("keys"), ["k" * 250 + "a", "k" * 250 + "b", "pass@1", "pass+1", "pass_1"]
    values = {name: number for number, name in enumerate(names)}
    store.log(run := store.start("run", {}, 0), values, mlflow_store.as_metrics(values, 0, 0))
    found = client.get_run(run).data
    assert sorted(found.metrics.values()) == sorted(map(int, found.params.values())) == [0, 1, 2, 3, 4]
    assert found.metrics["pass_1"] == 4


def test_a_chosen_experiment_holds_several_suites_with_a_baseline_each(client, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "team")
    ids = {}
    for suite in ("left", "right"):
        write_run(tmp_path / suite, run_of([cell("ncm", 5, 1.0)], name=suite))
        ids[suite] = mlflow_source.set_baseline(str(tmp_path / suite), conclusions)[1]
    assert len(runs_of(client, "team")) == 4 and client.get_experiment_by_name("left") is None
    assert {suite: mlflow_source.baseline_of(suite) for suite in ids} == ids
    monkeypatch.delenv("MLFLOW_EXPERIMENT_NAME")
    monkeypatch.setenv("MLFLOW_EXPERIMENT_ID", client.get_experiment_by_name("team").experiment_id)
    assert harness.history("left")["run_id"].tolist() == [ids["left"]]


def test_history_reads_the_weights_from_the_record_where_a_summary_lacks_them(client, tmp_path, monkeypatch):
    whole = mlflow_sink.summary_tags

    def without_models(run):
        summary = json.loads(whole(run)["summary.0"])
        return {"summary.0": json.dumps({key: each for key, each in summary.items() if key != "models"})}

    monkeypatch.setattr(mlflow_sink, "summary_tags", without_models)
    write_run(tmp_path, run_of([cell("ncm", 5, 1.0)], name="earlier"))
    log_run(tmp_path)
    assert harness.history("earlier")["weights"].tolist() == ["c0ffee"]


def test_history_creates_no_database(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "no MLflow database" in command("history").error
    assert not list(tmp_path.iterdir())
