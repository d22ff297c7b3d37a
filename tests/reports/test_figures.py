"""What the figures draw, and that they can go into a two-column paper as they are."""

import matplotlib.colors
import matplotlib.style
import matplotlib.text
import numpy as np
import pytest
from figure_checks import assert_fit_for_a_paper
from stored_runs import NAME, cell, full_run, run_of, sudoku_run, text_run

from reports.analysis.study import Study
from reports.figures.batches import batch_figures
from reports.figures.canvas import STYLE
from reports.figures.catalogue import figures
from reports.figures.comparisons import ablation_figures, speed_up_figures
from reports.figures.power import power_figures
from reports.figures.series import method_looks


@pytest.fixture(autouse=True)
def styled():
    with matplotlib.style.context(STYLE, after_reset=True):
        yield


def figures_of(run, build=figures):
    return {plot.name: plot for plot in build(Study.of(run), method_looks(run.results["method"]))}


def first_figure(run):
    return next(figures(Study.of(run), method_looks(run.results["method"])))


def drawn(panel, kind):
    return [line.get_xydata().tolist() for line in panel.lines if line.get_gid() == kind]


def legend_of(plot):
    return [text.get_text() for text in plot.figure.legends[0].texts]


def test_lines_join_only_steps_and_panels_keep_batch_sizes_apart():
    plot = figures_of(sudoku_run())["solved-vs-seconds"]
    small, large = plot.figure.axes  # none for the batch size whose only cell failed
    assert (small.get_title(), large.get_title()) == ("toy, batch size 8", "toy, batch size 64")
    assert drawn(small, "line") == drawn(small, "marks") == [[[0.3, 20], [0.6, 50], [1.2, 80]], [[0.7, 90]]]
    assert drawn(large, "marks") == [[[0.2, 51]]]
    bars = next(line for line in large.lines if line.get_gid() == "intervals").get_xydata()
    assert bars[[0, 1, 3, 4]].ravel() == pytest.approx([0.18, 51, 0.24, 51, 0.2, 49.47, 0.2, 52.02])
    assert legend_of(plot) == [
        "mdlm (order=random, steps=3, 6, 12)",
        "mdlm (order=confidence, steps=6)",
        "Pareto front",
    ]
    front = next(line for line in small.lines if line.get_gid() == "front")
    assert front.get_xydata().tolist() == [[0.3, 20], [0.6, 50], [0.7, 90]]
    assert "steps=24) at batch size 8 (invalid); ar at batch size 128 (failed); ncm (random weights) at" in plot.caption


@pytest.mark.parametrize("difference", [{"engine": "tuned"}, {"precision": "bfloat16"}, {"device": "H100"}])
def test_other_conditions_get_their_own_panel(difference):
    run = run_of([cell("ar", 36, 1.0, solved=5.0), cell("ncm", 5, 0.1, solved=9.0, **difference)])
    assert len({panel.get_title() for panel in first_figure(run).figure.axes}) == 2


def test_a_run_without_quality_gets_a_time_plot_that_marks_random_weights():
    figures = figures_of(run_of([cell("ncm", 5, 0.25, trained=False)]))
    assert list(figures) == ["seconds-vs-nfe"]
    assert figures["seconds-vs-nfe"].figure.axes[0].get_title().endswith("random weights")
    beside_trained = run_of([cell("ncm", 5, 0.25, trained=False), cell("ar", 36, 1.0)])
    assert legend_of(first_figure(beside_trained)) == ["ncm (random weights)", "ar"]


def test_gen_ppl_is_drawn_with_real_text_and_a_ring_round_a_collapse():
    figures = figures_of(text_run())
    assert list(figures) == [*(f"gen_ppl-vs-{x}" for x in ("nfe", "seconds", "joules", "entropy")), "power"]
    panel = figures["gen_ppl-vs-entropy"].figure.axes[0]
    assert drawn(panel, "marks") == [[[4.2, 101.25]], [[1.1, 3.0]], [[4.31, 53.5]]]
    assert drawn(panel, "warned") == [[[1.1, 3.0]]]
    assert list(figures["power"].figure.axes[0].lines[0].get_ydata()) == [501, 502, 505]


def test_a_method_keeps_its_look_whatever_else_is_in_the_report():
    many = method_looks(["aaa", "duo", "ar", "ncm", "mdlm", *"bcdefgh"])
    assert method_looks(["duo"])["duo"] == many["duo"]
    assert len(set(many.values())) == len(many)


def test_twenty_five_variants_are_told_apart_without_clipped_or_overlapping_text():
    cells = [cell("ncm", 5 + number % 2, 1.0, {"rule": f"r{number}"}, solved=70 + number) for number in range(25)]
    plot = first_figure(run_of(cells))
    assert len({tag.get_text() for tag in plot.figure.axes[0].texts}) == 25
    assert_fit_for_a_paper(plot)


def test_every_kind_of_figure_is_fit_for_a_paper():
    plots = figures_of(full_run())
    ablations = {"Kinds": {"block-diagonal": 0, NAME: 1, "block-causal": 2}, "Amounts": {"1": 0, "2": 1}}
    plots |= figures_of(full_run(ablations=ablations), ablation_figures)
    assert [name.partition("-vs")[0] for name in plots][2:] == ["speed-ups", "throughput", "latency", "ablations"]
    assert {NAME, "Published, not measured"} <= set(legend_of(plots["solved-vs-nfe"]))
    for plot in plots.values():
        assert_fit_for_a_paper(plot)


