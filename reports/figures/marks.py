"""Marks and tags that keep clear of each other. They go by distances on the page, so the layout must be fixed."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

Point = tuple[float, float]

NESTING = "A mark that another would hide is drawn larger, behind it."
_SIZE, _GROWTH = 4.5, 3.6  # points
_COVERED, _COVERED_BY_OWN_KIND = 3.5, 1.0  # points between centres
_MOST_FILLED = 3  # marks on one spot; any more are outlines


def draw_marks(panel: Axes, kinds: list[tuple[list[Point], dict[str, Any]]]) -> bool:
    """Draw each kind's points in its style, all at their true positions. Returns whether any had to be nested."""
    points = np.array([point for own, _ in kinds for point in own], dtype=float).reshape(-1, 2)
    kind_of = np.repeat(np.arange(len(kinds)), [len(own) for own, _ in kinds])
    spots, depths = panel.transData.transform(points) * 72 / panel.figure.dpi, np.zeros(len(points), dtype=int)
    for index, spot in enumerate(spots):
        reach = np.where(kind_of[:index] == kind_of[index], _COVERED_BY_OWN_KIND, _COVERED)
        taken = set(depths[:index][np.linalg.norm(spots[:index] - spot, axis=1) < reach])
        depths[index] = min(set(range(len(taken) + 1)) - taken)
    for kind, depth in sorted(set(zip(kind_of, depths, strict=True))):
        style: dict[str, Any] = kinds[kind][1] | {"linestyle": "none", "zorder": 4 - depth / 100, "gid": "marks"}
        style["markersize"] = style.get("markersize", _SIZE) + _GROWTH * min(depth, 2 * _MOST_FILLED)
        if depth >= _MOST_FILLED:
            style["fillstyle"] = "none"
        elif style.get("fillstyle", "full") == "full":
            style |= {"markeredgecolor": "white", "markeredgewidth": 0.4, "markersize": style["markersize"] + 1}
        panel.plot(*points[(kind_of == kind) & (depths == depth)].T, scalex=False, scaley=False, **style)
    return bool(depths.any())


def tag_points(panel: Axes, tags: list[tuple[str, float, float]], points: list[Point]) -> None:
    """Write each tag at the nearest spot clear of `points` and of other tags."""
    pixels_a_point = panel.figure.dpi / 72
    angles = np.linspace(0, 2 * np.pi, 12, endpoint=False)
    offsets = np.concatenate([radius * np.c_[np.cos(angles), np.sin(angles)] for radius in range(11, 100, 9)])
    taken, frame = panel.transData.transform(points), panel.bbox.padded(-5 * pixels_a_point)
    for text, x, y in tags:
        spots = panel.transData.transform((x, y)) + offsets * pixels_a_point
        reach = np.array([2.2 * (len(text) - 1) * pixels_a_point, 0])  # from its middle to its last letter
        clearance = (
            np.linalg.norm(np.maximum(abs(spots[:, None] - taken) - reach, 0), axis=2).min(axis=1) / pixels_a_point
        )
        inside = ((spots - reach > frame.min) & (spots + reach < frame.max)).all(axis=1)
        best = int(np.argmax(np.minimum(clearance, 10.5) * inside))
        taken = np.vstack([taken, spots[best] + np.outer(np.linspace(-1, 1, len(text)), reach)])
        leader = {"arrowstyle": "-", "color": "#777777", "linewidth": 0.5, "shrinkA": 0, "shrinkB": 3}
        backing = {"facecolor": "white", "linewidth": 0, "pad": 0.5}
        centred: dict[str, Any] = {"textcoords": "offset points", "ha": "center", "va": "center", "in_layout": False}
        panel.annotate(text, (x, y), tuple(offsets[best]), fontsize=7, arrowprops=leader, bbox=backing, **centred)
