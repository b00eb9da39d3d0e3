"""The journal of a screen that has not finished: a line for each batch, so that a kill loses no more than one."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from .signals import OUT_OF_DISTRIBUTION

JOURNAL = "scores.partial.jsonl"  # not frames.csv, which a reader would take for the whole examination


@dataclass
class Batch:
    """Each list has an entry for each frame."""

    positions: list[int]
    seconds: list[float | None]
    digests: list[int]
    probabilities: list[list[float]]
    organs: list[list[float] | None]  # of the frames that the model of organs saw
    signals: dict[str, list[float]]


def append_batch(path: Path, batch: Batch) -> None:
    with path.open("a", encoding="ascii", newline="\n") as file:
        file.write(json.dumps(vars(batch), separators=(",", ":")) + "\n")


def parse_batch(line: bytes) -> Batch:
    stored = json.loads(line[: line.rindex(b"\n")])
    if "unfamiliar" in stored:  # as release 0.3 wrote its one signal
        stored["signals"] = {OUT_OF_DISTRIBUTION: stored.pop("unfamiliar")}
    if any(stored.pop("remarks", [])):  # up to release 0.4, frames that are now refused were scored, and marked so
        raise ValueError("The batch has to be scored again")
    return Batch(**stored)


def read_journal(path: Path) -> Iterator[Batch]:
    """Its whole lines. What a kill or a power cut left after them is cut off."""
    if not path.exists():
        return
    with path.open("r+b") as file:
        whole = 0
        for line in iter(file.readline, b""):
            try:
                batch = parse_batch(line)
            except (ValueError, TypeError):
                break
            whole += len(line)
            yield batch
        file.truncate(whole)
