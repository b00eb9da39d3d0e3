"""Drawing a chart: an SVG for one column of a paper, which reads in grey too."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from .markup import Html, tag

WIDTH = 260  # units; shown at 85 mm, text of 10 units is 9 pt
LEFT, RIGHT, TOP, BOTTOM = 48, 246, 8, 180  # of the area between the axes
LEGEND_ROW = 13  # its height
LEGEND_LETTERS = 36  # that fit into a row
LEGEND_COLUMNS = (12, 92, 172)  # where the entries of a row start
MOST_DOTS = 10  # a line of more points has no dot on each
MOST_TICKS = 8  # whose labels fit along a logarithmic axis
BAND = "#14427d26"


class Style(NamedTuple):
    colour: str
    dashes: str


STYLES = (
    Style("#14427d", "none"),
    Style("#c9560c", "7 3"),
    Style("#1d8a5b", "2 2"),
    Style("#8248b8", "8 2 2 2"),
    Style("#000", "1 4"),
)


@dataclass
class Axis:
    """It runs from its first tick to its last."""

    title: str
    ticks: np.ndarray
    labels: Sequence[str]
    is_log: bool = False  # then the first tick is 0, which stands one step before the second

    def share(self, values: Any) -> np.ndarray:
        """How far along the axis the values lie, from 0 to 1."""
        if not self.is_log:
            return np.interp(values, self.ticks[[0, -1]], [0, 1])
        first, second, last = np.log10(self.ticks[[1, 2, -1]])
        zero = first - (second - first)
        return np.interp(np.log10(np.maximum(values, 10**zero)), [zero, last], [0, 1])


def linear_axis(title: str, low: float, high: float, least_step: float = 0.01, form: str = "g") -> Axis:
    """With round ticks that enclose `low` and `high`."""
    rough = max((high - low) / 5, least_step)
    step = next(s for m in (1, 2, 5, 10) if (s := m * 10 ** math.floor(math.log10(rough))) >= rough)
    first = math.floor(low / step)
    ticks = step * np.arange(first, max(math.ceil(high / step), first + 1) + 1)
    return Axis(title, ticks, [f"{tick:{form}}" for tick in ticks])


def log_axis(title: str, values: np.ndarray) -> Axis:
    """From 0, through the powers of ten that enclose every other value. A short one has ticks between those too."""
    positive = values[values > 0] if values.any() else np.ones(1)
    high = math.ceil(math.log10(positive.max()))
    low = min(math.floor(math.log10(positive.min())), high - 1)
    powers = 10.0 ** np.arange(low, high + 1)
    ticks = np.append(np.outer(powers[:-1], [1, 2, 5]), powers[-1])
    if len(ticks) >= MOST_TICKS:
        ticks = powers
    ticks = np.append(0, ticks)
    return Axis(title, ticks, [f"{tick:g}" for tick in ticks], is_log=True)


@dataclass
class Line:
    name: str
    points: np.ndarray  # [N, 2]
    remark: str = ""  # beside the name in the legend
    fold: int | None = None
    bars: Sequence[tuple[float, ...]] = ()  # intervals: each one's x, and its two ends


@dataclass
class Plot:
    title: str
    x: Axis
    y: Axis
    lines: list[Line]
    steps: Literal["before", "after"] | None = None  # a value holds from the point before, or until the one after
    diagonal: bool = False  # a guide where x equals y
    rings: Line | None = None  # points that are singled out
    band: Line | None = None  # the outline of an area

    def across(self, x: Any) -> np.ndarray:
        return (LEFT + (RIGHT - LEFT) * self.x.share(x)).round(1)

    def up(self, y: Any) -> np.ndarray:
        return (BOTTOM + (TOP - BOTTOM) * self.y.share(y)).round(1)

    def places(self, points: np.ndarray) -> list[tuple[float, float]]:
        return list(zip(self.across(points[:, 0]), self.up(points[:, 1]), strict=True))


def drawing(title: str, height: float, shapes: Sequence[Html], width: float = WIDTH) -> Html:
    size = {
        "viewBox": f"0 0 {width:g} {height:g}",
        "width": f"{85 * width / WIDTH:.1f}mm",
        "height": f"{85 * height / WIDTH:.1f}mm",
    }
    text = {"font_family": "Helvetica, Arial, sans-serif", "font_size": 10}
    paper = tag("rect", width=width, height=height, fill="#fff")
    return tag("svg", paper, *shapes, xmlns="http://www.w3.org/2000/svg", role="img", aria_label=title, **size, **text)


def shorten(name: str, length: int) -> str:
    return name if len(name) <= length else f"{name[: length // 2 - 1]}…{name[-(length // 2) :]}"


def draw_axes(plot: Plot) -> list[Html]:
    shapes = [
        tag("text", plot.x.title, x=(LEFT + RIGHT) / 2, y=BOTTOM + 28, text_anchor="middle"),
        tag("text", plot.y.title, transform=f"translate(11 {(TOP + BOTTOM) / 2}) rotate(-90)", text_anchor="middle"),
    ]
    for x, label in zip(plot.across(plot.x.ticks), plot.x.labels, strict=True):
        shapes.append(tag("path", d=f"M{x} {TOP}V{BOTTOM}", stroke="#ddd", class_="grid"))
        shapes.append(tag("text", label, x=x, y=BOTTOM + 14, text_anchor="middle"))
    for y, label in zip(plot.up(plot.y.ticks), plot.y.labels, strict=True):
        shapes.append(tag("path", d=f"M{LEFT} {y}H{RIGHT}", stroke="#ddd", class_="grid"))
        shapes.append(tag("text", label, x=LEFT - 4, y=y + 3.5, text_anchor="end"))
    frame = f"M{LEFT} {TOP}V{BOTTOM}H{RIGHT}"
    if plot.diagonal:
        frame += f"M{LEFT} {BOTTOM}L{RIGHT} {plot.up(plot.x.ticks[-1])}"
    return [*shapes, tag("path", d=frame, stroke="#999", fill="none")]


def stroke(path: str, style: Style) -> Html:
    return tag("path", d=path, stroke=style.colour, stroke_dasharray=style.dashes, stroke_width=1.5, fill="none")


def ring(x: float, y: float) -> Html:
    return tag("circle", cx=x, cy=y, r=4, fill="none", stroke="#000", stroke_width=1.8, class_="mark")


def draw_line(plot: Plot, line: Line, style: Style) -> list[Html]:
    places = list(dict.fromkeys(plot.places(line.points)))
    start_x, start_y = places[0]
    path = f"M{LEFT if plot.steps == 'before' else start_x} {start_y}"
    segment = {"before": "V{y}H{x}", "after": "H{x}V{y}", None: "L{x} {y}"}[plot.steps]
    path += "".join(segment.format(x=x, y=y) for x, y in places)
    dots = [tag("circle", cx=x, cy=y, r=2, fill=style.colour) for x, y in places if len(places) <= MOST_DOTS]
    bars = [f"M{plot.across(x)} {plot.up(low)}V{plot.up(high)}" for x, low, high in line.bars]
    return [stroke(path, style), *dots, *(tag("path", d=bar, stroke=style.colour, class_="bar") for bar in bars)]


def line_styles(lines: list[Line]) -> tuple[list[Style], list[list[tuple[str, Style]]]]:
    """Each line's style, and the legend's rows. Among folds, the colour tells the fold and the dashes the name."""
    labels = {line.name: shorten(line.name, LEGEND_LETTERS - len(line.remark)) + line.remark for line in lines}
    by_name = dict(zip(labels, itertools.cycle(STYLES)))
    by_fold = dict(zip(dict.fromkeys(line.fold for line in lines), itertools.cycle(STYLES)))
    if len(by_fold) == 1:
        return [by_name[line.name] for line in lines], [[(labels[name], style)] for name, style in by_name.items()]
    styles = [by_fold[line.fold] for line in lines]
    legend = []
    if len(by_name) > 1:
        styles = [Style(by_fold[line.fold].colour, by_name[line.name].dashes) for line in lines]
        legend = [[(labels[name], Style("#777", style.dashes))] for name, style in by_name.items()]
        by_fold = {fold: Style(style.colour, "none") for fold, style in by_fold.items()}
    folds = [(f"fold {fold}", style) for fold, style in by_fold.items()]
    in_a_row = len(LEGEND_COLUMNS)
    return styles, legend + [folds[start : start + in_a_row] for start in range(0, len(folds), in_a_row)]


def draw_plot(plot: Plot) -> Html:
    shapes = draw_axes(plot)
    styles, entries = line_styles(plot.lines)
    for line, style in zip(plot.lines, styles, strict=True):
        shapes += draw_line(plot, line, style)
    legend = [[(label, stroke("M0 0h28", style)) for label, style in row] for row in entries]
    if plot.band:
        shapes.append(tag("polygon", points=" ".join(f"{x},{y}" for x, y in plot.places(plot.band.points)), fill=BAND))
        legend.append([(plot.band.name, tag("rect", y=-4, width=28, height=8, fill=BAND))])
    if plot.rings:
        shapes += [ring(*place) for place in plot.places(plot.rings.points)]
        legend.append([(plot.rings.name, ring(14, 0))])
    y = BOTTOM + 41
    for row in legend:
        for x, (label, symbol) in zip(LEGEND_COLUMNS, row, strict=False):
            shapes.append(tag("g", symbol, tag("text", label, x=34, y=3), transform=f"translate({x} {y})"))
        y += LEGEND_ROW
    return drawing(plot.title, y - 4, shapes)


def in_parts(title: str, lines: list[Line]) -> dict[str, list[Line]]:
    """No chart has more classes than can be told apart. Each part has a title of its own."""
    if len(lines) <= len(STYLES):
        return {title: lines}
    parts = [lines[start : start + len(STYLES)] for start in range(0, len(lines), len(STYLES))]
    return {f"{title}, part {number} of {len(parts)}": part for number, part in enumerate(parts, 1)}
