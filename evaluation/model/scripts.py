"""Building a saved network, with the script that trained it. Nothing else in evaluation/ imports a script."""

import importlib
import importlib.util
import sys
from pathlib import Path
from types import ModuleType

import torch
from torch import Tensor, nn

from .. import UserError

SCRIPTS = ("cmixup_simsiam", "vit_pool_capsule", "baselines")


class ChangedNetwork(UserError):
    """The weights are for another network than the script builds."""


def stock_script(name: str) -> ModuleType:
    """One of SCRIPTS, in a clone and once installed alike."""
    return importlib.import_module(__name__.removesuffix("evaluation.model.scripts") + name)


def import_script(path: Path) -> ModuleType:
    """The user's own copy. Only a flag can name it: a model file never has code of its choice run."""
    spec = importlib.util.spec_from_file_location("cleanendo_own_copy", path)
    if not (path.is_file() and spec and spec.loader):
        raise UserError(f"--script {path} is not a Python file.")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    sys.path.insert(0, str(path.resolve().parent))  # for the datasets.py beside it
    try:
        spec.loader.exec_module(module)
    finally:
        del sys.path[0]
    return module


def set_weights(model: nn.Module, weights: dict[str, Tensor]) -> None:
    """A strict load, through the model's own state dict: MNASNet needs the version numbers that only that carries."""
    carrier = model.state_dict()
    carrier.clear()
    carrier.update(weights)
    model.load_state_dict(carrier)


def reference_image(size: int) -> Tensor:
    """A fixed image [1, 3, size, size]. Its logits in model.pt show later whether the network is still the same."""
    place = torch.arange(3 * size * size).view(1, 3, size, size)
    return (place * 160 // place.numel() + place * place % 89).to(torch.uint8)
