"""What a model's .pt file holds, as types. Only here are its keys known."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .. import UserError, datasets
from ..results.runs import FORMAT_VERSION, fold_folders
from .calibration import Calibration, Measured
from .files import load_file, save_file
from .history import History
from .ood import summarize_features, summarize_neighbors

Settings = dict[str, Any]  # a run's config.json, which its script's `build_classifier` takes


@dataclass
class Preprocessing:
    image_size: int
    resize: str
    mean: tuple[float, ...]
    std: tuple[float, ...]
    crop: list[float] | None = None
    mask: Tensor | None = None  # [size, size]: False where it blacks out

    def comparable(self) -> dict[str, object]:
        return vars(self) | {"mask": None if self.mask is None else self.mask.tolist()}


@dataclass
class Fold:
    """One trained network."""

    weights: dict[str, Tensor]
    settings: Settings
    classes: list[str]
    preprocessing: Preprocessing
    reference_logits: Tensor | None = None  # for `reference_image`. Release 0.1 stored none
    feature_summary: dict[str, Tensor] | None = None  # see ood.py


@dataclass
class LowResolutionStage:
    size: int
    weight: Tensor  # this and the bias are added to the head's
    bias: Tensor
    margin: float  # a frame whose logits are no further than this from another decision is escalated
    # And so is one that is flagged, or no further than this below the threshold. Release 0.3 had `margin` alone.
    unflagged_margin: float | None = None


@dataclass
class Compression:
    folds: int  # how many became this one network
    stage: LowResolutionStage | None = None
    precisions: list[str] = field(default_factory=list)  # those below fp32 that changed no decision in its check
    warnings: list[str] = field(default_factory=list)


@dataclass
class SavedModel:
    folds: list[Fold]
    seen: np.ndarray  # digests of the files that it has learned from
    seen_groups: np.ndarray  # and of their groups. Like `runs`, they are private
    calibration: Calibration | None = None
    compression: Compression | None = None
    runs: list[Path] = field(default_factory=list)  # where compress finds its frames
    history: History | None = None  # None where it has to be read from the runs


def union(arrays: list[Any]) -> np.ndarray:
    return np.unique(np.concatenate([np.zeros(0, np.int64), *(np.asarray(array, np.int64) for array in arrays)]))


def read_summary(stored: dict[str, Tensor] | None) -> dict[str, Tensor] | None:
    """A run's model.pt holds the features themselves, which are summarised here."""
    if not stored or "features" not in stored:
        return stored
    groups = stored["groups"].tolist()
    summary = summarize_features(stored["features"].numpy(), groups)
    summary |= summarize_neighbors(stored["early_features"].numpy(), groups)
    return {key: torch.tensor(value, dtype=torch.float32) for key, value in summary.items()}


def read_fold(stored: dict[str, Any]) -> Fold:
    return Fold(
        weights=stored["weights"],
        settings=stored["settings"],
        classes=list(stored["classes"]),
        preprocessing=Preprocessing(**stored["preprocessing"]),
        reference_logits=stored.get("probe"),
        feature_summary=read_summary(stored.get("feature_summary")),
    )


def private_path(model: Path) -> Path:
    """What stays at home when a model is sent away: where its runs are, and the digests of its groups.

    An id as short as p01, or a hospital number, could be guessed from its digest.
    """
    return model.with_suffix(".private.json")


def identity(seen: np.ndarray) -> int:
    """A private file belongs only to a model that has learned from the same images, whatever its name."""
    return datasets.digest(seen.tobytes())


