"""Check a dataset, and judge and use what the training scripts made. See docs/evaluation.md.

python evaluate.py audit --data labels.csv
python evaluate.py report runs/my-run
python evaluate.py compare runs/*
python evaluate.py calibrate runs/my-run --out model.pt
python evaluate.py screen model.pt examination.mp4 --out review/
"""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING or not __package__:
    from evaluation import audit, calibrate, compare, datasets, export, housekeeping, predict, report, screen
else:
    from .evaluation import audit, calibrate, compare, datasets, export, housekeeping, predict, report, screen

Add = Callable[..., Any]  # a parser's add_argument


def add_table_flags(add: Add) -> None:
    add("--filename-column", help="a table's column of file names, if not filename")
    add("--label-column", help="a table's column of true classes, if not label or class")


def add_scoring_flags(add: Add) -> None:
    add_table_flags(add)
    add("--group-column", help="a table's patient, case or video column; by default found by its name")
    add_label_map(add)


def add_label_map(add: Add) -> None:
    add("--label-map", metavar="A=B,C=B", help="rename or join classes, the true and the predicted alike")


def add_script(add: Add) -> None:
    add("--script", type=Path, metavar="PATH", help="your own copy of a training script, if it builds the network")


def add_running_flags(add: Add, batches: bool = True) -> None:
    add_script(add)
    add("--device", choices=["auto", "cpu", "cuda", "mps"], default="auto", help="for the model")
    if batches:
        add("--batch-size", type=datasets.number(int, 1), default=32, help="default: %(default)s")


def add_normal(add: Add) -> None:
    add("--normal", metavar="A,B", help='the classes that are no finding; by default those with the word "normal"')


def parse_args(argv: list[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(required=True)
    model: dict[str, Any] = {"type": Path, "metavar": "MODEL", "help": "a model.pt, a run folder or a folder of folds"}

    def command(function: Callable[[argparse.Namespace], None], summary: str) -> argparse.ArgumentParser:
        added = commands.add_parser(function.__name__, help=summary, description=summary)
        added.set_defaults(command=function)
        return added

    auditing = command(audit.audit, "what is wrong with a dataset or a split, before training")
    datasets.add_data_flags(auditing)
    auditing.add_argument("--json", action="store_true", help="print the findings as JSON")

    add = command(report.report, "one HTML page on a run, its folds, or any tool's predictions").add_argument
    add("inputs", nargs="+", type=Path, metavar="RUN_OR_CSV", help="several folds are joined")
    add("--out", type=Path, help="by default report.html in the first run, or beside the table")
    add("--figures", type=Path, metavar="DIR", help="also write each chart as SVG and CSV, and suspects.csv")
    add("--json", action="store_true", help="also print the figures")
    add("--no-images", action="store_true", help="leave out images, file names and group ids")
    add("--image-root", help="the folder that the file names start from, if the images have moved")
    add_scoring_flags(add)
    add_running_flags(add, batches=False)

    add = command(compare.compare, "a table of runs and predictions tables, a row for each name").add_argument
    add("runs", nargs="+", type=Path, metavar="RUN_OR_CSV", help="the first is the control")
    add("--metric", choices=compare.METRICS, default="balanced_accuracy", help="default: %(default)s")
    add("--on", choices=["test", "val"], default="test", help="val ranks a sweep without a look at its test scores")
    add("--format", choices=["markdown", "csv", "latex"], default="markdown", help="default: %(default)s")
    add("--per-fold", action="store_true", help="also give the metric in each fold")
    add_scoring_flags(add)

    add = command(calibrate.calibrate, "fit a temperature and a threshold, and keep them in the model").add_argument
    add("run", type=Path, metavar="RUN", help="a run folder or a folder of folds")
    add("--out", type=Path, required=True, help="the .pt file to write")
    add("--sensitivity", type=datasets.number(float, 0.01, 1), default=0.95, help="default: %(default)s")
    add("--json", action="store_true", help="print the figures as JSON")
    add_normal(add)
    add_script(add)

    add = command(predict.predict, "classify a file or a folder tree").add_argument
    add("model", **model)
    add("images", type=Path, metavar="IMAGES")
    add("--out", type=Path, required=True, help="the CSV to write")
    add("--labeled", action="store_true", help="read IMAGES as --data is read, and score them all")
    add("--classes", help="with --labeled: paper, all, or a,b,c")
    datasets.add_reading_flags(add)
    add_label_map(add)
    add_running_flags(add)

    add = command(screen.screen, "from a whole examination to a short list of findings to review").add_argument
    add("model", type=Path, metavar="MODEL_OR_CSV", help="a model, or a table with a row for each frame")
    add("exam", type=Path, nargs="?", metavar="EXAM", help="a video, or a folder of frames")
    add("--out", type=Path, required=True, metavar="DIR", help="a new folder")
    add("--demo", action="store_true", help="screen a generated examination, in place of EXAM")
    add("--top", type=datasets.number(int, 1), default=100, help="how many findings to list; default: %(default)s")
    add("--threshold", type=datasets.number(float, 0, 1), help="by default the model's, else 0.5")
    add("--fps", type=datasets.number(float, 1e-3, 1e4), help="frames a second, for the times; a video has its own")
    add("--truth", type=Path, metavar="CSV", help="filename,label or first_frame,last_frame,label: scores the list")
    add_normal(add)
    add_table_flags(add)
    add_running_flags(add)

    add = command(predict.embed, "the features that a model's head reads").add_argument
    add("model", **model)
    add("images", type=Path, metavar="IMAGES", help="a file, a folder tree or a label table")
    add("--out", type=Path, required=True, help="the .npz file to write")
    datasets.add_reading_flags(add)
    add_running_flags(add)

    add = command(export.export, "a .pt2 or ONNX model that runs without this project").add_argument
    add("model", **model)
    add("--out", type=Path, required=True, help="the .pt2 or .onnx file to write")
    add_script(add)
    return parser.parse_args(argv)


def main(argv: list[str] | None = None) -> None:
    args = parse_args(argv)
    args.command(args)


if __name__ == "__main__":
    housekeeping.run_as_command(main)
