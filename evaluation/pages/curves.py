"""The figures of `compare --by`: each method's score against a setting, and the α that it trained with."""

from collections.abc import Callable

import numpy as np

from ..results.comparison import Estimate, Row
from ..results.methods import Value, is_paired_by_value, value_order, value_text
from .charts import LEFT, RIGHT, STYLES, Axis, Line, Plot, draw_plot, in_parts, linear_axis, shorten
from .plots import LETTER, Chart, Table, epoch_chart, numbered

APART = 0.06  # two methods' points at one value, in steps of the axis, so that their intervals do not overlap


def setting_axis(setting: str, values: list[Value]) -> Axis:
    """The values stand evenly apart, as they often double or are words. Half a step is free at each end."""
    letters = max(4, int((RIGHT - LEFT) / len(values) / LETTER))
    labels = [shorten(value_text(value), letters) for value in values]
    title = setting.replace("_", " ")
    if setting == "label_fraction":
        title = "share of the labels"
        labels = [f"{100 * float(value or 0):g}%" for value in values]
    return Axis(title, np.array([-0.5, *range(len(values)), len(values) - 0.5]), ["", *labels, ""])


def method_line(name: str, scores: dict[Value, Estimate], values: list[Value], shift: float) -> Line:
    """A method without the setting is a level line, with its interval at the right end."""
    places = {value: place + shift for place, value in enumerate(values)} | {None: len(values) - 0.7 + shift}
    points = [(places[value], score.mean) for value, score in scores.items()]
    if None in scores:
        points.insert(0, (-0.5, scores[None].mean))
    bars = [(places[value], *score.interval) for value, score in scores.items() if score.interval]
    return Line(name, np.array(points), bars=bars)


def score_charts(
    name: str, title: str, methods: list[list[Row]], setting: str, score_of: Callable[[Row], Estimate]
) -> list[Chart]:
    values = sorted({row.value for method in methods for row in method} - {None}, key=value_order)
    together = min(len(methods), len(STYLES))  # in one chart
    lines = []
    tables: dict[str, Table] = {}
    for place, method in enumerate(methods):
        if scores := {row.value: score_of(row) for row in method if score_of(row).mean is not None}:
            own = method[0].name
            lines.append(method_line(own, scores, values, APART * (place % together - (together - 1) / 2)))
            tables[own] = [[own, value, one.mean, *(one.interval or (None, None))] for value, one in scores.items()]
    if not lines:
        return []
    heights = [y for line in lines for y in (*line.points[:, 1], *(end for bar in line.bars for end in bar[1:]))]
    axes = setting_axis(setting, values), linear_axis(title, min(heights), max(heights))
    charts = []
    for number, (heading, part) in enumerate(in_parts(f"{title}, by {axes[0].title}", lines).items(), 1):
        table = [["line", setting, name, "low", "high"], *(row for line in part for row in tables[line.name])]
        svg = draw_plot(Plot(heading, *axes, part))
        charts.append(Chart(numbered(f"{name}_by_{setting}", number), heading, svg, table))
    return charts


def setting_charts(methods: list[list[Row]], setting: str, metric: str, title: str) -> list[Chart]:
    """The metric and, where the first method is the control at each value, the paired differences from it.

    The control stands among those as the line at 0, so each method has the same colour in both.
    """

    def difference_of(row: Row) -> Estimate:
        return Estimate(0.0) if row.name == methods[0][0].name else row.difference

    charts = score_charts(metric, title, methods, setting, lambda row: row.scores[metric])
    if is_paired_by_value(methods):
        difference = f"Difference from {shorten(methods[0][0].name, 20)}"
        charts += score_charts("difference", difference, methods, setting, difference_of)
    return charts


def alpha_charts(methods: list[list[Row]], setting: str) -> list[Chart]:
    """As the runs logged it. A method has one line, unless the setting changes its α."""
    lines = []
    for method in methods:
        rows: dict[tuple, Row] = {}
        for row in method:
            points = tuple((epoch["epoch"] + 1, epoch["alpha"]) for epoch in row.results[0].log if "alpha" in epoch)
            rows.setdefault(points, row)
        for points, row in rows.items():
            if any(alpha for _, alpha in points):  # plain SimSiam logs 0
                label = f"{row.name}, {setting} {value_text(row.value)}" if len(rows) > 1 else row.name
                lines.append(Line(label, np.array(points)))
    parts = enumerate(in_parts("α", lines).values(), 1)
    return [epoch_chart(numbered("alpha", number), "α", part, in_steps=True) for number, part in parts if part]
