"""The model that `compress` writes."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from .arithmetic import converted, fastest
from .cascade import certainty, resized, small_network
from .classifier import Classifier
from .networks import is_dino, set_weights, with_features


class Compressed(Classifier):
    """One large network, which alone gives heat maps and embeddings, and mostly a small one in front of it."""

    def __init__(self, path: Path, script: Path | None = None, saved: dict[str, Any] | None = None) -> None:
        super().__init__(path, script, saved)
        self.small, self.small_size = None, 0
        if self.compression["small"]:
            self.small, self.small_size = small_network(self.networks[0], len(self.classes))
            set_weights(self.small.eval().requires_grad_(False), self.compression["small"])
        self.fast: dict[nn.Module, nn.Module] = {}  # each network in the device's arithmetic, once it is needed
        self.frames = self.passed_on = 0

    def arithmetic(self) -> str:
        return fastest(self.mean.device) if is_dino(self.networks[0]) else "fp32"

    def quickly(self, network: nn.Module, x: Tensor) -> tuple[Tensor, Tensor]:
        if self.arithmetic() == "fp32":
            return with_features(network, x)
        if network not in self.fast:
            self.fast[network] = converted(network, self.arithmetic())
        return with_features(self.fast[network], x)

    def is_doubtful(self, logits: Tensor) -> Tensor:
        return certainty(logits, self.classes, self.calibration) <= self.compression["margin"]

    def traceable(self, images: Tensor) -> Tensor:
        if self.small is None:
            return self(images)
        logits = self.small(resized(self.prepare(images), self.small_size))
        return torch.where(self.is_doubtful(logits)[:, None], self(images), self.tempered(logits))

    @torch.no_grad()
    def run(self, images: Tensor) -> tuple[Tensor, list[Tensor]]:
        x = self.prepare(images)
        if self.small is None:
            logits, features = self.quickly(self.networks[0], x)
            return logits, [features]
        logits, features = self.quickly(self.small, resized(x, self.small_size))
        doubtful = self.is_doubtful(logits).nonzero()[:, 0]
        if len(doubtful):
            logits[doubtful] = self.quickly(self.networks[0], x[doubtful])[0]
        self.frames, self.passed_on = self.frames + len(x), self.passed_on + len(doubtful)
        return logits, [features]
