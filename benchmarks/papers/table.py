"""Check a table's rows, try a few steps of each, train them, and print the table. A row that fails stops no other."""

import argparse
import shlex
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

sys.path.append(str(Path(__file__).resolve().parents[2]))

import checks  # noqa: E402
import printing  # noqa: E402
from plan import Row, Run, chosen_rows, conflict, read_table, runs_of  # noqa: E402

from datasets import UserError  # noqa: E402
from evaluation.console import note, owning, run_as_command  # noqa: E402

HERE = Path(__file__).parent
LINES_OF_A_FAILURE = 60  # of a trial's output


def launch(command: list[str], **pipes: Any) -> subprocess.CompletedProcess[str]:
    """On Ctrl-C or SIGTERM the run has time to save, and then the whole table stops."""
    received = []

    def stop(number: int, frame: object) -> None:
        received.append(number)
        if number == signal.SIGTERM:  # the terminal has sent Ctrl-C to the run too
            process.terminate()

    with subprocess.Popen(command, text=True, errors="replace", **pipes) as process:
        before = {number: signal.signal(number, stop) for number in (signal.SIGINT, signal.SIGTERM)}
        output, _ = process.communicate()
    for number, handler in before.items():
        signal.signal(number, handler)
    if received:
        note("Stopped. To go on, give the same command.")
        sys.exit(128 + received[0])
    return subprocess.CompletedProcess(command, process.returncode, output)


def is_finished(run: Run) -> bool:
    """An encoder with several folds is never taken for finished here. Its script finds out."""
    return (run.folder / ("metrics.json" if run.is_tested else "encoder.pt")).exists()


def seeds_left(table: argparse.Namespace, row: Row) -> list[int]:
    runs = {seed: runs_of(table, row, seed, table.runs) for seed in table.seeds}
    return [seed for seed in table.seeds if not all(is_finished(run) for run in runs[seed] if run.is_tested)]


def check_row(table: argparse.Namespace, row: Row) -> None:
    if cause := conflict(table, row):
        raise UserError(f"It is left out, as {cause}.")
    for seed in table.seeds:
        for run in runs_of(table, row, seed, table.runs):
            checks.check_settings(run)


def fetch_row(table: argparse.Namespace, row: Row) -> None:
    if seeds := seeds_left(table, row):
        checks.fetch_weights(runs_of(table, row, seeds[0], table.runs)[0])


def try_row(table: argparse.Namespace, row: Row) -> float:
    """The hours that its unfinished seeds would take from their start."""
    if not (seeds := seeds_left(table, row)):
        note(f"{row.name} has finished.")
        return 0
    table.runs.mkdir(parents=True, exist_ok=True)
    hours = 0.0
    with tempfile.TemporaryDirectory(prefix=".trial-", dir=table.runs) as scratch:
        seconds = Path(scratch, "seconds")
        seconds.touch()
        for run in runs_of(table, row, seeds[0], Path(scratch)):
            command = [*table.launch, str(HERE / "trial.py"), str(seconds), *run.command]
            done = launch(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
            if done.returncode:
                lines = done.stdout.splitlines()
                own_errors = [line for line in lines if line.startswith("error: ")]
                raise UserError("\n  ".join(["Its trial failed:", *(own_errors[:1] or lines[-LINES_OF_A_FAILURE:])]))
            hours += float(seconds.read_text() or "nan") / 3600 * len(seeds)
    note(f"{row.name} passed its trial, and needs about {hours:.2f} hours. Seeds to train: {len(seeds)}")
    return hours


def train_row(table: argparse.Namespace, row: Row) -> None:
    for seed in seeds_left(table, row):
        with ExitStack() as stack:
            try:
                stack.enter_context(owning(table.runs / f"{row.name}-seed{seed}.job"))
            except UserError:
                note(f"Another job is training seed {seed} of {row.name}, so this one goes on with the next.")
                continue
            for run in runs_of(table, row, seed, table.runs):
                if not is_finished(run):
                    train(table, run)


def train(table: argparse.Namespace, run: Run) -> None:
    command = [*table.launch, *run.command]
    note(shlex.join(command))
    if status := launch(command).returncode:
        raise UserError(f"{run.folder.name} ended with status {status}. See its output.")


def time_row(table: argparse.Namespace, row: Row) -> None:
    """In the job that has the GPU, and in a process of its own, which gives the GPU's memory back."""
    for run in (run for seed in table.seeds for run in runs_of(table, row, seed, table.runs)):
        if is_finished(run) and not (run.folder / printing.INFERENCE).exists():
            device = checks.read_flags(run)[1].device
            if launch([sys.executable, str(HERE / "inference_time.py"), str(run.folder), device]).returncode:
                raise UserError("It has trained, but its inference could not be timed.")


def main() -> None:
    table = read_table()
    rows = table.rows if table.only == "table" else chosen_rows(table.rows)
    failures: dict[str, str] = {}

    def for_each_row(step: Callable[[argparse.Namespace, Row], Any]) -> list[Any]:
        results = []
        for row in (row for row in rows if row.name not in failures):
            try:
                results.append(step(table, row))
            except (UserError, OSError) as error:
                failures[row.name] = str(error)
                note(f"error: row {row.name}: {error}")
        return results

    for_each_row(check_row)
    sound = [row for row in rows if row.name not in failures]
    if sound and table.only != "table":
        checks.check_data(runs_of(table, sound[0], table.seeds[0], table.runs)[0])
        for_each_row(fetch_row)
    if table.only in (None, "trial"):
        hours = for_each_row(try_row)
        note(f"In all, that is about {sum(hours):.2f} hours with {shlex.join(table.launch)}.")
    if not table.only:
        for_each_row(train_row)
        if table.paper == "pooling-vit":
            for_each_row(time_row)
    if table.only == "table" or (not table.only and len(rows) == len(table.rows)):
        finished = {}
        for row in (row for row in rows if row in sound):
            runs = [run for seed in table.seeds for run in runs_of(table, row, seed, table.runs) if run.is_tested]
            if seeds_left(table, row):
                failures.setdefault(row.name, "It has not finished.")
            else:
                finished[row.name] = [run.folder for run in runs]
        printing.print_table(table, finished)
    if failures:
        causes = [f"{name}: {cause.splitlines()[0].rstrip(':')}" for name, cause in failures.items()]
        raise UserError("\n  ".join([f"{len(failures)} of {len(rows)} rows are missing or have failed:", *causes]))


if __name__ == "__main__":
    run_as_command(main)
