"""The statistics of comparisons, against simulation and exact tests, and the verdicts on claims."""

import numpy as np
import pytest
from scipy.stats import binomtest
from stored_runs import cell, claimed, run_of

from harness.metrics.intervals import bootstrap_mean, pooled
from harness.metrics.paired import significant
from reports.analysis.differences import differences
from reports.analysis.findings import findings
from reports.analysis.quality import Quality
from reports.analysis.speed_ups import time_ratio
from reports.analysis.study import Study
from reports.cells import NamedCell, setup


def scored(values):
    score = bootstrap_mean(values, "")
    return NamedCell({"solved": score.value, "samples": len(values)}, resamples={"solved": score.resamples})


@pytest.mark.parametrize("repeats", [3, 5, 10])
def test_the_interval_of_a_speed_up_covers_the_truth(repeats):
    rng, hits = np.random.default_rng(repeats), 0
    for _ in range(1500):
        drift = rng.lognormal(0, 0.05, repeats)
        times = [base * drift * rng.lognormal(0, 0.05, repeats) for base in (1.0, 7.0)]
        ratio = time_ratio(*(NamedCell({"seconds": np.median(own)}, dict(enumerate(own))) for own in times))
        hits += ratio.low <= 7 <= ratio.high
    assert 93 <= hits / 15 <= 97


def test_an_interval_pooled_over_seeds_covers_the_truth(monkeypatch):
    monkeypatch.setattr("harness.metrics.intervals.RESAMPLES", 400)
    rng, hits, narrower = np.random.default_rng(0), 0, 0
    for _ in range(500):
        inputs = rng.normal(30, 5, 100)
        by_seed = [bootstrap_mean(inputs + rng.normal(0, 8, 100), "") for _ in range(3)]
        score = pooled(by_seed)
        hits += score.low <= 30 <= score.high
        narrower += score.high - score.low < by_seed[0].high - by_seed[0].low
    assert 93 <= hits / 5 <= 97
    assert narrower > 490


@pytest.mark.parametrize(("gained", "lost"), [(4, 0), (8, 0), (12, 4), (30, 14), (20, 20)])
def test_the_paired_test_agrees_with_mcnemars(gained, lost):
    alike = [100] * 150 + [0] * 100
    one, other = scored(alike + [100] * gained + [0] * lost), scored(alike + [0] * gained + [100] * lost)
    assert Quality("solved").p_value(one, other) == pytest.approx(
        binomtest(gained, gained + lost).pvalue, rel=0.3, abs=0.01
    )


def test_holm_keeps_false_findings_among_many_comparisons_to_one_run_in_twenty():
    rng = np.random.default_rng(0)
    false = np.mean([bool(significant(dict(enumerate(rng.random(30))))) for _ in range(4000)])
    assert 0.04 < false < 0.06
    assert significant({"a": 0.01, "b": 0.024, "c": 0.06}) == {"a", "b"}


def test_no_ratio_is_formed_across_conditions():
    with pytest.raises(ValueError, match="same conditions"):
        time_ratio(NamedCell({"seconds": 1.0, "engine": "tuned"}), NamedCell({"seconds": 2.0, "engine": "eager"}))


def test_gen_ppl_is_matched_only_at_like_entropy():
    run = run_of(
        [
            cell("ncm", 12, 1.0, gen_ppl=90.0, entropy=4.3),
            cell("duo", 16, 2.0, {"temperature": 0.8}, gen_ppl=60.0, entropy=4.1),
            cell("duo", 128, 16.0, gen_ppl=89.0, entropy=4.28),
            cell("ar", 128, 9.0, gen_ppl=120.0, entropy=4.6),
        ],
        "gen_ppl",
    )
    over_duo, over_ar = next(iter(Study.of(run).speed_ups.values()))[:2]
    assert (over_duo.kind, over_duo.ratio.value) == ("matched", 16.0)
    assert (over_ar.kind, over_ar.ratio) == ("other entropy", None)


def test_a_cell_that_overspends_on_test_inputs_gives_way_to_its_stand_by():
    cells = [cell("duo", 9, 2.2, solved=90.0), cell("duo", 7, 1.7, solved=80.0), cell("ar", 36, 2.4, solved=99.0)]
    budget = {"unit": "seconds", "limit": 0.01, "batch_size": 8, "choices": {"duo": [0, 1], "ar": [2]}}
    (contest,) = Study.of(run_of(cells, budgets=[budget | {"least": {"duo": 0.001, "ar": 0.009}}])).contests
    assert [each["cell"] for each in contest.leaders] == [1]
    assert contest.absent == {"ar": "does not fit: needs 12.0 ms"}


def test_unequal_terms_are_listed():
    run = run_of([cell("ncm", 5, 1.0, {"guidance": 1, "adjacency_penalty": 2}), cell("ar", 5, 1.0)])
    run.info["models"]["ncm"] |= {"parameters": 900_000, "training": None}
    assert differences(run, *Study.of(run).cells) == (
        "Parameters 900 k against 412 k; training tokens unknown against 36.0 M; "
        "repetition penalties and guidance against plain decoding."
    )


