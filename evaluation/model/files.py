"""Reading and writing the .pt files of models."""

import argparse
import io
import re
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
