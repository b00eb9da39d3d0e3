"""Drawing a chart: an SVG for one column of a paper, which reads in grey too, and a table of its points."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .markup import Html, tag

WIDTH = 260  # units; shown at 85 mm, text of 10 units is 9 pt
LEFT, RIGHT, TOP, BOTTOM = 48, 250, 8, 180  # of the area between the axes
LEGEND_ROW, LEGEND_LETTERS = 13, 36  # a row's height, and how many letters fit into it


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


class Mark(NamedTuple):
    x: float
    y: float
    label: str


@dataclass
class Line:
    name: str
    points: np.ndarray  # [N, 2]
    remark: str = ""  # beside the name in the legend
    fold: Any = ""


@dataclass
class Chart:
    name: str
    title: str
    svg: Html
    header: list[str]
    rows: list[list[Any]]


def drawing(title: str, height: float, marks: Sequence[Html], width: float = WIDTH) -> Html:
    size = {
        "viewBox": f"0 0 {width:g} {height:g}",
        "width": f"{85 * width / WIDTH:.1f}mm",
        "height": f"{85 * height / WIDTH:.1f}mm",
    }
    text = {"font_family": "Helvetica, Arial, sans-serif", "font_size": 10}
    paper = tag("rect", width=width, height=height, fill="#fff")
    return tag("svg", paper, *marks, xmlns="http://www.w3.org/2000/svg", role="img", aria_label=title, **size, **text)


def shorten(name: str, length: int) -> str:
    return name if len(name) <= length else f"{name[: length // 2 - 1]}…{name[-(length // 2) :]}"


def ticks(values: list[float], least_step: float) -> np.ndarray:
    """Round numbers that enclose the values."""
    rough = max((max(values) - min(values)) / 5, least_step)
    step = next(s for m in (1, 2, 5, 10) if (s := m * 10 ** math.floor(math.log10(rough))) >= rough)
    first = math.floor(min(values) / step)
    return step * np.arange(first, max(math.ceil(max(values) / step), first + 1) + 1)


@dataclass
class Plot:
    """The ticks of two axes, and where their values lie in the drawing."""

    xs: np.ndarray
    ys: np.ndarray

    def across(self, x: Any) -> Any:
        return np.interp(x, self.xs[[0, -1]], [LEFT, RIGHT]).round(1)

    def up(self, y: Any) -> Any:
        return np.interp(y, self.ys[[0, -1]], [BOTTOM, TOP]).round(1)


def axis_marks(plot: Plot, axes: tuple[str, str], shape: str) -> list[Html]:
    x_title, x_labels = ("specificity", 1 - plot.xs) if shape == "roc" else (axes[0], plot.xs)
    marks = [
        tag("text", x_title, x=(LEFT + RIGHT) / 2, y=BOTTOM + 28, text_anchor="middle"),
        tag("text", axes[1], transform=f"translate(11 {(TOP + BOTTOM) / 2}) rotate(-90)", text_anchor="middle"),
    ]
    for x, label in zip(plot.across(plot.xs), x_labels, strict=True):
        marks.append(tag("path", d=f"M{x} {TOP}V{BOTTOM}", stroke="#ddd", class_="grid"))
        marks.append(tag("text", f"{label:g}", x=x, y=BOTTOM + 14, text_anchor="middle"))
    for y, label in zip(plot.up(plot.ys), plot.ys, strict=True):
        marks.append(tag("path", d=f"M{LEFT} {y}H{RIGHT}", stroke="#ddd", class_="grid"))
        marks.append(tag("text", f"{label:g}", x=LEFT - 4, y=y + 3.5, text_anchor="end"))
    guide = f"M{LEFT} {BOTTOM}L{RIGHT} {TOP}" if shape in ("diagonal", "roc") else ""
    return [*marks, tag("path", d=f"M{LEFT} {TOP}V{BOTTOM}H{RIGHT}{guide}", stroke="#999", fill="none")]


def stroke(path: str, style: Style) -> Html:
    return tag("path", d=path, stroke=style.colour, stroke_dasharray=style.dashes, stroke_width=1.5, fill="none")


def ring(x: float, y: float) -> Html:
    return tag("circle", cx=x, cy=y, r=4, fill="none", stroke="#000", stroke_width=1.8, class_="mark")


def line_marks(plot: Plot, line: Line, style: Style, shape: str) -> list[Html]:
    places = list(dict.fromkeys(zip(plot.across(line.points[:, 0]), plot.up(line.points[:, 1]), strict=True)))
    start = f"M{LEFT if shape == 'stairs' else places[0][0]} {places[0][1]}"
    path = "".join(f"V{y}H{x}" if shape == "stairs" else f"L{x} {y}" for x, y in places)
    dots = [tag("circle", cx=x, cy=y, r=2, fill=style.colour) for x, y in places if len(places) <= 10]
    return [stroke(start + path, style), *dots]


def line_styles(lines: list[Line]) -> tuple[list[Style], list[list[tuple[str, Style]]]]:
    """Each line's style, and the legend's rows. Among folds, the colour tells the fold and the dashes the name."""
    labels = {line.name: shorten(line.name, LEGEND_LETTERS - len(line.remark)) + line.remark for line in lines}
    by_name = dict(zip(labels, itertools.cycle(STYLES)))
    by_fold = dict(zip(dict.fromkeys(line.fold for line in lines), itertools.cycle(STYLES)))
    if len(by_fold) == 1:
        return [by_name[line.name] for line in lines], [[(labels[name], style)] for name, style in by_name.items()]
    styles, legend = [by_fold[line.fold] for line in lines], []
    if len(by_name) > 1:
        styles = [Style(by_fold[line.fold].colour, by_name[line.name].dashes) for line in lines]
        legend = [[(labels[name], Style("#777", style.dashes))] for name, style in by_name.items()]
        by_fold = {fold: Style(style.colour, "none") for fold, style in by_fold.items()}
    folds = [(f"fold {fold}", style) for fold, style in by_fold.items()]
    return styles, legend + [folds[start : start + 3] for start in range(0, len(folds), 3)]


def line_chart(
    name: str, title: str, axes: tuple[str, str], lines: list[Line], shape: str = "", mark: Mark | None = None
) -> Chart:
    """With `shape` as `stairs`, a value holds from the point before. `diagonal` adds one as a guide.

    So does `roc`, whose false positive rates are labelled as specificities, in tenths.
    """
    by_epoch, points = axes[0] == "epoch", np.vstack([line.points for line in lines])
    if shape == "roc":
        plot = Plot(np.arange(11) / 10, np.arange(11) / 10)
    else:
        xs = ticks([0, max(1, points[:, 0].max().round(6))], 1 if by_epoch else 0.01)
        plot = Plot(xs, ticks(points[:, 1].tolist() if by_epoch else [0, 1], 0.001))
    marks, (styles, legend) = axis_marks(plot, axes, shape), line_styles(lines)
    for line, style in zip(lines, styles, strict=True):
        marks += line_marks(plot, line, style, shape)
    y = BOTTOM + 41
    for entries in legend:
        for x, (label, style) in zip((12, 92, 172), entries, strict=False):
            marks += [stroke(f"M{x} {y}h28", style), tag("text", label, x=x + 34, y=y + 3)]
        y += LEGEND_ROW
    if mark:
        marks += [ring(plot.across(mark.x), plot.up(mark.y)), ring(26, y), tag("text", mark.label, x=46, y=y + 3)]
        y += LEGEND_ROW
    rows = [[line.name, *[line.fold] * by_epoch, *point] for line in lines for point in line.points.tolist()]
    header = [*(["line", "fold"] if by_epoch else ["line"]), *(axis.replace(" ", "_") for axis in axes)]
    return Chart(name, title, drawing(title, y - 4, marks), header, rows)
