"""Saved models: a model.pt, a folder of folds, or a file that `calibrate` or `compress` writes."""

import itertools
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from .. import Notice, UserError, datasets
from ..console import import_extra
from ..results.runs import fold_folders
from .calibration import threshold_notice
from .contract import head_name, logits_and_features
from .files import read_model_file
from .ood import ood_scores
from .scripts import SCRIPTS, ChangedNetwork, import_script, reference_image, set_weights, stock_script


def is_same(a: Any, b: Any) -> bool:
    return torch.equal(a, b) if isinstance(a, Tensor) and isinstance(b, Tensor) else type(a) is type(b) and a == b


@dataclass
class Assessed:
    probabilities: np.ndarray  # [N, classes]
    is_ood: np.ndarray | None  # [N]: whether the frame is out of distribution. None if the model cannot tell


class Classifier(nn.Module):
    """From framed images [N, 3, size, size], on a scale of 0 to 255, to logits of the folds' mean probabilities."""

    mean: Tensor
    gain: Tensor
    keep: Tensor | None

    def __init__(self, path: Path, script: Path | None = None, saved: dict[str, Any] | None = None) -> None:
        """`saved` is what the file holds, if that is at hand."""
        super().__init__()
        self.path = path
        runs = [path] if saved else fold_folders(path) or [path]
        files = [run / "model.pt" if run.is_dir() else run for run in runs]
        finished = [file for file in files if file.exists()] or files
        contents = [saved] if saved else [read_model_file(file) for file in finished]
        self.folds: list[dict[str, Any]] = [fold for content in contents for fold in content.get("folds", [content])]
        self.calibration: dict[str, Any] = contents[0].get("calibration", {})
        self.settings, self.classes = self.folds[0]["settings"], list(self.folds[0]["classes"])
        self.preprocessing = given = self.folds[0]["preprocessing"]
        for fold in self.folds:
            if fold["classes"] != self.classes or not all(
                is_same(v, fold["preprocessing"].get(k)) for k, v in given.items()
            ):
                raise UserError(f"The folds in {path} differ in their classes or in how they prepare images.")
        self.notices: list[Notice] = []
        if self.settings.get("data_kind") == "demo":
            self.notices.append(Notice("generated", "The model has learned from GENERATED images"))
        if runs != [path] and len(finished) < (self.settings["folds"] or 0):
            text = f"Only {len(finished)} of the {self.settings['folds']} folds have finished"
            self.notices.append(Notice("unfinished_folds", text))
        self.compression: dict[str, Any] = contents[0].get("compression", {})
        self.runs = [Path(run) for run in contents[0].get("runs", [file.parent for file in finished])]
        self.is_from_folds = self.compression.get("folds", len(self.folds)) > 1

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
        self.head = head_name(network, self.size)
        name, weights = self.head, [fold["weights"] for fold in self.folds]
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
        script = own_copy or (stock_script(name) if name in SCRIPTS else None)
        if script is None:
            raise ChangedNetwork(f"{self.path} is not the model.pt of a CleanEndo run. {way_out}")
        if str(saved["settings"].get("arch")).startswith("timm:"):
            import_extra("timm", "timm", str(self.path))
        changed = f"{self.path} holds another network than {Path(str(script.__file__)).name} builds"
        try:
            network = script.build_classifier(saved["settings"], len(self.classes)).eval()
            set_weights(network, saved["weights"])
        except (KeyError, TypeError, ValueError, RuntimeError, UserError):
            raise ChangedNetwork(f"{changed}: its weights do not fit. {way_out}") from None
        if "probe" in saved:
            with torch.no_grad():
                now = network((reference_image(self.size) - self.mean) * self.gain)
            if not torch.allclose(now, saved["probe"], rtol=0, atol=2e-4 * max(1, saved["probe"].abs().max().item())):
                raise ChangedNetwork(f"{changed}: a fixed image gets other outputs than in training. {way_out}")
        return network

    @property
    def about(self) -> str:
        words = [str(self.settings["name"]), f"from {self.path.resolve().name}"]
        words += [f"the mean of {len(self.folds)} folds"] * (len(self.folds) > 1)
        return ", ".join(words + ["calibrated"] * bool(self.calibration) + ["compressed"] * bool(self.compression))

    def seen(self, key: str = "seen") -> np.ndarray:
        """Digests of the files, or with `seen_groups` of the groups, that any fold has learned from."""
        return np.unique(
            np.concatenate([np.zeros(0, np.int64), *(fold[key].numpy() for fold in self.folds if key in fold)])
        )

    def threshold_notices(self) -> list[Notice]:
        """The one line that is worth repeating whenever the threshold is used."""
        return [threshold_notice(self.calibration)] if self.calibration else []

    def normalize(self, images: Tensor) -> Tensor:
        return (images.float() - self.mean) * self.gain

    def prepare(self, images: Tensor) -> Tensor:
        """Framed images as the networks take them."""
        return self.normalize(images if self.keep is None else images * self.keep)

    def join(self, outputs: list[Tensor]) -> Tensor:
        """The networks' logits as one, before the temperature."""
        logits = torch.cat(outputs, dim=1)
        if len(self.folds) == 1:
            return logits
        return logits.unflatten(1, (len(self.folds), -1)).log_softmax(2).logsumexp(1)

    def tempered(self, logits: Tensor) -> Tensor:
        return logits / self.calibration.get("temperature", 1.0)

    def as_probabilities(self, logits: Tensor) -> np.ndarray:
        return self.tempered(logits).cpu().double().softmax(1).numpy().copy()

    def forward(self, images: Tensor) -> Tensor:
        x = self.prepare(images)
        return self.tempered(self.join([network(x) for network in self.networks]))

    def traceable(self, images: Tensor) -> Tensor:
        """The logits of `assess`, by steps that do not depend on the images."""
        return self(images)

    @torch.no_grad()
    def run(self, images: Tensor) -> tuple[Tensor, list[Tensor]]:
        """The logits before the temperature, and the features of each network that saw all the images."""
        x = self.prepare(images)
        outputs, features = zip(*(logits_and_features(network, self.head, x) for network in self.networks), strict=True)
        return self.join(list(outputs)), list(features)

    def summaries(self) -> list[dict[str, Tensor] | None]:
        return [fold.get("feature_summary") for fold in self.folds]

    def assess(self, pixels: np.ndarray) -> Assessed:
        """Each fold judges by its own summary whether a frame is familiar, and their mean decides."""
        logits, features = self.run(torch.from_numpy(pixels).to(self.mean.device))
        distances = [
            ood_scores(x.cpu().numpy(), {key: value.numpy() for key, value in summary.items()})
            for x, summary in zip(itertools.cycle(features), self.summaries())
            if summary
        ]
        is_ood = np.mean(distances, axis=0) > 1 if distances else None
        return Assessed(self.as_probabilities(logits), is_ood)

    def probabilities(self, pixels: np.ndarray) -> np.ndarray:
        return self.as_probabilities(self.run(torch.from_numpy(pixels).to(self.mean.device))[0])

    def embeddings(self, pixels: np.ndarray) -> np.ndarray:
        """What the head reads. Those of folds with their own encoders stand side by side."""
        x = self.prepare(torch.from_numpy(pixels).to(self.mean.device))
        features = [logits_and_features(network, self.head, x)[1] for network in self.networks]
        return torch.cat(features, dim=1).cpu().numpy()
