"""HTML and SVG in which users' text stays text."""

import html
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any


class Html(str):
    """Markup. Every other string is text, and is escaped on its way into a tag."""


def escape(text: Any) -> str:
    return html.escape(re.sub(r"[\0-\x08\x0b\x0c\x0e-\x1f]", " ", str(text)))  # XML allows no control characters


def tag(element: str, *children: Any, **attributes: Any) -> Html:
    written = "".join(f' {key.strip("_").replace("_", "-")}="{escape(v)}"' for key, v in attributes.items())
    inside = "".join(child if isinstance(child, Html) else escape(child) for child in children)
    return Html(
        f"<{element}{written}>" + ("" if element in ("img", "meta", "br", "input") else f"{inside}</{element}>")
    )


def html_table(header: Sequence[Any], rows: Iterable[Sequence[Any]], kind: str = "") -> Html:
    """A cell that is markup already is a whole <td>."""
    body = []
    for name, *cells in rows:
        cells = [cell if isinstance(cell, Html) else tag("td", cell) for cell in cells]
        body.append(tag("tr", tag("th", tag("span", name)), *cells))
    head = tag("thead", tag("tr", *(tag("th", tag("span", name)) for name in header)))
    return tag("div", tag("table", head, tag("tbody", *body), class_=kind), class_="scroll")


def asset(module_file: str, name: str) -> Html:
    """A style sheet, script or piece of markup that lies beside a module."""
    return Html(Path(module_file).with_name(name).read_text("utf-8"))


def page(title: str, style: Html, *body: Any, **attributes: Any) -> str:
    """One file that needs no other. The attributes are those of its <body>."""
    head = [tag("meta", charset="utf-8"), tag("meta", name="viewport", content="width=device-width, initial-scale=1")]
    head += [tag("title", title), tag("style", style)]
    return "<!doctype html>\n" + tag("html", tag("head", *head), tag("body", *body, **attributes), lang="en")
