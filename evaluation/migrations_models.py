"""What earlier releases stored in a model's .pt file, in today's form."""

from pathlib import Path
from typing import Any

import numpy as np

from . import datasets

Stored = dict[str, Any]


def upgrade_model(stored: Stored, path: Path) -> Stored:
    """The content of the .pt file at `path`, with every key that today's code reads."""
    stored = stored | learned_digests(stored, path)
    if stored.get("compression"):
        stored["compression"] = upgrade_compression(stored["compression"])
    return stored


def learned_digests(stored: Stored, path: Path) -> dict[str, np.ndarray]:
    """Release 0.1 kept `seen` in seen.npy and the groups in split.csv: tests/format-1/finished.

    Release 0.2 kept the groups in each fold: tests/second-release/calibrated.pt.
    """
    parts = [stored, *stored.get("folds", [])]
    seen = [part["seen"] for part in parts if "seen" in part]
    if not seen and path.with_name("seen.npy").exists():
        seen = [np.load(path.with_name("seen.npy"))]
    groups = [part["seen_groups"] for part in parts if "seen_groups" in part]
    split = path.with_name("split.csv")
    if not groups and path.name == "model.pt" and datasets.config_beside(split):
        learned = [record for record in datasets.read_own_split(split) if record.split != "test"]
        groups = [datasets.group_digests(datasets.group_names(learned))]
    nothing = np.zeros(0, np.int64)
    return {"seen": np.concatenate([nothing, *seen]), "seen_groups": np.concatenate([nothing, *groups])}


def upgrade_compression(compression: Stored) -> Stored:
    """Releases 0.3 and 0.4 checked no lower precision, so their models allow none: tests/fourth-release/compressed.pt.

    The cascade of release 0.3 had one margin, on both sides of the threshold: tests/third-release/compressed.pt.
    """
    stage = compression["first_look"]
    if stage and stage.get("unflagged_margin") is None:
        stage = stage | {"unflagged_margin": stage["margin"], "flagged_margin": stage["margin"]}
    return {"precisions": []} | compression | {"first_look": stage}


def trained_by(settings: Stored) -> str:
    """The version of CleanEndo, which releases 0.1 to 0.3 did not record: tests/third-release/compressed.pt."""
    return settings.get("versions", {}).get("cleanendo", "0.3 or earlier")
