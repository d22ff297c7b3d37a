"""Every kind of figure that a run can have."""

from collections.abc import Iterator

from reports.analysis.study import Study
from reports.figures.across_tasks import task_figures
from reports.figures.batches import batch_figures
from reports.figures.canvas import Plot
from reports.figures.comparisons import ablation_figures, speed_up_figures
from reports.figures.measures import measure_figures
from reports.figures.power import power_figures
from reports.figures.series import Looks


def figures(study: Study, looks: Looks) -> Iterator[Plot]:
    """A new kind of figure needs only a builder here: the page, the files and the paper follow."""
    for build in (measure_figures, speed_up_figures, batch_figures, ablation_figures, task_figures, power_figures):
        yield from build(study, looks)
