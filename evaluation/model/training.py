"""The way back from a model to the images that it trained on."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from .. import datasets
from ..console import note
from .classifier import Classifier
from .familiar import SUMMARISED, summarize_features
from .frames import read_files


def stored_summary(features: np.ndarray, groups: list[str]) -> dict[str, torch.Tensor]:
    return {
        key: torch.tensor(value, dtype=torch.float32) for key, value in summarize_features(features, groups).items()
    }


def add_summaries(folds: list[dict[str, Any]], runs: list[Path], script: Path | None) -> None:
    """Give each fold that lacks one a summary of its training features, if its images are still there."""
    for fold, run in zip(folds, runs, strict=True):
        if "feature_summary" in fold:
            continue
        records = [record for record in datasets.read_own_split(run / "split.csv") if record.split == "train"]
        records = records[:: -(-len(records) // SUMMARISED)]
        root, names = Path(fold["settings"]["data_root"]), [record.filename for record in records]
        if len(records) < 2 or not all((root / name).is_file() for name in names):
            note(f"The training images are not in {root}, so this model cannot tell when frames look unlike them.")
            return
        model = Classifier(run, script)
        frames = list(read_files(root, names, model.framing, []))
        if len(frames) < len(names) or not np.isin([frame.digest for frame in frames], model.seen()).all():
            note(f"The images in {root} have changed, so this model cannot tell when frames look unlike its own.")
            return
        batches = (frames[start : start + 32] for start in range(0, len(frames), 32))
        features = [model.embeddings(np.stack([frame.pixels for frame in batch])) for batch in batches]
        fold["feature_summary"] = stored_summary(np.concatenate(features), [record.group for record in records])
