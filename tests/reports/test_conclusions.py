from stored_runs import cell, run_of, sudoku_run

from reports.page.conclusions import conclusions


def values(run):
    return {key: points[0] for key, points in conclusions(run).speed_ups.items()}


def test_a_speed_up_names_its_bound_and_has_both_scores():
    rows = [cell("ncm", 2, 0.5, {"steps": 2}, solved=40.0), cell("ncm", 5, 1.0, solved=90.0)]
    rows += [cell("ar", 36, 4.0, solved=95.0), cell("duo", 9, 2.0, solved=92.0), cell("mdlm", 6, 3.0, solved=50.0)]
    expected = {}
    for key, ratio, score in [
        ("speed_up/ncm_over_ar", 4, 95),
        ("speed_up_at_most/ncm_over_duo", 2, 92),
        ("speed_up_at_least/ncm_over_mdlm", 3, 50),
    ]:
        expected |= {f"{key}/batch_8": ratio, f"{key}/batch_8.score": 90, f"{key}/batch_8.rival_score": score}
    assert values(run_of(rows, dials={"ar": []})) == expected


def test_times_without_quality_are_no_speed_ups():
    rows = [cell("ncm", 5, 1.0), cell("duo", 3, 2.0, {"steps": 2}), cell("duo", 9, 6.0, {"steps": 8})]
    assert values(run_of(rows)) == {
        "time_ratio/ncm_over_duo_steps_2/batch_8": 2,
        "time_ratio/ncm_over_duo_steps_8/batch_8": 6,
    }
    times = [("ncm", 8, 1.0), ("ar", 8, 4.0), ("ncm", 64, 1.0), ("ar", 64, 0.5)]
    sweep = run_of([cell(model, 5, seconds, batch_size=size) for model, size, seconds in times])
    assert conclusions(sweep).speed_ups == {"time_ratio_by_batch_size/ncm_over_ar": {8: 4, 64: 0.5}}


def test_a_curve_is_one_line_of_trusted_cells_at_one_batch_size():
    points = [curve.series["solved_by_nfe"] for curve in conclusions(sudoku_run()).curves]
    assert points == [{3: 20, 6: 50, 12: 80}, {6: 90}]


def test_a_step_never_understates_an_nfe():
    found = [(0.5, 2.2, 60.0), (0.6, 2.9, 50.0), (0.9, 4.0, 40.0)]
    rows = [cell("own", nfe, nfe, {"threshold": dial}, gen_ppl=ppl, entropy=dial) for dial, nfe, ppl in found]
    (curve,) = conclusions(run_of(rows, "gen_ppl")).curves
    assert curve.series == {
        "gen_ppl_by_nfe": {3: 50, 4: 40},
        "entropy_by_nfe": {3: 0.6, 4: 0.9},
        "exact_nfe": {3: 2.9, 4: 4},
    }
