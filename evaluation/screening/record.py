"""screen.json: what a folder's screen was made from, so that it can go on, and a study need not do it again."""

import hashlib
import json
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path

from .. import UserError, datasets
from ..console import LOCK
from .counting import Lesion, Mark
from .settings import Settings

RECORD = "screen.json"
ORGAN_TABLE = "table of organs"  # the one input that no stored score depends on
CROP = "--crop"  # an input only if it is given, and then as it is given
REVISION = 1  # before it, DICOM could get wrong times and colours, and only a recording's ends were in `contents`


@dataclass
class ScreenRecord:
    inputs: dict[str, str] = field(default_factory=dict)  # a digest of each: the model, the examination and so on
    settings: Settings = Settings()
    precisions: dict[str, str] = field(default_factory=dict)  # of the model of findings, and of that of organs
    truth: str = ""  # a digest of what it was counted against
    is_finished: bool = False
    has_all_pictures: bool = True
    findings: list[Mark] = field(default_factory=list)  # all, listed or not
    lesions: list[Lesion] = field(default_factory=list)
    shown: list[int] | None = None  # the frames to read. Release 0.3 kept neither this nor the next two
    contents: str = ""  # a digest of the bytes of the examination's files
    stamp: str = ""  # and one of their times. While it stays the same, the bytes need not be read again
    revision: int = 0  # REVISION. Up to release 0.4 there is none


def read_record(folder: Path, name: str = RECORD) -> ScreenRecord:
    """An empty one, if the folder has none."""
    stored = datasets.read_json(folder / name)
    try:
        record = ScreenRecord(**{key.name: stored[key.name] for key in fields(ScreenRecord) if key.name in stored})
        record.settings = Settings(**stored.get("settings", {}))
        record.findings = list(map(Mark._make, record.findings))
        record.lesions = list(map(Lesion._make, record.lesions))
    except (TypeError, AttributeError):
        raise UserError(f"{folder / name} is damaged, or was written by a newer CleanEndo.") from None
    return record


def write_record(folder: Path, record: ScreenRecord, name: str = RECORD) -> None:
    content = vars(record) | {"settings": asdict(record.settings)}
    datasets.write_text(folder / name, json.dumps(content, separators=(",", ":")) + "\n")


def holds_work(folder: Path, name: str = RECORD) -> bool:
    """Whether there is anything in it to lose. A record alone is not."""
    files = {path.name for path in folder.iterdir()} - {LOCK, f".{name}.partial"}
    return bool(files) and not (files == {name} and read_record(folder, name).inputs)


def digest_of(content: object) -> str:
    return hashlib.sha256(ascii(content).encode()).hexdigest()[:16]


def file_digest(path: Path) -> str:
    """Of a file, or of the models in a run's folder or a folder of folds."""
    if not path.exists():
        raise UserError(f"{path} does not exist.")
    files = sorted([*path.glob("model.pt"), *path.glob("*/model.pt")]) if path.is_dir() else [path]
    digests = []
    for file in files:
        with file.open("rb") as opened:
            digests.append(hashlib.file_digest(opened, "sha256").hexdigest())
    return digest_of(digests)


def refuse_changed(folder: Path, changes: list[str]) -> None:
    if changes:
        raise UserError(
            f"{folder} was made with {' and '.join(changes)}, and nothing in it is replaced. "
            "Give the same as then, or a new folder."
        )


def refuse_changes(folder: Path, stored: ScreenRecord, wanted: ScreenRecord, is_finished: bool) -> None:
    """Work that is there is added to only by the command that began it. Until it is finished, only its scores bind."""
    if not stored.inputs:
        raise UserError(f"--out {folder} is not empty, and nothing in it is replaced. Give a new folder.")
    fixed = [key for key in wanted.inputs if key not in (ORGAN_TABLE, CROP)]
    changes = [f"another {key}" for key in fixed if stored.inputs.get(key) != wanted.inputs[key]]
    if (crop := stored.inputs.get(CROP)) != wanted.inputs.get(CROP):
        changes.append(f"{CROP} {crop}" if crop else f"no {CROP}")
    if not changes and not wanted.contents.startswith(stored.contents):
        changes.append("another examination, whose files had the same names")
    for key, value in asdict(stored.settings).items():
        values = {value, getattr(wanted.settings, key)}
        if is_finished and len(values) > 1 and values != {None, "position"}:  # which only settles how a truth is read
            flag = f"--{key.replace('_', '-')}"
            if value is None or value is False:
                changes.append(f"no {flag}")
            else:
                changes.append(flag if value is True else f"{flag} {value}")
    refuse_changed(folder, changes)
