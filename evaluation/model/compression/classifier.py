"""The model that `compress` writes."""

from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor, nn

from ...console import note
from .. import contract
from ..classifier import Classifier
from ..contract import logits_and_features
from ..saved import LowResolutionStage, SavedModel
from .cascade import correct_head, escalates, resized
from .precision import converted, supported


class Compressed(Classifier):
    """One network and, if it pays, a low-resolution stage before it; or all folds, if none can stand for them.

    Heat maps and embeddings use the full size.
    """

    def __init__(self, path: Path, script: Path | None = None, saved: SavedModel | None = None) -> None:
        super().__init__(path, script, saved)
        assert self.saved.compression
        self.compression = self.saved.compression
        self.tie_weights(self.networks[0])
        self.small: nn.Module | None = None  # the network of the low-resolution stage
        if self.compression.stage:
            self.set_stage(self.compression.stage)
        self.fast: dict[tuple[nn.Module, str], nn.Module] = {}  # each network in a precision, once that is needed
        self.frames = 0
        self.escalated = 0

    def set_stage(self, stage: LowResolutionStage) -> None:
        self.compression.stage = stage
        smaller = contract.resized(self.networks[0], stage.size)
        assert smaller
        self.small = smaller[0]
        correct_head(self.small, self.head, stage.weight, stage.bias)
        self.tie_weights(self.small)

    def tie_weights(self, network: nn.Module) -> None:
        """Use the stored tensors in place of copies, to save memory. The head stays its own, as `adapt` changes it."""
        stored = self.folds[0].weights
        for name, weight in network.named_parameters():
            if name.startswith(f"{self.head}.") or name not in stored:
                continue
            if weight.device == stored[name].device and torch.equal(weight, stored[name]):
                weight.data = stored[name]

    def own_precision(self) -> str:
        """It follows from the processor's instructions and the model alone, so that scores repeat."""
        return next((kind for kind in supported(self.device) if kind in self.compression.precisions), "fp32")

    @cached_property
    def precision(self) -> str:
        return self.own_precision()

    def keep_precision(self, earlier: str) -> str:
        own = self.own_precision()
        self.precision = earlier if earlier in ("fp32", *supported(self.device)) else own
        if earlier and earlier != own:
            note(f"The screen began in {earlier}, and goes on in {self.precision}.")
        return self.precision

    def quickly(self, network: nn.Module, x: Tensor) -> tuple[Tensor, Tensor]:
        if self.precision == "fp32":
            return logits_and_features(network, self.head, x)
        if (key := (network, self.precision)) not in self.fast:
            self.fast[key] = converted(network, self.head, self.precision)
        return logits_and_features(self.fast[key], self.head, x)

    def traceable(self, images: Tensor) -> Tensor:
        if not (self.small and (stage := self.compression.stage)):
            return self(images)
        logits = self.small(resized(self.prepare(images), stage.size))
        is_escalated = escalates(logits, stage, self.classes, self.calibration)
        return torch.where(is_escalated[:, None], self(images), self.calibrated(logits))

    def run(self, images: Tensor) -> tuple[Tensor, list[Tensor]]:
        """With AMX, decoding costs nearly as much as the network, and runs best on a core of its own."""
        threads = torch.get_num_threads()
        uses_amx = self.precision == "bf16" and torch.cpu._is_amx_tile_supported()
        torch.set_num_threads(max(1, threads - 1) if uses_amx else threads)
        try:
            return self.run_cascade(images)
        finally:
            torch.set_num_threads(threads)

    @torch.no_grad()
    def run_cascade(self, images: Tensor) -> tuple[Tensor, list[Tensor]]:
        x = self.prepare(images)
        if not (self.small and (stage := self.compression.stage)):
            outputs, each = zip(*(self.quickly(network, x) for network in self.networks), strict=True)
            return self.join(list(outputs)), list(each)
        logits, features = self.quickly(self.small, resized(x, stage.size))
        escalated = escalates(logits, stage, self.classes, self.calibration).nonzero()[:, 0]
        if len(escalated):
            logits[escalated] = self.quickly(self.networks[0], x[escalated])[0]
        self.frames += len(x)
        self.escalated += len(escalated)
        return logits, [features]
