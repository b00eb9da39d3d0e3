"""Saved models: a model.pt, a folder of folds, or the file that `calibrate` writes."""

import importlib.util
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from . import SCRIPTS, UserError, datasets, housekeeping
from .results import fold_folders


class ChangedNetwork(UserError):
    """The weights are for another network than the script builds."""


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


def read_model_file(path: Path) -> dict[str, Any]:
    """What the file holds, with a run's record of seen images from beside it if it is not inside."""
    if not path.is_file():
        raise UserError(f"{path} does not exist. A run writes model.pt when its training with labels ends.")
    saved = housekeeping.load_file(path)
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


def is_same(a: Any, b: Any) -> bool:
    return torch.equal(a, b) if isinstance(a, Tensor) and isinstance(b, Tensor) else type(a) is type(b) and a == b


class Classifier(nn.Module):
    """From framed images [N, 3, size, size], on a scale of 0 to 255, to logits of the folds' mean probabilities."""

    mean: Tensor
    gain: Tensor
    keep: Tensor | None

    def __init__(self, path: Path, script: Path | None = None) -> None:
        super().__init__()
        self.path = path
        runs = fold_folders(path) or [path]
        self.files = [run / "model.pt" if run.is_dir() else run for run in runs]
        finished = [file for file in self.files if file.exists()] or self.files
        saved = [read_model_file(file) for file in finished]
        self.folds: list[dict[str, Any]] = [fold for content in saved for fold in content.get("folds", [content])]
        self.calibration: dict[str, Any] = saved[0].get("calibration", {})
        self.settings, self.classes = self.folds[0]["settings"], list(self.folds[0]["classes"])
        self.preprocessing = given = self.folds[0]["preprocessing"]
        for fold in self.folds:
            if fold["classes"] != self.classes or not all(
                is_same(v, fold["preprocessing"].get(k)) for k, v in given.items()
            ):
                raise UserError(f"The folds in {path} differ in their classes or in how they prepare images.")
        self.warnings = ["The model has learned from GENERATED images."] * (self.settings.get("data_kind") == "demo")
        if runs != [path] and len(finished) < (self.settings["folds"] or 0):
            self.warnings.append(f"Only {len(finished)} of the {self.settings['folds']} folds have finished.")

        self.size, keep = int(given["image_size"]), given.get("mask")
        self.framing = datasets.Framing(self.size, given.get("crop"), None if keep is None else keep.numpy())
        self.register_buffer("keep", keep)
        self.register_buffer("mean", 255 * torch.tensor(given["mean"]).view(3, 1, 1))
        self.register_buffer("gain", 1 / (255 * torch.tensor(given["std"]).view(3, 1, 1)))
        self.networks = nn.ModuleList()
        self._build_networks(import_script(script) if script else None)
        self.eval().requires_grad_(False)

    def _build_networks(self, own_copy: ModuleType | None) -> None:
        """Folds with one frozen encoder become one network, whose head has the rows of all their heads."""
        network = self._build(self.folds[0], own_copy)
        name, weights = housekeeping.head_name(network), [fold["weights"] for fold in self.folds]
        encoder = [key for key in weights[0] if not key.startswith(f"{name}.")]
        self.networks.append(network)
        if not all(is_same(weights[0][key], other.get(key)) for other in weights[1:] for key in encoder):
            self.networks.extend(self._build(fold, own_copy) for fold in self.folds[1:])
            return
        head = network.get_submodule(name)
        for part, _ in list(head.named_parameters()):
            setattr(head, part, nn.Parameter(torch.cat([fold[f"{name}.{part}"] for fold in weights])))
        for other in weights[1:]:
            other |= {key: weights[0][key] for key in encoder}  # so that it is held, and saved, once

    def _build(self, saved: dict[str, Any], own_copy: ModuleType | None) -> nn.Module:
        name = saved["settings"].get("script")
        way_out = "If you have trained it with your own copy of a script, give that copy with --script PATH."
        script = own_copy or SCRIPTS.get(name)
        if script is None:
            raise ChangedNetwork(f"{self.path} is not the model.pt of a CleanEndo run. {way_out}")
        changed = f"{self.path} holds another network than {Path(str(script.__file__)).name} builds"
        try:
            network = script.build_classifier(saved["settings"], len(self.classes)).eval()
            housekeeping.set_weights(network, saved["weights"])
        except (KeyError, TypeError, ValueError, RuntimeError, UserError):
            raise ChangedNetwork(f"{changed}: its weights do not fit. {way_out}") from None
        if "probe" in saved:
            with torch.no_grad():
                now = network((housekeeping.probe_image(self.size) - self.mean) * self.gain)
            if not torch.allclose(now, saved["probe"], rtol=0, atol=2e-4 * max(1, saved["probe"].abs().max().item())):
                raise ChangedNetwork(f"{changed}: a fixed image gets other outputs than in training. {way_out}")
        return network

    def seen(self, key: str = "seen") -> np.ndarray:
        """Digests of the files, or with `seen_groups` of the groups, that any fold has learned from."""
        return np.unique(
            np.concatenate([np.zeros(0, np.int64), *(fold[key].numpy() for fold in self.folds if key in fold)])
        )

    def forward(self, images: Tensor) -> Tensor:
        x = images.float() if self.keep is None else images.float() * self.keep
        x = (x - self.mean) * self.gain
        logits = torch.cat([network(x) for network in self.networks], dim=1)
        if len(self.folds) > 1:
            logits = logits.unflatten(1, (len(self.folds), -1)).log_softmax(2).logsumexp(1)
        return logits / self.calibration.get("temperature", 1.0)

    def probabilities(self, pixels: np.ndarray) -> np.ndarray:
        return self(torch.from_numpy(pixels).to(self.mean.device)).cpu().double().softmax(1).numpy()

    def embeddings(self, pixels: np.ndarray) -> np.ndarray:
        """What the head reads. Those of folds with their own encoders stand side by side."""
        read: list[Tensor] = []
        heads = [network.get_submodule(housekeeping.head_name(network)) for network in self.networks]
        hooks = [head.register_forward_pre_hook(lambda _, given: read.append(given[0])) for head in heads]
        self.probabilities(pixels)
        for hook in hooks:
            hook.remove()
        return torch.cat([x.mean((2, 3)) if x.ndim == 4 else x for x in read], dim=1).cpu().numpy()


def choose_device(wanted: str) -> torch.device:
    torch.backends.cudnn.allow_tf32 = False
    return housekeeping.choose_device(wanted, housekeeping.count_gpus(), 0, 1)[0]


def saliency(model: Classifier, pixels: np.ndarray, target: int) -> np.ndarray:
    """[size, size] from 0 to 1: how strongly each place moves the target's log-odds (Simonyan et al., 2014).

    The input gradient needs nothing of a network's insides. Averaging over the flips and blurring take off its noise.
    """
    image = torch.from_numpy(pixels).to(model.mean.device).float().requires_grad_()
    energy = torch.zeros_like(image[0])
    for axes in ([], [1], [2], [1, 2]):
        logits = model(image.flip(axes)[None])[0]
        rest = torch.cat([logits[:target], logits[target + 1 :]])
        energy += torch.autograd.grad(logits[target] - rest.logsumexp(0), image)[0].square().sum(0)
    for _ in range(2):
        width = model.size // 16 | 1 if model.size >= 48 else 3
        energy = F.avg_pool2d(energy[None], width, 1, width // 2)[0]
    return (energy / energy.max().clamp(min=1e-30)).cpu().numpy()
