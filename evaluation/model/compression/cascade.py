"""A cascade: a low-resolution stage settles clearly normal frames for a quarter of the work, and escalates the rest."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..calibration import Calibration
from ..saved import LowResolutionStage

PENALTY = 1.0  # on a head's change, for each frame and in units of the features' mean variance


def resized(x: Tensor, size: int) -> Tensor:
    return F.interpolate(x, size, mode="bilinear", antialias=True)


def fit_correction(features: Tensor, errors: Tensor) -> tuple[Tensor, Tensor]:
    """The weight and bias to add to a head, so that it makes up its logits' errors [N, classes]: a ridge regression."""
    mean = features.double().mean(0)
    offset = errors.double().mean(0)
    x = features - mean
    ridge = (PENALTY * len(x) * x.square().mean()).clamp(min=1e-12) * torch.eye(x.shape[1])
    weight = torch.linalg.solve(x.T @ x + ridge, x.T @ (errors - offset)).T
    return weight.float(), (offset - weight @ mean).float()


def correct_head(network: nn.Module, name: str, weight: Tensor, bias: Tensor) -> None:
    head: Any = network.get_submodule(name)
    head.weight += weight.to(head.weight.device)
    head.bias += bias.to(head.bias.device)


def above_threshold(logits: Tensor, classes: list[str], calibration: Calibration) -> Tensor:
    """[N]: how far the log-odds of a finding lie above the threshold's, in units of the uncalibrated logits."""
    logits = calibration.apply(logits)
    normal = [place for place, name in enumerate(classes) if name in calibration.normal]
    lesions = [place for place in range(len(classes)) if place not in normal]
    odds = logits[:, lesions].logsumexp(1) - logits[:, normal].logsumexp(1)
    threshold = min(max(calibration.threshold, 1e-300), 1 - 1e-15)
    return (odds - math.log(threshold / (1 - threshold))) * calibration.temperature


def escalates(logits: Tensor, stage: LowResolutionStage, classes: list[str], calibration: Calibration | None) -> Tensor:
    """[N]: whether a frame is close to another class, or may be flagged.

    A clearly flagged frame is escalated too: its score places a finding's peak, and ranks the finding.
    """
    scaled = calibration.apply(logits) * calibration.temperature if calibration else logits
    first, second = scaled.topk(2).values.unbind(1)
    is_close = first - second <= stage.margin
    if not calibration:
        return is_close
    height = above_threshold(logits, classes, calibration)
    if stage.unflagged_margin is None:
        return is_close | (height.abs() <= stage.margin)
    return is_close | (height >= -stage.unflagged_margin)
