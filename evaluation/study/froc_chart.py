"""The FROC curve as an SVG, with false peaks on a logarithmic axis."""

import math
from collections.abc import Sequence

import numpy as np

from ..pages.charts import BOTTOM, LEFT, LEGEND_LETTERS, LEGEND_ROW, RIGHT, STYLES, TOP, drawing, shorten, stroke
from ..pages.markup import Html, tag
from .froc import Tally, by_class, curve, sensitivity_at

FEWEST = -1  # the axis starts at ten to this power
BAND_POINTS = 40
BAND = "#14427d26"


def chart(title: str, curves: dict[str, np.ndarray], most: int, band: np.ndarray | None = None) -> Html:
    """The axis ends at ten to the power `most`. `band` is [points, 2], of false peaks and sensitivity."""

    def across(false_peaks: np.ndarray) -> np.ndarray:
        return np.interp(np.log10(false_peaks.clip(min=10.0**FEWEST)), [FEWEST, most], [LEFT, RIGHT]).round(1)

    def up(sensitivity: np.ndarray) -> np.ndarray:
        return np.interp(sensitivity, [0, 1], [BOTTOM, TOP]).round(1)

    marks = [
        tag("text", "false peaks an examination", x=(LEFT + RIGHT) / 2, y=BOTTOM + 28, text_anchor="middle"),
        tag("text", "lesions hit", transform=f"translate(11 {(TOP + BOTTOM) / 2}) rotate(-90)", text_anchor="middle"),
    ]
    xs, ys = 10.0 ** np.arange(FEWEST, most + 1), np.arange(6) / 5
    for x, value in zip(across(xs), xs, strict=True):
        marks.append(tag("path", d=f"M{x} {TOP}V{BOTTOM}", stroke="#ddd"))
        marks.append(tag("text", f"{value:g}", x=x, y=BOTTOM + 14, text_anchor="middle"))
    for y, value in zip(up(ys), ys, strict=True):
        marks.append(tag("path", d=f"M{LEFT} {y}H{RIGHT}", stroke="#ddd"))
        marks.append(tag("text", f"{value:.0%}", x=LEFT - 4, y=y + 3.5, text_anchor="end"))
    marks.append(tag("path", d=f"M{LEFT} {TOP}V{BOTTOM}H{RIGHT}", stroke="#999", fill="none"))

    y = BOTTOM + 41
    for (name, points), style in zip(curves.items(), STYLES, strict=False):
        places = dict.fromkeys(zip(across(points[:, 2]), up(points[:, 1]), strict=True))
        marks.append(stroke(f"M{LEFT} {BOTTOM}" + "".join(f"H{x}V{y}" for x, y in places) + f"H{RIGHT}", style))
        marks += [stroke(f"M12 {y}h28", style), tag("text", shorten(name, LEGEND_LETTERS), x=46, y=y + 3)]
        y += LEGEND_ROW
    if band is not None:
        outline = " ".join(f"{x},{y}" for x, y in zip(across(band[:, 0]), up(band[:, 1]), strict=True))
        marks += [tag("polygon", points=outline, fill=BAND), tag("rect", x=12, y=y - 4, width=28, height=8, fill=BAND)]
        marks.append(tag("text", "95% interval, over examinations", x=46, y=y + 3))
        y += LEGEND_ROW
    return drawing(title, y - 4, marks)


def froc_charts(tallies: Sequence[Tally]) -> list[Html]:
    """All lesions with their interval; then, if there are several classes, as many as can be told apart at a time."""
    points = np.nan_to_num(curve(tallies))
    most = math.ceil(math.log10(points[:, 2].max(initial=10)))
    allowed = np.logspace(FEWEST, most, BAND_POINTS)
    bounds = [point.sensitivity_interval for point in sensitivity_at(tallies, allowed.tolist())]
    band = None
    if None not in bounds:
        low, high = np.array(bounds).T
        band = np.column_stack([np.append(allowed, allowed[::-1]), np.append(low, high[::-1])])
    lesions = sum(len(t.labels) for t in tallies)
    charts = [chart("FROC", {f"all {lesions:,} lesions": points}, most, band)]
    classes = list(by_class(tallies).items())
    for start in range(0, len(classes), len(STYLES)) if len(classes) > 1 else []:
        curves = {label: curve(own) for label, own in classes[start : start + len(STYLES)]}
        charts.append(chart("FROC by class", curves, most))
    return charts
