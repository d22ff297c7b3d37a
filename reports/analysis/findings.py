"""The plain sentences that open a report."""

from collections import Counter
from collections.abc import Iterator
from itertools import combinations

from harness.metrics.paired import significant
from reports import formats
from reports.analysis.budgets import Contest
from reports.analysis.speed_ups import SpeedUp, Sweep, of_first_model
from reports.analysis.study import Study
from reports.analysis.subject import subject_of
from reports.cells import NamedCell, comparisons, group

_MOST_LISTED = 4


def findings(study: Study) -> list[str]:
    """Of the smallest batch size, where a run has several. The tables have the rest."""
    parts = (_best_quality, _budgets, _speed_ups, _sweeps, _ablations, _claims)
    return [sentence for part in parts for sentence in part(study)]


def _best_quality(study: Study) -> Iterator[str]:
    quality = study.quality
    alike = next(iter(comparisons(quality.scored(study.cells)).values()), [])
    if not alike or study.ablations:
        return
    best = sorted(map(quality.best, group(alike, lambda cell: cell["model"]).values()), key=quality.of, reverse=True)
    scores = [f"{cell['model']} {formats.score(cell[quality.metric])} at {_calls(cell)}" for cell in best]
    rest = [f"{len(best) - _MOST_LISTED} more"] * (len(best) > _MOST_LISTED)
    yield f"Each model's best {formats.heading(quality.metric)}: {formats.listed(scores[:_MOST_LISTED] + rest)}."


def _calls(cell: NamedCell) -> str:
    return formats.cost(cell["nfe"], "nfe") if cell.has("nfe") else "an unknown NFE"


def _outcome(contest: Contest) -> str:
    names = [cell["model"] for cell in contest.leaders]
    if len(names) > 1:
        text = f"the run can't tell which of {formats.listed(names)} is best"
    elif len(contest.chosen) - len(contest.unscored) > 1:
        text = f"{names[0]} is best"
    elif contest.unjudged:
        text = "there is nothing to compare"
    else:
        text = f"only {names[0]} fits" if names else "no model fits"
    return text + f" ({formats.listed(contest.unjudged)} could not be judged)" * bool(contest.unjudged)


def _budgets(study: Study) -> Iterator[str]:
    size = min((contest.batch_size for contest in study.contests), default=None)
    by_unit: dict[str, dict[str, list[str]]] = {}
    for contest in (each for each in study.contests if each.batch_size == size):
        by_unit.setdefault(contest.unit, {}).setdefault(_outcome(contest), []).append(contest.budget)
    for outcomes in by_unit.values():
        yield " ".join(f"Within {' or '.join(budgets)} a sample, {text}." for text, budgets in outcomes.items())


def _speed_ups(study: Study) -> Iterator[str]:
    scored, name = study.quality.scored(study.cells), subject_of(study.run)
    own = [cell for cell in scored if cell["model"] == name and not cell["searched"]]
    has_rival = any(cell["model"] != name for cell in scored)
    if own and not (study.quality.worth_matching(own) or study.ablations) and has_rival:
        yield f"{name} scores next to nothing, so it has no speed-up at matched quality."
    if not (first := of_first_model(next(iter(study.speed_ups.values()), []))):
        return
    metric = study.quality.metric
    cell = max((each.cell for each in first), key=lambda cell: cell["seconds"])
    clauses = [_clause(each, metric) for each in first if each.cell is cell][:_MOST_LISTED]
    opening, subject = "On time alone", cell.label
    if first[0].kind != "time only":
        opening, subject = "At matched quality", f"{subject} ({_standing(cell, metric)})"
    yield f"{opening}, at batch size {cell['batch_size']}, {subject} is {formats.listed(clauses, '; ')}."


def _standing(cell: NamedCell, metric: str) -> str:
    return f"{formats.heading(metric)} {formats.score(cell[metric])} at {_calls(cell)}"


def _clause(speed_up: SpeedUp, metric: str) -> str:
    rival = speed_up.rival.label
    if speed_up.kind != "time only":
        rival = f"{speed_up.rival['model']} ({formats.score(speed_up.rival[metric])} at {_calls(speed_up.rival)})"
    if not (ratio := speed_up.ratio):
        return f"not comparable with {rival}, whose entropy differs"
    ends = formats.amount_span(ratio.low, ratio.high)
    text = f"{speed_up.bound} {formats.times(ratio.value)}{ends and f' ({ends})'} as fast as {rival}".lstrip()
    if speed_up.kind == "bound":
        text += ", which never got there" + " at the settings that ran" * (not speed_up.searched)
    if speed_up.close is speed_up.rival:
        text += " but is not shown to be worse"
    elif close := speed_up.close:
        nearly = formats.times(close["seconds"] / speed_up.cell["seconds"])
        text += f" ({nearly} against a setting at {formats.score(close[metric])} that is not shown to be worse)"
    return text


def crossing(sweep: Sweep) -> str:
    (cell, rival), sizes = sweep.pairs[0], list(sweep.ratios)
    leader, other = (cell, rival) if cell["seconds"] < rival["seconds"] else (rival, cell)
    level = [str(size) for size, ratio in sweep.ratios.items() if ratio.low is None or ratio.low <= 1 <= ratio.high]  # type: ignore[operator]
    doubt = f" The run can't tell them apart at {formats.listed(level)}." if level else ""
    if not sweep.crossings:
        return f"{leader.label} is faster than {other.label} at every batch size from {sizes[0]} to {sizes[-1]}.{doubt}"
    points = [f"near {formats.count(round(at))} (between {small} and {large})" for small, at, large in sweep.crossings]
    opening = f"{leader.label} is faster than {other.label} at batch size {sizes[0]}"
    return f"{opening}, and they cross {formats.listed(points)}.{doubt}"


def _sweeps(study: Study) -> Iterator[str]:
    yield from map(crossing, study.sweeps[:_MOST_LISTED])


def _ablations(study: Study) -> Iterator[str]:
    quality = study.quality
    scored = {
        title: {label: cell for label, cell in variants.items() if quality.scored([cell])}
        for title, variants in study.ablations.items()
    }
    apart = significant(
        {
            (title, frozenset(two)): quality.p_value(*(variants[label] for label in two))
            for title, variants in scored.items()
            for two in combinations(variants, 2)
        }
    )
    for title, variants in ((title, own) for title, own in scored.items() if len(own) > 1):
        best, *rest = sorted(variants, key=lambda label: quality.of(variants[label]), reverse=True)
        level = [label for label in rest if (title, frozenset((best, label))) not in apart]
        score = f"{formats.heading(quality.metric)} {formats.score(variants[best][quality.metric])}"
        doubt = f", but the run can't tell it from {formats.listed(level)}" if level else ""
        yield f"{title}: {best} scores best ({score}){doubt}."


def _claims(study: Study) -> Iterator[str]:
    counts = Counter(verdict.word for verdict in study.verdicts if verdict.claim["published"])
    if counts:
        tally = formats.listed([f"{count} {word}" for word, count in counts.items()])
        yield f"Published claims on this setup: {tally}."