def read_file(path: Path) -> SavedModel:
    """What a run of an earlier release kept beside its model.pt is read too."""
    if not path.is_file():
        raise UserError(f"{path} does not exist. A run writes model.pt when its training with labels ends.")
    if path.suffix in (".pt2", ".onnx"):
        raise UserError(f"{path} runs without CleanEndo, and holds its card as cleanendo.json. Give the .pt model.")
    stored = load_file(path)
    parts = [stored, *stored.get("folds", [])]
    try:
        folds = list(map(read_fold, stored.get("folds", [stored])))
    except (KeyError, TypeError):
        raise UserError(f"{path} is not the model.pt of a CleanEndo run. Give that, or its folder.") from None
    seen = [part["seen"] for part in parts if "seen" in part]
    if not seen and path.with_name("seen.npy").exists():
        seen = [np.load(path.with_name("seen.npy"))]
    groups = [part["seen_groups"] for part in parts if "seen_groups" in part]
    split = path.with_name("split.csv")
    if not groups and path.name == "model.pt" and datasets.config_beside(split):
        learned = [record for record in datasets.read_own_split(split) if record.split != "test"]
        groups = [datasets.group_digests(datasets.group_names(learned))]

    saved = SavedModel(folds, union(seen), union(groups), runs=list(map(Path, stored.get("runs", [path.parent]))))
    private = datasets.read_json(private_path(path))
    if private.get("seen") == identity(saved.seen):
        saved.seen_groups = union([saved.seen_groups, private["seen_groups"]])
        saved.runs = list(map(Path, private["runs"]))
    if calibration := stored.get("calibration"):
        test = calibration.get("test")
        saved.calibration = Calibration(**calibration | {"test": Measured(**test) if test else None})
    if compression := stored.get("compression"):
        stage = LowResolutionStage(**compression["first_look"]) if compression["first_look"] else None
        warnings = compression["figures"]["warnings"]
        saved.compression = Compression(compression["folds"], stage, compression.get("precisions", []), warnings)
    if "history" in stored:
        saved.history = History(**stored["history"])
    return saved


def read_model(path: Path) -> SavedModel:
    """A .pt file, a run's folder, or the finished folds in a folder of folds."""
    if not path.is_dir():
        return read_file(path)
    files = [run / "model.pt" for run in fold_folders(path) or [path]]
    parts = [read_file(file) for file in [file for file in files if file.exists()] or files]
    if len(parts) == 1:
        return parts[0]
    folds = [fold for part in parts for fold in part.folds]
    for fold in folds:
        if (fold.classes, fold.preprocessing.comparable()) != (folds[0].classes, folds[0].preprocessing.comparable()):
            raise UserError(f"The folds in {path} differ in their classes or in how they prepare images.")
    seen = union([part.seen for part in parts])
    groups = union([part.seen_groups for part in parts])
    return SavedModel(folds, seen, groups, runs=[run for part in parts for run in part.runs])


def stored_fold(fold: Fold) -> dict[str, Any]:
    stored = vars(fold) | {"preprocessing": vars(fold.preprocessing)}
    stored["probe"] = stored.pop("reference_logits")
    return {key: value for key, value in stored.items() if value is not None}


def write_files(path: Path, saved: SavedModel) -> None:
    """The model with its settings as they are, and its private file. Commands use `sharing.write_model`."""
    if len(saved.folds) == 1:
        stored = stored_fold(saved.folds[0])
    else:
        stored = {"folds": list(map(stored_fold, saved.folds)), "classes": saved.folds[0].classes}
    stored["seen"] = torch.from_numpy(saved.seen)
    stored["seen_groups"] = torch.zeros(0, dtype=torch.int64)  # without these two, its folder would pass for its run
    stored["runs"] = []
    if saved.calibration:
        stored["calibration"] = asdict(saved.calibration)
    if compression := saved.compression:
        stored["compression"] = {
            "folds": compression.folds,
            "first_look": vars(compression.stage) if compression.stage else None,
            "precisions": compression.precisions,
            "figures": {"warnings": compression.warnings},
        }
    if saved.history:
        stored["history"] = asdict(saved.history)
    save_file(path, stored | {"format_version": FORMAT_VERSION})
    if saved.runs or len(saved.seen_groups):
        runs = [str(run.resolve()) for run in saved.runs]
        private = {"seen": identity(saved.seen), "seen_groups": saved.seen_groups.tolist(), "runs": runs}
        datasets.write_text(private_path(path), json.dumps(private) + "\n")
