"""Reading and writing the .pt files of models."""

import argparse
import io
import re
from pathlib import Path
from typing import Any

import numpy as np
import torch

from .. import UserError, datasets
from ..results.runs import FORMAT_VERSION


def save_file(path: Path, content: dict[str, Any]) -> None:
    buffer = io.BytesIO()  # torch's own writer turns a full disk into an error that does not say so
    torch.save(content, buffer)
    with datasets.replacing(path) as file:
        file.write(buffer.getbuffer())


def load_file(path: Path) -> dict[str, Any]:
    """Read a .pt file without running anything in it. Many trainers store their flags, so a Namespace is let in."""
    with path.open("rb") as file, torch.serialization.safe_globals([argparse.Namespace]):
        try:
            content = {**torch.load(file, map_location="cpu", weights_only=True)}
        except Exception as error:  # the unpickler and the zip reader raise many types
            found = re.search(r"GLOBAL ([\w.]+)", str(error))
            cause = f"holds Python objects that could run code ({found[1]})" if found else "is damaged or holds no dict"
            raise datasets.UserError(f"{path} {cause}, so it is not loaded.") from None
    if content.get("format_version", FORMAT_VERSION) != FORMAT_VERSION:
        raise datasets.UserError(f"{path} was written by a newer CleanEndo. Upgrade to read it.")
    return content


def read_model_file(path: Path) -> dict[str, Any]:
    """What the file holds, with a run's record of seen images from beside it if it is not inside."""
    if not path.is_file():
        raise UserError(f"{path} does not exist. A run writes model.pt when its training with labels ends.")
    saved = load_file(path)
    if not all(
        {"weights", "settings", "classes", "preprocessing"} <= fold.keys() for fold in saved.get("folds", [saved])
    ):
        raise UserError(f"{path} is not the model.pt of a CleanEndo run. Give that, or its folder.")
    if "seen" not in saved and path.with_name("seen.npy").exists():
        saved["seen"] = torch.from_numpy(np.load(path.with_name("seen.npy")))
    if "seen_groups" not in saved and datasets.config_beside(path.with_name("split.csv")) and path.name == "model.pt":
        groups = {r.group for r in datasets.read_own_split(path.with_name("split.csv")) if r.split != "test"} - {""}
        saved["seen_groups"] = torch.from_numpy(datasets.group_digests(groups))
    return saved
