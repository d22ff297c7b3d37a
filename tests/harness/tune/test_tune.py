"""`tune`, mostly on a method whose score is known beforehand."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from commands import command, measure

import bench
from benchmarks.cluster import ray_cluster
from harness.runner.plan import make_plan
from harness.runner.provenance import notes_on
from harness.suite.file import load_suite
from harness.tune.journal import Journal
from harness.tune.proposals import propose, round_of
from harness.tune.records import Outcome, Standing, Trial, is_hopeless
from harness.tune.space import Axis
from harness.tune.worker import shortened
from suites.tasks.pairs import Pairs

BATCH, LENGTH = 100, 4
FULL = 40 * BATCH * LENGTH  # 40 steps, so the report at step 20 is halfway
SUITE = f"""
task: {{kind: pairs, data: data, source: source, target: target, tokenizer: {{bpe: 258}}, prompt_length: 8,
        length: {LENGTH}, scores: [exact]}}
train: {{positions: {FULL}, batch_size: {BATCH}}}
batch_sizes: 4
repeats: 1
models:
  mine: {{method: "skilled.py:Skilled"}}
"""
SKILLS = "models.mine.search_space={config.skill: {among: [0.1, 0.45, 0.9]}}"


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("data").mkdir()
    for first, split in enumerate(["train", "validation", "test"], 1):
        rows = "".join(f"{first}{number:03},y\n" for number in range(BATCH))
        Path("data", f"{split}.csv").write_text(f"source,target\n{rows}")
    shutil.copy(Path(__file__).with_name("skilled.py"), tmp_path)
    Path("suite.yaml").write_text(SUITE)


def tune(*words, sets=(), suite="suite.yaml", status=0):
    assignments = [word for each in sets for word in ("--set", each)]
    outcome = command("tune", suite, "--trials", 4, "--local", "--no-mlflow", *words, *assignments)
    assert outcome.status == status, outcome.error
    return outcome.error or outcome.out


def trials(out="tuned.yaml"):
    recorded = json.loads(Path(f"{out}.trials.json").read_text())["models"]["mine"]["trials"]
    return sorted(map(Outcome.model_validate, recorded), key=lambda each: each.trial.number)


def by_skill():
    return {each.trial.values.get("config.skill"): each for each in trials()}


def test_the_best_wins_and_only_a_clearly_poor_trial_stops_and_the_budget_is_true():
    tune(sets=[SKILLS, "models.mine.searched={tune: {runs: 1, positions: 7}, by_hand: {runs: 2}}"])
    assert trials()[0].trial.values == {}
    found = {skill: (each.status, each.positions, each.standing.merit) for skill, each in by_skill().items()}
    assert found == {
        None: ("finished", FULL, 50),
        0.1: ("stopped", FULL // 2, 10),
        0.45: ("finished", FULL, 45),
        0.9: ("finished", FULL, 90),
    }
    model = load_suite("tuned.yaml").models["mine"]
    assert model.config == {"skill": 0.9} and model.searched.by_hand.runs == 2
    assert model.searched.tune.model_dump() == {"runs": 5, "positions": 7 + 7 * FULL // 2, "saved": FULL // 2}


@pytest.mark.parametrize(("skill", "by_chance"), [(0.55, True), (0.7, False), (0.45, False)])
def test_a_lead_within_the_first_trials_interval_is_called_chance(skill, by_chance):
    said = tune("--trials", 2, sets=[f"models.mine.search_space={{config.skill: {{among: [{skill}]}}}}"])
    assert ("may be chance" in said) is by_chance


def test_the_test_split_is_never_read(monkeypatch):
    Path("data/test.csv").write_bytes(b"\xff no table")
    asked, examples = set(), Pairs.examples
    monkeypatch.setattr(Pairs, "examples", lambda task, split, count: asked.add(split) or examples(task, split, count))
    tune()
    assert asked == {"validation"}
    assert "test.csv" in command("run", "tuned.yaml", "--weights", "random", "--local").error  # reading it does fail


def test_a_diverged_trial_is_only_a_poor_one():
    tune(sets=[SKILLS, "models.mine.config.breaks_above=0.6"])
    assert (by_skill()[0.9].status, by_skill()[0.9].positions) == ("diverged", FULL // 2)
    assert "skill" not in load_suite("tuned.yaml").models["mine"].config
    assert "no trial of mine finished" in tune("--out", "a.yaml", sets=["models.mine.config.breaks_above=-1"], status=2)


def test_trials_are_judged_at_the_best_few_settings_and_a_tie_keeps_the_present_values():
    space = "models.mine.search_space={train.learning_rate: {times: [0.5, 2]}}"
    tune("--trials", 2, sets=[space, "models.mine.settings={keeps: [0.2, 1, 0, 0.8, 0.6]}"])
    first, second = trials()
    assert (len(first.final), sorted(second.final)) == (5, [1, 3, 4])
    assert first.standing.merit == second.standing.merit == 40
    assert load_suite("tuned.yaml").models["mine"].train is None


def outcome(number, merit, varied=1, credit=0, status="finished"):
    standings = {0: Standing(varied, merit, credit, merit + 1)}
    trial = Trial(model="m", number=number, values={}, settings=[0])
    return Outcome(trial=trial, status=status, positions=1, halfway=standings, final=standings)


def test_partial_credit_parts_scores_of_zero_and_collapsed_text_neither_wins_nor_stops_others():
    assert outcome(2, 0, credit=60).rank > outcome(1, 0, credit=40).rank
    assert outcome(2, -80).rank > outcome(1, -3, varied=0).rank
    assert not is_hopeless(outcome(2, -80, status="running"), [outcome(1, -3, varied=0)])
    assert is_hopeless(outcome(2, -80, status="running"), [outcome(1, -3)])


def test_a_lower_is_better_score_is_minimised(monkeypatch):
    monkeypatch.setattr("harness.store.columns.LOWER_IS_BETTER", ("exact",))
    assert "is best: validation exact 10," in tune(sets=[SKILLS])
    assert by_skill()[0.9].status == "stopped"


def test_the_searcher_closes_in_on_what_ranks_high():
    axis, near = Axis("x", 0.5, 0.0, 1.0, whole=False), 0
    for seed in range(4):
        tried = [{"x": 0.5}]
        while len(tried) < 24:
            ranked = sorted(tried, key=lambda each: -abs(each["x"] - 0.8))
            tried += propose([axis], round_of(len(tried) + 1), ranked, seed, lambda values: not 0.3 < values["x"] < 0.4)
        values = [each["x"] for each in tried]
        assert len(set(values)) == 24 and not any(0.3 < each < 0.4 for each in values)
        near += sum(abs(each - 0.8) < 0.15 for each in values[8:])
    assert near > 32  # of 64; chance would give 21, give or take 4


def test_an_interrupted_search_ends_as_an_unbroken_one_and_repeats_no_trial(monkeypatch):
    tune("--trials", 6, "--out", "unbroken.yaml")
    add = Journal.add

    def interrupted(journal, ended):
        add(journal, ended)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Journal, "add", interrupted)
        for _ in range(2):
            tune(status=130)
    said = tune() + tune("--trials", 6)
    assert [line.split()[2] for line in said.splitlines() if " begins" in line] == ["3", "4", "5", "6"]
    assert trials() == trials("unbroken.yaml")
    assert Path("tuned.yaml").read_text() == Path("unbroken.yaml").read_text()


def test_a_changed_suite_is_not_resumed_and_no_file_of_the_user_is_overwritten():
    tune("--trials", 2)
    assert "a change in train;" in tune(sets=["train.weight_decay=0.1"], status=2)
    assert "a change in --positions;" in tune("--positions", 400, status=2)
    assert "give --trials 2 or more" in tune("--trials", 1, status=2)
    Path("data/validation.csv").write_text("source,target\na,y\nb,n\n")
    assert "a change in the validation samples;" in tune(status=2)
    Path("tuned.yaml").write_text("edited")
    for name in "tuned.yaml", "suite.yaml":
        assert f"{name} exists" in tune("--out", name, status=2)
    assert (Path("tuned.yaml").read_text(), Path("suite.yaml").read_text()) == ("edited", SUITE)


def test_short_trials_keep_the_schedules_shape_and_the_result_keeps_the_full_budget():
    tune("--trials", 1, "--positions", FULL // 10)
    assert trials()[0].positions == FULL // 10
    recipe = load_suite("tuned.yaml").recipe_of("mine")
    assert (recipe.positions, recipe.warmup_steps, shortened(recipe, FULL // 10).warmup_steps) == (FULL, 100, 10)


@pytest.mark.parametrize("out", ["tuned.yaml", "deep/er/tuned.yaml"])
def test_the_result_trains_and_runs_from_another_folder(out, monkeypatch):
    Path("child.yaml").write_text("extends: suite.yaml\nmodels: {ar: {config: {depth: 1, width: 8, heads: 2}}}")
    tune("--out", out, "--models", "mine", sets=[SKILLS, "samples=20", "batch_sizes=10"], suite="child.yaml")
    for name in "child.yaml", "suite.yaml":
        Path(name).unlink()
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    assert command("train", f"../{out}", "--no-mlflow").status == 0
    run = measure(f"../{out}", Path("run"))
    assert run.results[["model", "samples", "exact"]].to_numpy().tolist() == [["mine", 20, 90]]
    assert run.info["models"]["mine"]["searched"]["tune"]["runs"] == 4
    on_validation = make_plan(load_suite(f"../{out}", [("split", "validation")]))
    assert ["flatters" in " ".join(each) for each in (run.info["notes"], notes_on(on_validation))] == [False, True]


def test_inherited_weights_are_kept_only_by_an_untuned_model_that_they_still_fit():
    small = ["task.train_puzzles=40", "train.positions=72", "train.batch_size=2", "network.depth=1"]
    tune("--models", "ar", "--trials", 2, "--samples", 2, sets=small, suite="demo")
    assert [each.weights for each in load_suite("tuned.yaml", models="ar,mdlm").models.values()] == [None, None]

    Path("child.yaml").write_text("extends: suite.yaml\nmodels: {ar: {weights: weights/ar}, mine: {weights: random}}")
    tune("--models", "mine", "--trials", 1, "--out", "other.yaml", suite="child.yaml")
    assert [each.weights for each in load_suite("other.yaml", models="mine,ar").models.values()] == [None, "weights/ar"]


def test_a_sampler_follows_the_tuned_model_whose_weights_it_names():
    Path("over.py").write_text(
        "from harness.method import Method, Sampler\n"
        "class Over(Sampler):\n    network: Method\n    def sample(self, batch, settings): ...\n"
    )
    tune("--trials", 1, sets=["models.over={method: 'over.py:Over', weights: checkpoints/suite/mine}"])
    over = load_suite("tuned.yaml").models["over"]
    assert (over.weights, over.searched.total.runs) == ("checkpoints/tuned/mine", 0)


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("models.mine.search_space={config.skil: {between: [0, 1]}}", "did you mean 'skill'"),
        ("models.mine.search_space={config.skill: {between: [1, 0]}}", "lower end first"),
        ("models.mine.search_space={config.skill: {among: [0.2, much]}}", 'cannot be "much"'),
        ("models.mine.search_space={train.positions: {times: [1, 2]}}", "all models have the same"),
        ("models.mine.search_space={train.weight_decay: {times: [1, 2]}}", "needs a present value above 0"),
        ("models.mine.weights={hub: some/release}", "runs on the released weights some/release"),
        ("task.files={train: train, validation: train}", "inputs are training inputs too"),
        ("task.files={train: train, validation: none}", "judged on validation data"),
    ],
)
def test_a_search_that_cannot_be_right_is_refused_before_any_trial(assignment, message):
    assert message in tune(sets=[assignment], status=2)
    assert not list(Path().glob("*tuned*"))


def test_a_task_without_validation_examples_is_refused(monkeypatch):
    monkeypatch.setattr(Pairs, "examples", lambda *_: [])
    assert "the task has none" in tune(status=2)


def test_a_space_with_few_values_gives_few_trials_and_says_so():
    assert "only 2 of 4 trials" in tune(sets=["models.mine.search_space={config.skill: {among: [0.5, 0.7]}}"])
    assert load_suite("tuned.yaml").models["mine"].searched.tune.runs == 2


@pytest.mark.slow
@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
def test_two_workers_survive_a_kill_and_repeat_no_finished_trial(tmp_path):
    """Two trials hang as they are judged, so that the kill meets both finished and running ones."""
    from mlflow import MlflowClient

    (home := tmp_path / "home").mkdir()
    (log := tmp_path / "log").touch()
    words = [sys.executable, bench.__file__, "tune", "suite.yaml", "--trials", "4", "--workers", "2", "--set", SKILLS]
    environment = os.environ | {"HOME": str(home), "SKILLED_LOG": str(log), "OMP_NUM_THREADS": "2"}
    tune("--out", "local.yaml", sets=[SKILLS])
    hanging = {str(each.trial.values["config.skill"]) for each in trials("local.yaml")[2:]}
    for skill in hanging:
        Path(f"log.{skill}").touch()

    def cores_by_skill():
        return {skill: set(cores) for skill, _, *cores in map(str.split, log.read_text().splitlines())}

    process, addresses = subprocess.Popen(words, env=environment), set()
    try:
        while not hanging <= cores_by_skill().keys() or len(trials()) < 2:
            assert process.poll() is None
            time.sleep(0.5)
        for child in (children := psutil.Process(process.pid).children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                addresses |= {end.ip for each in child.net_connections() for end in (each.laddr, each.raddr) if end}
    finally:
        process.kill()
        process.wait()
    psutil.wait_procs(children, 30)
    assert {each.removeprefix("::ffff:") for each in addresses} - {"::1"} == {"127.0.0.1"}
    assert not set.intersection(*(cores_by_skill()[skill] for skill in hanging))

    for each in Path().glob("log*"):
        each.unlink()
    ended = subprocess.run(words, env=environment, capture_output=True, text=True)
    assert (ended.returncode, ended.stderr) == (0, "")
    assert cores_by_skill().keys() == hanging
    assert trials() == trials("local.yaml")
    assert not list(home.glob("*ray*"))
    client = MlflowClient(f"sqlite:///{tmp_path}/mlflow.db")
    logged = client.search_runs([client.get_experiment_by_name("suite").experiment_id], "tags.trial = '4'")
    assert [each.data.metrics["halfway/exact"] for each in logged] == [trials()[3].halfway[0].merit]


@pytest.mark.slow
def test_a_cluster_starts_a_lost_trial_again_and_an_interrupt_or_a_fault_ends_with_a_message(tmp_path, monkeypatch):
    tune("--out", "local.yaml", "--trials", 2, sets=[SKILLS])
    (log := tmp_path / "log").touch()
    (hang := Path(f"log.{trials('local.yaml')[1].trial.values['config.skill']}")).touch()
    monkeypatch.setenv("SKILLED_LOG", str(log))

    def hanging_workers(count):
        while (
            len(found := [each for each in log.read_text().splitlines() if f"log.{each.split()[0]}" == hang.name])
            < count
        ):
            assert process.poll() is None
            time.sleep(0.5)
        return [int(each.split()[1]) for each in found]

    with ray_cluster(tmp_path / "home") as cluster:
        cluster.add_node(gpus=1)
        words = [sys.executable, bench.__file__, "tune", "suite.yaml", "--trials", "2", "--no-mlflow", "--set", SKILLS]
        words += ["--address", cluster.address, "--set", "accelerator=H100"]
        options = {"env": cluster.environment, "text": True, "stderr": subprocess.PIPE}
        process = subprocess.Popen(words, **options)
        try:
            os.kill(hanging_workers(1)[0], signal.SIGKILL)
            hanging_workers(2)
            process.terminate()
            assert "To go on:" in (said := process.communicate()[1]) and "Traceback" not in said
        finally:
            process.kill()
        assert (process.returncode, trials()) == (130, trials("local.yaml")[:1])

        log.unlink()
        log.mkdir()
        failed = subprocess.run(words, **options)
        assert failed.returncode == 2 and failed.stderr.startswith("error: a plug-in fails: IsADirectoryError")
