"""Opening any MODEL on a device."""

from functools import cache
from pathlib import Path
from typing import Any

import torch

from .. import UserError
from ..console import note
from .classifier import Classifier
from .compression.classifier import Compressed
from .saved import read_model


def choose_device(wanted: str) -> torch.device:
    """`wanted` is `auto`, or a name such as `cpu` or `cuda:1`."""
    is_present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    name = next(filter(is_present.get, is_present)) if wanted == "auto" else wanted
    if not is_present.get(name.partition(":")[0]):
        raise UserError(f"The device {name} is not available here. Give auto, or cpu.")
    return torch.device(name)


def forbid_reduced_fp32() -> list[tuple[Any, str]]:
    """No TF32 or bf16 in place of fp32, so that scores are alike everywhere. Returns each changed setting's old value.

    A setting follows the wider ones unless it was set itself. The widest comes first, so that one which only follows
    is left alone. torch's older settings, such as `allow_tf32`, write to these, and may raise an error when read.
    """
    backends: Any = torch.backends
    on_gpu = (backends.cudnn, backends.cudnn.conv, backends.cudnn.rnn, backends.cuda.matmul)
    on_cpu = (backends.mkldnn.conv, backends.mkldnn.rnn, backends.mkldnn.matmul)
    replaced = []
    for settings in (backends, *on_gpu, *on_cpu):
        if settings.fp32_precision != "ieee":
            replaced.append((settings, settings.fp32_precision))
            settings.fp32_precision = "ieee"
    return replaced


def open_model(path: Path, script: Path | None, device: torch.device) -> Classifier:
    saved = read_model(path)
    return (Compressed if saved.compression else Classifier)(path, script, saved).to(device)


@cache
def command_device(wanted: str) -> torch.device:
    """Chosen and named once, however many models a command loads."""
    device = choose_device(wanted)
    note(f"Device: {device}" + (f" ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else ""))
    return device


def load_model(path: Path, script: Path | None = None, device: str = "cpu") -> Classifier:
    """For a command."""
    torch.backends.cudnn.allow_tf32 = False  # torch.export refuses to run unless these older settings agree
    torch.set_float32_matmul_precision("highest")
    forbid_reduced_fp32()
    model = open_model(path, script, command_device(device))
    if isinstance(model, Compressed):
        note(f"Precision: {model.precision}")
    return model
