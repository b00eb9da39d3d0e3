"""Opening any MODEL on a device."""

from pathlib import Path

import torch

from .. import UserError
from .classifier import Classifier
from .compression.classifier import Compressed
from .files import read_model_file


def choose_device(wanted: str) -> torch.device:
    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    kind = next(filter(present.get, present)) if wanted == "auto" else wanted
    if not present[kind]:
        raise UserError(f"--device {kind} is not available here. Use --device auto.")
    torch.backends.cudnn.allow_tf32 = False  # so that a GPU's scores are those of a CPU
    return torch.device(kind)


def load_model(path: Path, script: Path | None = None, device: str = "cpu") -> Classifier:
    chosen = choose_device(device)
    saved = read_model_file(path) if path.is_file() else None
    return (Compressed if saved and "compression" in saved else Classifier)(path, script, saved).to(chosen)
