"""Run a script with only the last few steps of each stage, and write how many seconds all its steps would take.

    torchrun --nproc_per_node=gpu benchmarks/papers/trial.py SECONDS_FILE SCRIPT FLAGS

All else is the script's own: it checks and caches the images, loads the weights, validates, tests and saves.
"""

import importlib
import statistics
import sys
import time
from pathlib import Path
from typing import Any

import torch

STEPS = 10  # of each stage. Their median is its pace, as the first ones are slow


def clock(device: torch.device) -> float:
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return time.monotonic()


def shorten(script: Any) -> list[float]:
    """Make each stage go on near its end, as a resumed run does. The list gets each stage's whole seconds."""
    begin_stage, end_step, end_epoch = script.begin_stage, script.end_step, script.end_epoch
    stages: list[float] = []
    steps: list[float] = []
    last = 0.0

    def lap(run: Any) -> float:
        nonlocal last
        before, last = last, clock(run.device)
        return last - before

    def begin_late(run: Any, *arguments: Any) -> None:
        begin_stage(run, *arguments)
        run.step = max(0, run.epochs * run.steps_per_epoch - STEPS)
        steps.clear()
        lap(run)

    def time_step(run: Any, **values: Any) -> None:
        end_step(run, **values)
        steps.append(lap(run))

    def time_epoch(run: Any, **values: Any) -> None:
        validation = lap(run)
        if run.epoch == run.epochs:
            stages.append(run.epochs * (run.steps_per_epoch * statistics.median(steps) + validation))
        end_epoch(run, **values)
        lap(run)

    script.begin_stage, script.end_step, script.end_epoch = begin_late, time_step, time_epoch
    return stages


def main(seconds_file: str, path: str, *flags: str) -> None:
    sys.path.insert(0, str(Path(path).parent))
    script = importlib.import_module(Path(path).stem)
    stages = shorten(script)

    def train() -> None:
        script.main(list(flags))
        if script.RANK == 0:
            Path(seconds_file).write_text(str(sum(stages)))

    script.run_as_command(train)


if __name__ == "__main__":
    main(*sys.argv[1:])
