"""The model that `compress` writes."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from .. import contract
from ..classifier import Classifier
from ..contract import logits_and_features
from .cascade import certainty, correct_head, resized
from .precision import converted, fastest


class Compressed(Classifier):
    """One network and, if it pays, its `first_look` at half size. Heat maps and embeddings use the full size."""

    def __init__(self, path: Path, script: Path | None = None, saved: dict[str, Any] | None = None) -> None:
        super().__init__(path, script, saved)
        self.first_look: nn.Module | None = None
        if look := self.compression["first_look"]:
            self.take_first_look(look)
        self.fast: dict[nn.Module, nn.Module] = {}  # each network in the device's arithmetic, once it is needed
        self.frames = self.passed_on = 0

    def take_first_look(self, look: dict[str, Any]) -> None:
        """`look` has its image size, the weight and bias that correct its head, and the margin that it must reach."""
        self.compression["first_look"] = look
        smaller = contract.resized(self.networks[0], look["size"])
        assert smaller
        self.first_look = smaller[0]
        correct_head(self.first_look, self.head, look["weight"], look["bias"])

    def shrunk(self, x: Tensor) -> Tensor:
        return resized(x, self.compression["first_look"]["size"])

    def arithmetic(self) -> str:
        return fastest(self.mean.device) if contract.allows_low_precision(self.networks[0]) else "fp32"

    def quickly(self, network: nn.Module, x: Tensor) -> tuple[Tensor, Tensor]:
        if self.arithmetic() == "fp32":
            return logits_and_features(network, self.head, x)
        if network not in self.fast:
            self.fast[network] = converted(network, self.head, self.arithmetic())
        return logits_and_features(self.fast[network], self.head, x)

    def is_doubtful(self, logits: Tensor) -> Tensor:
        return certainty(logits, self.classes, self.calibration) <= self.compression["first_look"]["margin"]

    def traceable(self, images: Tensor) -> Tensor:
        if self.first_look is None:
            return self(images)
        logits = self.first_look(self.shrunk(self.prepare(images)))
        return torch.where(self.is_doubtful(logits)[:, None], self(images), self.tempered(logits))

    def run(self, images: Tensor) -> tuple[Tensor, list[Tensor]]:
        """In bf16, decoding costs nearly as much as the network, and runs best on a core of its own."""
        threads = torch.get_num_threads()
        torch.set_num_threads(max(1, threads - 1) if self.arithmetic() == "bf16" else threads)
        try:
            return self.look_twice(images)
        finally:
            torch.set_num_threads(threads)

    @torch.no_grad()
    def look_twice(self, images: Tensor) -> tuple[Tensor, list[Tensor]]:
        x = self.prepare(images)
        if self.first_look is None:
            logits, features = self.quickly(self.networks[0], x)
            return logits, [features]
        logits, features = self.quickly(self.first_look, self.shrunk(x))
        doubtful = self.is_doubtful(logits).nonzero()[:, 0]
        if len(doubtful):
            logits[doubtful] = self.quickly(self.networks[0], x[doubtful])[0]
        self.frames, self.passed_on = self.frames + len(x), self.passed_on + len(doubtful)
        return logits, [features]
