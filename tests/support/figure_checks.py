"""What every figure must meet to go into a two-column paper as it is."""

import itertools

import matplotlib.text


def assert_fit_for_a_paper(plot, task="toy"):
    figure = plot.figure
    assert figure.get_figwidth() in (3.25, 6.75) and figure.get_figheight() <= 8, plot.name
    assert min(text.get_fontsize() for text in figure.findobj(matplotlib.text.Text)) >= 7
    texts = [text for legend in figure.legends for text in legend.texts]
    figure.draw_without_rendering()
    for panel in figure.axes:
        assert any(len(line.get_xdata()) for line in panel.lines) and panel.get_title().startswith(task)
        texts += [*panel.texts, panel.title, panel.xaxis.label, panel.yaxis.label]
        for axis in panel.xaxis, panel.yaxis:
            low, high = sorted(axis.get_view_interval())
            ticks = [tick.label1 for tick in axis.get_major_ticks() if low <= tick.get_loc() <= high]
            texts += [label for label in ticks if not label.get_rotation()]
    boxes = [matplotlib.text.Text.get_window_extent(text) for text in texts if text.get_text()]
    assert all(figure.bbox.contains(*box.min) and figure.bbox.contains(*box.max) for box in boxes), plot.name
    assert not any(one.overlaps(other) for one, other in itertools.combinations(boxes, 2)), plot.name
