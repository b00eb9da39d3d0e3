"""Check a dataset, and judge and use what the training scripts made. See docs/reference/evaluate.md.

python evaluate.py audit --data labels.csv
python evaluate.py report runs/my-run
python evaluate.py compare runs/*
python evaluate.py calibrate runs/my-run --out model.pt
python evaluate.py compress model.pt --out fast.pt
python evaluate.py screen fast.pt examination.mp4 --out review/
"""

import argparse
import importlib
import os
import sys
from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from evaluation.model.loading import Model

COMMANDS = {  # the module in evaluation/ that has the command's `add_flags` and `run`, and what it does
    "audit": ("audit.audit", "what is wrong with a dataset or a split, before training"),
    "boxes": ("boxes.boxes", "the table of --boxes, from COCO, YOLO, masks or Kvasir-Capsule's metadata.csv"),
    "frames": ("screening.frames", "the frames of videos and DICOM as image files, to pretrain on or to label"),
    "report": ("pages.report", "one HTML page on a run, its folds, or any tool's predictions"),
    "compare": ("pages.compare", "a table of runs and predictions tables, a row for each name"),
    "calibrate": ("model.calibrate", "fit a temperature and a threshold, and keep them in the model"),
    "adapt": ("model.adapt", "fit a model to some labelled frames from another hospital"),
    "compress": ("model.compress", "one fast model from a run, its folds or a calibrated model"),
    "predict": ("model.predict", "classify a file or a folder tree"),
    "screen": ("screening.screen", "from a whole examination to a short list of findings to review"),
    "study": ("study.study", "screen many examinations, and count the lesions hit over all of them"),
    "labels": ("screening.review.labels", "one label table with boxes and groups, from saved reviews"),
    "embed": ("model.embed", "the features that a model's head reads"),
    "describe": ("model.card", "a model's card: its input, classes, threshold, scores and warnings"),
    "export": ("model.export", "a copy to give away: .pt, or .pt2 or ONNX, which run without this project"),
}


def evaluation(module: str) -> ModuleType:
    """A module of evaluation/, in a clone and once installed alike."""
    return importlib.import_module(f"{__package__}.evaluation.{module}" if __package__ else f"evaluation.{module}")


def load(path: str | os.PathLike[str], device: str = "auto", script: str | os.PathLike[str] | None = None) -> "Model":
    """Any MODEL, with `predict`, `embed`, `classes`, `threshold` and `card`. See docs/reference/python.md."""
    return evaluation("model.loading").Model(path, device, script)


def parse_args(argv: list[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(required=True)
    for name, (module, summary) in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        evaluation(module).add_flags(command)
        command.set_defaults(command=evaluation(module).run)
    words = sys.argv[1:] if argv is None else argv
    return parser.parse_args(evaluation("console").expand_wildcards(words, parser.parse_args(words)))


def main(argv: list[str] | None = None) -> None:
    args = parse_args(argv)
    args.command(args)


if __name__ == "__main__":
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")  # or torch's idle threads spin, and slow those that decode
    evaluation("console").run_as_command(main)