@pytest.mark.parametrize(
    ("claims", "columns", "word"),
    [
        (claimed("bleu", 20.5), {}, "reproduced"),
        (claimed("bleu", 21.0), {}, "not reproduced"),
        (claimed("bleu", 18.0), {}, "not reproduced"),
        (claimed("bleu", 21.0), {"bleu_high": 21.1}, "reproduced"),
        (claimed("bleu", 20.0, samples=1000), {}, "not testable"),
        (claimed("bleu", 20.0, departures=["--input"]), {}, "not testable"),
        (claimed("bleu", 20.0, undertrained=["ncm"]), {}, "not testable"),
        (claimed("chrf", 20.0), {"trained": False}, "not testable"),
        (claimed("speed_up", 21, True), {}, "reproduced"),
        (claimed("speed_up", 5, True), {}, "reproduced"),
        (claimed("speed_up", 22, True), {}, "not reproduced"),
        (claimed("speed_up", 16, True), {"device": "AMD EPYC CPU, 2 threads"}, "not testable"),
        (claimed("speed_up", 99, True), {"device": "NVIDIA H200"}, "not testable"),
        (claimed("speed_up", 16, True, batch_size=16), {}, "not testable"),
        (claimed("speed_up", 16, True), {"engine": "eager"}, "not testable"),
        (claimed("bleu", 20.0), {"seeds": 2}, "not testable"),
        (claimed("speed_up", 16, True), {"status": "invalid"}, "not testable"),
        (claimed("speed_up", 16, True, samples=1000), {"trained": False}, "reproduced"),
        (claimed("speed_up", 16, True), {"settings": '{"threshold": 0.9}'}, "reproduced"),
        (claimed("speed_up", 16, True), {"settings": '{"threshold": 0.9}', "trained": False}, "not testable"),
        (claimed("speed_up", 16, True, samples=1000), {"settings": '{"threshold": 0.9}'}, "not testable"),
        (claimed("tokens_per_second", 50), {"tokens_per_second": 50.0}, "reproduced"),
        (claimed("tokens_per_second", 50), {"tokens_per_second": 50.0, "trained": False}, "not testable"),
        (claimed("tokens_per_second", 50, samples=1000), {"tokens_per_second": 50.0}, "not testable"),
    ],
)
def test_verdicts(claims, columns, word):
    cells = [cell("ncm", 11, 1.0, bleu=20.0), cell("duo", 129, 16.0, bleu=19.0)]
    run = run_of(
        [
            each | {"device": "NVIDIA H100 80GB HBM3", "engine": "tuned", "precision": "bfloat16"} | columns
            for each in cells
        ],
        "bleu",
        claims=claims,
        dials={"ncm": ["threshold"]},
    )
    assert [each.word for each in Study.of(run).verdicts] == [word]


def test_a_rival_ahead_on_both_gen_ppl_and_entropy_has_reached_the_quality():
    cells = [
        cell("ncm", 12, 1.0, gen_ppl=93.0, entropy=4.2),
        cell("duo", 16, 2.0, {"steps": 16}, gen_ppl=80.0, entropy=4.35),
        cell("duo", 128, 20.0, gen_ppl=97.0, entropy=4.25),
    ]
    over_duo = next(iter(Study.of(run_of(cells, "gen_ppl")).speed_ups.values()))[0]
    assert (over_duo.kind, over_duo.ratio.value) == ("matched", 2.0)


@pytest.mark.parametrize("rival", [{"trained": False}, {"status": "invalid", "solved": 10.0}])
def test_no_model_is_best_beside_a_rival_that_could_not_be_judged(rival):
    budget = {"unit": "nfe", "limit": 5, "batch_size": 8, "choices": {"ncm": [0], "duo": [1]}}
    cells = [cell("ncm", 5, 1.0, solved=90.0), cell("duo", 5, 2.0, **rival)]
    found = findings(Study.of(run_of(cells, budgets=[budget | {"least": {"ncm": 5, "duo": 2}}])))
    assert found[1] == "Within 5 NFE a sample, there is nothing to compare (duo could not be judged)."


@pytest.mark.parametrize(("metric", "score"), [("bleu", 0.0), ("bleu", 0.3), ("solved", 0.5), ("mauve", 0.005)])
def test_a_score_of_next_to_nothing_is_not_matched(metric, score):
    study = Study.of(run_of([cell("new", 1, 1.0, **{metric: score}), cell("ar", 9, 9.0, **{metric: score})], metric))
    assert not study.speed_ups
    assert findings(study)[1:] == ["new scores next to nothing, so it has no speed-up at matched quality."]


def test_a_subject_stands_only_with_its_cells_that_score():
    cells = [cell("new", 1, 1.0, {"steps": 1}, bleu=0.2), cell("new", 4, 4.0, bleu=20.0), cell("ar", 9, 9.0, bleu=21.0)]
    (found,) = Study.of(run_of(cells, "bleu")).speed_ups.values()
    assert [each.cell["cell"] for each in found] == [1, 2]


def test_differences_go_by_the_values_of_settings_and_by_the_weights():
    """Here the first method's default is four candidates, and the second's is guidance, which its cell turns off."""
    cells = [cell("vote", 4, 1.0), cell("llada", 4, 1.0, {"guidance": 0.0, "cache": "dual"})]
    run = run_of(cells, cell_settings=[{"candidates": 4}, {"candidates": 1, "guidance": 0.0, "cache": "dual"}])
    for model in run.info["models"].values():
        model["training"] = None
    named = Study.of(run).cells
    assert differences(run, *named) == "MBR against approximate caching."
    assert setup(named).endswith("With MBR: vote. With approximate caching: llada.")
    run.info["models"]["vote"]["weights_hash"] = "other"
    assert differences(run, *named).startswith("Training tokens unknown against unknown")
