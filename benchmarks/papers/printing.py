"""A table as its paper prints it, with the published figures beside ours."""

import argparse
import csv
import shlex
import statistics
from pathlib import Path
from typing import Any

import datasets
import evaluate
from evaluation.pages import compare
from evaluation.results import comparison
from evaluation.results.comparison import Estimate, Row

INFERENCE = "inference.json"  # in a run's folder
OUR_COLUMNS = {  # each paper's own, and then those that show whether a model only predicts the majority class
    "c-mixup": ["accuracy", "macro_f1", "macro_precision", "macro_recall", "mcc"],
    "pooling-vit": ["accuracy", "milliseconds", "balanced_accuracy", "mcc"],
}
PUBLISHED_COLUMNS = {"accuracy": "accuracy", "macro_f1": "f1", "milliseconds": "milliseconds"}  # in published.csv
TITLES = {key: f"{title}, %" for key, title in compare.TITLES.items()} | {"milliseconds": "Inference, ms an image"}
SOURCES = {
    "c-mixup": "Most come from a third party's copy of its tables. How it averages F1 is unknown: compare on accuracy.",
    "pooling-vit": "Its inference times are of its own GPU.",
}


def published(paper: str, kind: str) -> tuple[str, dict[str, dict[str, str]]]:
    """A dataset, and its figures by row: of this kind of data or, if the paper did not use it, of its first."""
    with Path(__file__).with_name("published.csv").open(newline="") as file:
        lines = [line for line in csv.DictReader(file) if line["paper"] == paper]
    dataset = kind if any(line["dataset"] == kind for line in lines) else lines[0]["dataset"]
    return dataset, {line["row"]: line for line in lines if line["dataset"] == dataset}


def protocol(config: dict[str, Any]) -> str:
    """Both papers hold out one fifth of the images, and have no validation split."""
    is_by_image = config["split"] == "random"
    if is_by_image and config["folds"] == 5 and not config["sizes"]["val"]:
        return "The split is by the paper's protocol: 4:1 by image, with no validation split."
    unit = "video" if config["data_kind"] == "Kvasir-Capsule" else "group"
    rule = {"group": f"by {unit}", "random": "by image"}.get(config["split"], "a given one")
    validation = "with" if config["sizes"]["val"] else "without"
    return f"The split is {rule}, {validation} a validation split. That is not the paper's protocol."


def in_percent(score: Estimate) -> str:
    if score.mean is None:
        return "–"
    return f"{100 * score.mean:.2f}" + ("" if score.sd is None else f" ± {100 * score.sd:.2f}")


def span_in_percent(score: Estimate, sign: str = "") -> str:
    return " to ".join(f"{100 * end:{sign}.2f}" for end in score.interval or ()) or "–"


def our_cells(row: Row, timings: list[dict[str, Any]]) -> dict[str, str]:
    cells = {key: in_percent(score) for key, score in row.scores.items()}
    cells["milliseconds"] = f"{statistics.mean(own['milliseconds'] for own in timings):.2f}" if timings else "–"
    cells["interval"] = span_in_percent(row.scores["accuracy"])
    if (difference := row.difference.mean) is not None:
        cells["difference"] = f"{100 * difference:+.2f} ({span_in_percent(row.difference, '+')})"
    return cells


def papers_table(table: argparse.Namespace, finished: dict[str, list[Path]]) -> str:
    folders = [str(folder) for own in finished.values() for folder in own]
    rows, remarks = compare.read_rows(evaluate.parse_args(["compare", *folders]), "test")
    comparison.score_rows(rows, "accuracy", ranking=False)
    config = rows[0].results[0].config
    dataset, figures = published(table.paper, config["data_kind"])
    timings = {
        name: [*filter(None, (datasets.read_json(f / INFERENCE) for f in own))] for name, own in finished.items()
    }

    header = ["Row"]
    for key in OUR_COLUMNS[table.paper]:
        header.append(TITLES[key])
        if key in PUBLISHED_COLUMNS:
            header.append(f"The paper's, on {dataset}")
    lines = [[*header, "Accuracy's 95% interval", f"Its difference from {rows[0].name} (95% interval)"]]
    for name in (row.name for row in table.rows):
        ours = {row.name: our_cells(row, timings[name]) for row in rows if row.results[0].config["name"] == name}
        for shown, cells in (ours or {name: {"accuracy": "missing"}}).items():
            line = [shown]
            for key in OUR_COLUMNS[table.paper]:
                line.append(cells.get(key, ""))
                if key in PUBLISHED_COLUMNS:
                    line.append(figures.get(name, {}).get(PUBLISHED_COLUMNS[key]) or "–")
            lines.append([*line, cells.get("interval", ""), cells.get("difference", "")])

    remarks += compare.ranked_remarks(rows, "test")
    remarks.append(f"Ours are on {config['data_kind']}, with the seeds {str(table.seeds)[1:-1]}. {protocol(config)}")
    if table.overrides:
        remarks.append(f"The rows were also given {shlex.join(table.overrides)}.")
    if devices := {timing["device"] for own in timings.values() for timing in own}:
        remarks.append(f"Our inference is in fp32, in batches of {config['batch_size']}, on {datasets.some(devices)}.")
    remarks.append(f'The columns headed "The paper\'s" are published figures, not ours. {SOURCES[table.paper]}')
    return compare.markdown_table(lines, remarks)


def print_table(table: argparse.Namespace, finished: dict[str, list[Path]]) -> None:
    """`finished` has the runs of each row that lacks none."""
    folders = [str(folder) for own in finished.values() for folder in own]
    if finished and table.paper:
        print(papers_table(table, finished), end="\n\n", flush=True)
    if finished and table.by:
        figures = table.runs / "figures" / table.name
        evaluate.main(["compare", *folders, "--metric", "accuracy", "--by", table.by, "--figures", str(figures)])
    if finished and not (table.paper or table.by):
        evaluate.main(["compare", *folders, "--metric", "accuracy"])
    if missing := [row.name for row in table.rows if row.name not in finished]:
        print(f"- Missing rows: {', '.join(missing)}.", flush=True)
