"""Reading and writing the .pt files of models."""

import io
from pathlib import Path
from typing import Any

import torch

from .. import datasets
from ..results.runs import FORMAT_VERSION


def save_file(path: Path, content: dict[str, Any]) -> None:
    buffer = io.BytesIO()  # torch's own writer turns a full disk into an error that does not say so
    torch.save(content, buffer)
    with datasets.replacing(path) as file:
        file.write(buffer.getbuffer())


def load_file(path: Path) -> dict[str, Any]:
    """Read a .pt file without running anything in it."""
    with path.open("rb") as file:
        try:
            content = {**torch.load(file, map_location="cpu", weights_only=True)}
        except Exception:  # the unpickler and the zip reader raise many types
            raise datasets.UserError(f"{path} is damaged, or holds Python objects that could run code.") from None
    if content.get("format_version", FORMAT_VERSION) != FORMAT_VERSION:
        raise datasets.UserError(f"{path} was written by a newer CleanEndo. Upgrade to read it.")
    return content
