"""What `report` and `compare` print, as data."""

import csv
import io
import json

from support import cli


def reported(capsys, *words):
    return json.loads(cli(capsys, "report", *words, "--json"))


def compared(capsys, *words):
    return list(csv.DictReader(io.StringIO(cli(capsys, "compare", *words, "--format", "csv"))))


def notices(scores):
    """A report's notices, by their kinds."""
    return {notice["kind"]: notice for notice in scores["notices"]}