def test_a_legend_has_labels_and_names_a_swept_setting_at_its_default():
    cells = [
        cell("a", 2, 1.0, {"threshold": 0.5, "fixed": 1}, solved=50.0, flops=2e9),
        cell("a", 4, 0.9, {"fixed": 1}, solved=60.0, flops=4e9),
        cell("a", 8, 2.0, {"threshold": 0.99, "fixed": 1}, solved=40.0, flops=8e9),
        *(cell(name, 9, 9.0, solved=5.0 * number) for number, name in enumerate("bc")),
    ]
    labels = {"a": {"label": "Mine"}, "b": {"label": "AR"}, "c": {"label": "AR"}}
    resolved = [{"threshold": value} for value in (0.5, 0.9, 0.99)] + [{}, {}]
    plots = figures_of(run_of(cells, suite={"models": labels}, cell_settings=resolved))
    assert legend_of(plots["solved-vs-seconds"])[:3] == ["Mine (threshold=0.5, 0.9, 0.99)", "AR [b]", "AR [c]"]
    # The second cell took less time than the first, and still the line does not double back.
    assert drawn(plots["solved-vs-seconds"].figure.axes[0], "line")[0] == [[0.9, 60], [1, 50], [2, 40]]
    assert drawn(plots["solved-vs-flops"].figure.axes[0], "line") == [[[2e9, 50], [4e9, 60], [8e9, 40]]]


def test_exact_answers_are_also_drawn_against_tokens_per_second():
    run = run_of([cell("mdlm", None, None, exact=70.0, tokens_per_second=55.0)], "exact")
    assert drawn(figures_of(run)["exact-vs-tokens_per_second"].figure.axes[0], "marks") == [[[55, 70]]]


def test_marks_on_one_spot_can_all_be_seen():
    methods = ["ncm", "duo", "ar", "mdlm"]
    cells = [cell(each, 5, 1.0, solved=90.0) for each in methods]
    figure = first_figure(run_of([*cells, cell("fmlm", 36, 1.0, solved=10.0)])).figure
    for line in figure.axes[0].lines:
        line.set_visible(line.get_gid() == "marks")
    figure.legends[0].remove()
    figure.set_dpi(200)
    figure.canvas.draw()
    pixels = np.asarray(figure.canvas.buffer_rgba())[..., :3] / 255
    for colour, _ in method_looks(methods).values():
        assert (abs(pixels - matplotlib.colors.to_rgb(colour)).max(axis=2) < 0.1).sum() > 40


@pytest.mark.parametrize("seconds", [0.001, 1.02, 3.0, 5000.0])
def test_the_axis_of_a_ratio_has_a_tick_at_one(seconds):
    run = run_of([cell("ncm", 5, 1.0, solved=90.0), cell("ar", 36, seconds, solved=80.0)])
    (plot,) = figures_of(run, speed_up_figures).values()
    low, high = plot.figure.axes[0].get_xlim()
    assert plot.figure.axes[0].get_yticklabels()[0].get_text() == "over ar\n90.00 vs. 80.00"
    assert 1 in plot.figure.axes[0].get_xticks() and low < 1 < high
    assert_fit_for_a_paper(plot)


def test_bars_leave_room_for_labels_of_many_lines():
    cells = [
        cell(model, steps, steps, {"steps": steps, "temperature": steps / 10}, solved=10.0 * steps)
        for model in ("ncm", "mdlm", "duo", "a sampler with a long name")
        for steps in (1, 2, 3)
    ]
    assert_fit_for_a_paper(*figures_of(run_of(cells), speed_up_figures).values())


def test_batch_curves_mark_the_crossover_and_where_memory_ran_out():
    def measured(model, size, seconds, joules):
        return cell(model, 5, seconds, batch_size=size, samples=size, joules=joules, peak_memory=size * 2**20)

    cells = [measured("ncm", size, size / 8, size) for size in (1, 16)]  # as fast as AR at 8, as frugal at 2
    cells += [measured("ar", size, 1.0, 2.0) for size in (1, 16, 64)]
    cells.append(cell("ncm", None, None, batch_size=64, status="failed", reason="out of memory"))
    plots = figures_of(run_of(cells), batch_figures)
    panels = {name.partition("-")[0]: plot.figure.axes[0] for name, plot in plots.items()}
    for name, point in {"throughput": [8, 8], "latency": [8, 1], "joules": [2, 1]}.items():
        assert drawn(panels[name], "crossover")[0] == [pytest.approx(point)]
    assert drawn(panels["memory"], "line")[0] == [[1, 1], [16, 16]]
    assert all(drawn(panel, "out of memory") == [[[64, 0], [64, 1]]] for panel in panels.values())
    assert legend_of(plots["joules-vs-batch_size"]) == ["ncm", "ar", "Crossover", "ncm: out of memory"]


def test_power_traces_name_every_model_and_fit_a_page():
    cells = [cell("duo", steps, 1.0, {"steps": steps}) for steps in range(1, 60)] + [cell("ncm", 5, 1.0)]
    power = [{"cell": number, "seconds": second, "watts": 500.0} for number in range(60) for second in (0.0, 5.0)]
    (plot,) = figures_of(run_of(cells, power=power), power_figures).values()
    names = [label.get_text() for panel in plot.figure.axes for label in panel.get_xticklabels()]
    assert (names[0], names[-1]) == ("duo\nsteps=1", "ncm") and f"{60 - len(names)} cells (no room)" in plot.caption
    assert_fit_for_a_paper(plot)
