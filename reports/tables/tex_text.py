"""Plain text in LaTeX: how it is escaped, where it may break, and how wide it is at most."""

import re
from functools import cache

POINTS, LINE_POINTS = 8, 9.5  # of a table's text. They are fixed, so that a table fits whatever the paper's class.
_LONGEST_PIECE = 14  # characters without a chance to break the line
_SYMBOLS = {
    "αβγδεζηθικλμνξπρστυφχψω": "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma "
    "tau upsilon phi chi psi omega",
    "ΓΔΘΛΞΠΣΦΨΩ": "Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega",
    "×≤≥→≈∞": "times leq geq to approx infty",  # noqa: RUF001
}
_ESCAPES = str.maketrans(
    {
        **{mark: f"\\{mark}" for mark in "&%$#_{}"},
        **{mark: f"{{{mark}}}" for mark in "[]*"},  # after a line break these would be its options
        **{
            mark: f"${{\\{name}}}$"
            for marks, names in _SYMBOLS.items()
            for mark, name in zip(marks, names.split(), strict=True)
        },
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "\N{EN DASH}": "--",
    }
)
# In ems of Computer Modern at 8 pt, which is wider than Times. Any other character counts as the widest.
_EMS = {
    **dict.fromkeys("ABCDEFGHKLNOPQRSTUVXYZw=+\N{MULTIPLICATION SIGN}\N{UPWARDS ARROW}\N{DOWNWARDS ARROW}", 0.83),
    **dict.fromkeys("bdhknpquvxy", 0.59),
    **dict.fromkeys("0123456789acegozJ_\N{EN DASH}/", 0.54),
    **dict.fromkeys("()rstI", 0.42),
    **dict.fromkeys(" -fj", 0.36),
    **dict.fromkeys(".,:;'il", 0.3),
    **dict.fromkeys("m%#", 0.89),
}
_WIDEST = 1.1


@cache
def pieces(text: str) -> tuple[str, ...]:
    """Its parts between which a line may break. A part keeps the space that follows it."""
    plain = " ".join("".join(each if each.isprintable() else " " for each in text).split())
    return tuple(re.findall(rf"[^ _=/]{{1,{_LONGEST_PIECE}}}(?:[_=/] ?| )?|[_=/] ?", plain))


@cache
def escaped(text: str, breakable: bool = True) -> str:
    parts = [re.sub("-(?=-)", "-\0", piece).translate(_ESCAPES).replace("\0", "{}") for piece in pieces(text)]
    joints = ["" if part.endswith(" ") or not breakable else r"\allowbreak{}" for part in parts[:-1]]
    joined = "".join(part + joint for part, joint in zip(parts, [*joints, ""], strict=False))
    return re.sub(r"(?<=\d) (?=[kMGT]\b)", "~", joined) if breakable else joined  # a number keeps its prefix


@cache
def width(text: str) -> float:
    """In points."""
    return POINTS * sum(_EMS.get(character, _WIDEST) for character in text)


def wrapped(text: str, points: float) -> list[str]:
    """The lines that it takes in a column of that width."""
    lines = [""]
    for piece in pieces(text):
        if lines[-1] and width((lines[-1] + piece).rstrip()) > points:
            lines.append("")
        lines[-1] += piece
    return [line.rstrip() for line in lines]
