"""screen.json: what a folder's screen was made from, so that it can go on, and a study need not do it again."""

import hashlib
import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from .. import UserError, datasets
from ..console import LOCK

RECORD = "screen.json"
ORGAN_TABLE = "table of organs"  # the one input that no stored score depends on


@dataclass
class Record:
    inputs: dict[str, str] = field(default_factory=dict)  # a digest of each: the model, the examination and so on
    settings: dict[str, Any] = field(default_factory=dict)
    truth: str = ""  # a digest of what it was scored against
    is_finished: bool = False
    has_all_pictures: bool = True
    findings: list[list[Any]] = field(default_factory=list)  # all, listed or not: the fields of a truth.Mark
    lesions: list[list[Any]] = field(default_factory=list)  # the fields of a truth.Lesion


def read_record(folder: Path, name: str = RECORD) -> Record:
    """An empty one, if the folder has none."""
    stored = datasets.read_json(folder / name)
    return Record(**{key: stored[key] for key in asdict(Record()) if key in stored})


def write_record(folder: Path, record: Record, name: str = RECORD) -> None:
    datasets.write_text(folder / name, json.dumps(vars(record), separators=(",", ":")) + "\n")


def holds_work(folder: Path, name: str = RECORD) -> bool:
    """Whether there is anything in it to lose. A record alone is not."""
    files = {path.name for path in folder.iterdir()} - {LOCK, f".{name}.partial"}
    return bool(files) and not (files == {name} and read_record(folder, name).inputs)


def digest_of(content: Any) -> str:
    return hashlib.sha256(ascii(content).encode()).hexdigest()[:16]


def file_digest(path: Path) -> str:
    """Of a file, or of the models in a run's folder or a folder of folds."""
    if not path.exists():
        raise UserError(f"{path} does not exist.")
    digests = []
    for file in sorted([*path.glob("model.pt"), *path.glob("*/model.pt")]) if path.is_dir() else [path]:
        with file.open("rb") as opened:
            digests.append(hashlib.file_digest(opened, "sha256").hexdigest())
    return digest_of(digests)


def refuse_changes(folder: Path, stored: Record, wanted: Record, is_finished: bool) -> None:
    """Work that is there is added to only by the command that began it. Until it is finished, only its scores bind."""
    if not stored.inputs:
        raise UserError(f"--out {folder} is not empty, and nothing in it is replaced. Give a new folder.")
    fixed = [key for key in wanted.inputs if is_finished or key != ORGAN_TABLE]
    changes = [f"another {key}" for key in fixed if stored.inputs.get(key) != wanted.inputs[key]]
    for key, value in stored.settings.items() if is_finished else []:
        if wanted.settings.get(key) != value:
            flag = f"--{key.replace('_', '-')}"
            changes.append(f"no {flag}" if value is None else f"{flag} {value}")
    if changes:
        raise UserError(
            f"{folder} was made with {' and '.join(changes)}, and nothing in it is replaced. "
            "Give the same as then, or a new folder."
        )
