"""The prompts of `pairs`: an input in its template, after some solved examples."""

from collections.abc import Iterable, Iterator, Sequence
from random import Random
from string import Formatter

from harness.errors import InputError
from harness.train.corpus import Pair

PLAIN = "{source}"
BETWEEN_SHOTS = "\n\n"
SHOT_POOL = 100_000  # the training pairs that shots are drawn from, so that a large corpus is not read whole
SHOT_SEED = 1234  # lm-evaluation-harness's, so that both draw the same shots


def check_template(template: str) -> str:
    advice = f"{PLAIN} stands for the input, and any other brace is written twice"
    try:
        fields = {(name, spec, kind) for _, name, spec, kind in Formatter().parse(template) if name is not None}
    except ValueError:
        raise ValueError(f"it has a single brace; {advice}") from None
    if others := fields - {("source", "", None)}:
        raise ValueError(f"it has {{{min(name for name, _, _ in others)}}}, but only {advice}")
    if not fields:
        raise ValueError(f"it has no {PLAIN}, so every prompt would be the same; {advice}")
    return template


def prompts(sources: Iterable[str], template: str, shots: int, pool: Sequence[Pair], where: str) -> Iterator[str]:
    """Each input has its own draw from `pool`, which never holds that input's answer."""
    random, gap = Random(SHOT_SEED), " " * (not template[-1].isspace())

    def draw(pairs: Sequence[Pair]) -> list[Pair]:
        if len(pairs) < shots:
            raise InputError(f"{where}: {shots} shots need as many other training pairs, and there are {len(pairs)}")
        return random.sample(pairs, shots)

    for source in sources:
        if source in dict(drawn := draw(pool)):
            drawn = draw([pair for pair in pool if pair[0] != source])
        solved = (template.format(source=question) + gap + answer for question, answer in drawn)
        yield BETWEEN_SHOTS.join([*solved, template.format(source=source)])
