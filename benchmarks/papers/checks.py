"""What is checked of a table's runs before any is launched. None of it needs a GPU."""

import argparse
import importlib
import shlex
from pathlib import Path
from typing import Any

import torch
from plan import Run

import datasets


def read_flags(run: Run) -> tuple[Any, argparse.Namespace]:
    """The run's script, and its settings."""
    script = importlib.import_module(Path(run.script).stem)
    try:
        return script, script.parse_args(run.command[1:])
    except SystemExit:  # argparse has said why
        raise datasets.UserError(f"{run.script} refuses its flags.") from None


def check_data(run: Run) -> None:
    """The images themselves are read in the trial."""
    for fold, data in datasets.load_folds(read_flags(run)[1]).items():
        print(datasets.describe(data, fold), flush=True)


def check_settings(run: Run) -> None:
    """Refuse a folder whose run began with other settings, which --resume would take over."""
    script, asked = read_flags(run)
    config = datasets.read_json(run.folder / "config.json") or datasets.read_json(run.folder / "fold0/config.json")
    if not config:
        return
    begun = vars(script.parse_args(shlex.split(config["command"])[1:], {"command": config["command"]}))
    now = vars(asked)
    settings = now.keys() - script.FREE_SETTINGS | {"weights", "split", "mask"} & now.keys()
    changed = [key for key in sorted(settings) if begun[key] != now[key]]
    if changes := "; ".join(f"--{key.replace('_', '-')} was {begun[key]}, is now {now[key]}" for key in changed):
        raise datasets.UserError(
            f"{run.folder} holds a run with other settings: {changes}. Set another RUNS, or remove it."
        )


def fetch_weights(run: Run) -> None:
    """Read the starting weights as the script does, which leaves them in torch's or Hugging Face's cache."""
    script, args = read_flags(run)
    if not hasattr(args, "weights"):  # the ViT starts from scratch
        return
    args.fold = 0 if args.fold == "all" else args.fold
    read_imagenet = script.read_timm_weights if args.arch.startswith("timm:") else script.read_imagenet_weights
    script.read_weights(script.Run(args, torch.device("cpu")), read_imagenet)
