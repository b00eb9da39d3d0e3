"""The FROC curve as an SVG, with false positives per examination on a logarithmic axis."""

from collections.abc import Sequence

import numpy as np

from ..pages.charts import Axis, Band, Line, Plot, Ring, draw_plot, in_parts, linear_axis, log_axis
from ..pages.markup import Html
from .froc import ROUND_RATES, Tally, by_class, curve, steps

BAND_POINTS = 60


def froc_line(name: str, tallies: Sequence[Tally]) -> Line:
    """From listing no peak to listing all."""
    _, sensitivities, false_positives = np.nan_to_num(curve(tallies)).T
    return Line(name, np.vstack([[0, 0], np.column_stack([false_positives, sensitivities])]))


def interval_band(tallies: Sequence[Tally], x: Axis, end: float) -> Band | None:
    if not end:
        return None
    points = steps(tallies, [*ROUND_RATES, *np.geomspace(x.ticks[1], end, BAND_POINTS)])
    bounds = [point.hits.sensitivity_interval for point in points]
    if None in bounds:
        return None
    rates = np.repeat([point.false_peaks_per_examination for point in points], 2)[1:]  # each holds until the next
    low, high = np.repeat(np.array(bounds), 2, axis=0)[:-1].T
    outline = np.column_stack([np.append(rates, rates[::-1]), np.append(low, high[::-1])])
    return Band("95% interval, over examinations", outline)


def chart(title: str, x: Axis, lines: list[Line], band: Band | None = None) -> Html:
    ends = Ring("the end: every peak is counted", np.array([line.points[-1] for line in lines]))
    y = linear_axis("lesions hit", 0, 1, form=".0%")
    return draw_plot(title, Plot(x, y, lines, steps="after", ring=ends, band=band))


def froc_charts(tallies: Sequence[Tally]) -> list[Html]:
    """All lesions with their interval; then, if there are several classes, each of them."""
    lesions = sum(len(t.labels) for t in tallies)
    line = froc_line(f"all {lesions:,} lesions", tallies)
    false_positives = line.points[:, 0]
    x = log_axis("false positives per examination", false_positives)
    charts = [chart("FROC", x, [line], interval_band(tallies, x, false_positives[-1]))]
    classes = [froc_line(label, own) for label, own in by_class(tallies).items()]
    if len(classes) > 1:
        charts += [chart(title, x, lines) for title, lines in in_parts("FROC by class", classes).items()]
    return charts
