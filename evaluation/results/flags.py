"""The flags that several commands share for reading tables. `add` is a parser's add_argument."""

import argparse
from collections.abc import Callable
from typing import Any

from .. import datasets
from .tables import Columns

Add = Callable[..., Any]


def add_table_flags(add: Add) -> None:
    add("--filename-column", help="a table's column of file names, if not filename")
    add("--label-column", help="a table's column of true classes, if not label or class")


def add_label_map(add: Add) -> None:
    add("--label-map", metavar="A=B,C=B", help="rename or join classes, the true and the predicted alike")


def add_scoring_flags(add: Add) -> None:
    add_table_flags(add)
    add("--group-column", help="a table's patient, case or video column; by default found by its name")
    add_label_map(add)


def chosen_columns(args: argparse.Namespace, by: str | None = None) -> Columns:
    return Columns(args.filename_column, args.label_column, args.group_column, by)


def add_normal(add: Add) -> None:
    usual = 'landmarks, views and those with the word "normal"'
    add("--normal", metavar="A,B", help=f"the classes that are no finding; by default {usual}")


def add_threshold_flags(add: Add) -> None:
    meaning = "also score lesion against normal: flag an image whose other classes together reach this probability"
    add("--threshold", type=datasets.number(float, 0, 1), metavar="F", help=f"{meaning}; by default the column flagged")
    add_normal(add)
