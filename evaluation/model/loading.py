"""Opening any MODEL on a device."""

from collections.abc import Callable
from functools import cache
from pathlib import Path

import torch

from .. import UserError, datasets
from ..console import note
from .classifier import Classifier
from .compression.classifier import Compressed
from .saved import read_model


def choose_device(wanted: str, say: Callable[[str], None]) -> torch.device:
    """`wanted` is `auto`, or a name such as `cpu` or `cuda:1`."""
    is_present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    name = next(filter(is_present.get, is_present)) if wanted == "auto" else wanted
    if not is_present.get(name.partition(":")[0]):
        raise UserError(f"The device {name} is not available here. Give auto, or cpu.")
    device = torch.device(name)
    if device.type != "cuda":
        return device
    works = datasets.gpu_works(lambda: torch.ones(1, device=device).add(1).item(), wanted != "auto", say)
    return device if works else torch.device("cpu")


def open_model(path: Path, script: Path | None, device: torch.device) -> Classifier:
    saved = read_model(path)
    return (Compressed if saved.compression else Classifier)(path, script, saved).to(device)


@cache
def command_device(wanted: str) -> torch.device:
    """Chosen and named once, however many models a command loads."""
    device = choose_device(wanted, note)
    torch.backends.cudnn.allow_tf32 = False  # so that a GPU's scores are those of a CPU
    note(f"Device: {device}" + (f" ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else ""))
    return device


def load_model(path: Path, script: Path | None = None, device: str = "cpu") -> Classifier:
    """For a command."""
    model = open_model(path, script, command_device(device))
    if isinstance(model, Compressed):
        note(f"Precision: {model.precision}")
    return model
