"""From a table's script and the user's settings to its runs. As a program, it prints their commands."""

import argparse
import os
import re
import shlex
import sys
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
STEPS = ("weights", "trial", "table")  # that ONLY may name
OF_PRETRAINING = re.compile("--pretrain-|--unlabeled")

Flags = list[list[str]]  # each a flag, with its value if it has one


@dataclass
class Run:
    script: str
    flags: list[str]
    folder: Path
    is_tested: bool = True  # an encoder is not

    @property
    def command(self) -> list[str]:
        return [str(ROOT / self.script), *self.flags, "--run-dir", str(self.folder), "--resume"]


@dataclass
class Row:
    name: str
    script: str
    flags: Flags

    @property
    def pretrains(self) -> bool:
        is_c_mixup = self.script == "cmixup_simsiam.py" and ["--pretrain-epochs", "0"] not in self.flags
        return is_c_mixup or ["--method", "moco"] in self.flags


def as_flags(words: list[str]) -> Flags:
    flags: Flags = []
    for word in words:
        if word.startswith("--") or not flags:
            flags.append(word.split("=", 1))
        else:
            flags[-1].append(word)
    return flags


def as_row(text: str) -> Row:
    name, script, *words = shlex.split(text)
    return Row(name, script, as_flags(words))


def listed_in(variable: str) -> list[str]:
    return os.getenv(variable, "").replace(",", " ").split()


def read_table() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("data")
    add("overrides", nargs="*", help="flags for every row")
    add("--name", required=True)
    add("--row", dest="rows", type=as_row, action="append", required=True, help="NAME SCRIPT FLAGS")
    add("--protocol", type=shlex.split, required=True, help="the flags of the split")
    add("--seeds", required=True, help="unless SEEDS is set")
    add("--paper", choices=["c-mixup", "pooling-vit"], help="print that paper's columns, and its figures")
    add(
        "--fractions", nargs="+", default=[], help="pretrain each row, and then fine-tune on these shares of the labels"
    )
    add("--by", help="also draw the rows against this setting")
    table = parser.parse_args()
    table.runs = Path(os.getenv("RUNS") or f"runs/paper-{Path(table.data).name}")
    table.seeds = list(map(int, listed_in("SEEDS") or table.seeds.split()))
    table.launch = shlex.split(os.getenv("LAUNCH") or "torchrun --nproc_per_node=gpu")
    table.only = os.getenv("ONLY") or None
    if table.only and table.only not in STEPS:
        sys.exit(f"error: ONLY is {table.only}. Give one of {', '.join(STEPS)}.")
    return table


def chosen_rows(rows: list[Row]) -> list[Row]:
    """Those of ROWS, by their names or their numbers from 1."""
    known = {str(number): row for number, row in enumerate(rows, 1)}
    listing = ", ".join(f"{number} {row.name}" for number, row in known.items())
    known |= {row.name: row for row in rows}
    words = listed_in("ROWS")
    if unknown := [word for word in words if word not in known]:
        sys.exit(f"error: ROWS names {', '.join(unknown)}, but the rows are {listing}.")
    return list({known[word].name: known[word] for word in words}.values()) or rows


def overrides_for(table: argparse.Namespace, pretrains: bool) -> Flags:
    return [flag for flag in as_flags(table.overrides) if pretrains or not OF_PRETRAINING.match(flag[0])]


def conflict(table: argparse.Namespace, row: Row) -> str:
    """A flag that makes a row what it is cannot be overridden, or the row would bear a wrong name."""
    fixed = [*row.flags, ["--name"], ["--seed"], ["--run-dir"], *([["--label-fraction"]] if table.fractions else [])]
    for flag, *value in overrides_for(table, row.pretrains):
        for own in fixed:
            if own[0].startswith(flag) and own[0] != "--preset" and own[1:] != value:
                return f"it sets {' '.join(own)} itself, so it cannot take {' '.join([flag, *value])}"
    return ""


def runs_of(table: argparse.Namespace, row: Row, seed: int, within: Path) -> list[Run]:
    """In the order in which they must train. A folder is named by its row, so tables that share a row share its run."""

    def make_run(suffix: str, pretrains: bool, more: list[str]) -> Run:
        given = [*row.flags, *overrides_for(table, pretrains)]
        flags = ["--data", table.data, *table.protocol, *(word for flag in given for word in flag), *more]
        return Run(
            row.script, [*flags, "--name", row.name, "--seed", str(seed)], within / f"{row.name}{suffix}-seed{seed}"
        )

    if not table.fractions:
        return [make_run("", row.pretrains, [])]
    runs = []
    start = []
    if row.pretrains:
        runs.append(make_run("-encoder", True, ["--epochs", "0"]))
        runs[0].is_tested = False
        start = ["--pretrain-epochs", "0", "--weights", str(runs[0].folder)]
    return runs + [make_run(f"-labels{share}", False, [*start, "--label-fraction", share]) for share in table.fractions]


def main() -> None:
    table = read_table()
    conflicts = []
    for row in chosen_rows(table.rows):
        if cause := conflict(table, row):
            conflicts.append(f"error: {row.name} is left out, as {cause}.")
            continue
        for seed in table.seeds:
            for run in runs_of(table, row, seed, table.runs):
                print(shlex.join(run.command))
    sys.exit("\n".join(conflicts) or 0)


if __name__ == "__main__":
    main()
