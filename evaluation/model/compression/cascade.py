"""A first look at each frame at half its size, which settles the clear ones for a quarter of the work."""

import copy
import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..networks import head_name, is_dino

PENALTY = 0.1  # on a head's change, for each frame and in units of the features' mean variance


def resized(x: Tensor, size: int) -> Tensor:
    return F.interpolate(x, size, mode="bilinear", antialias=True)


def half_size(network: Any, size: int) -> int | None:
    """None if the network takes no other size than its own, or has no linear head to refit."""
    if is_dino(network):
        return (network.side + 1) // 2 * network.embed.stride[0]
    try:
        network(torch.zeros(1, 3, size // 2, size // 2, device=next(network.parameters()).device))
    except (RuntimeError, AssertionError, ValueError):
        return None
    return size // 2 if isinstance(network.get_submodule(head_name(network)), nn.Linear) else None


def copy_for_size(network: Any, size: int) -> nn.Module:
    small = copy.deepcopy(network)
    if is_dino(network):
        small.side = size // network.embed.stride[0]
        grid = network.position[:, 1:].unflatten(1, (network.side, network.side)).permute(0, 3, 1, 2)
        grid = F.interpolate(grid, small.side, mode="bicubic").flatten(2).transpose(1, 2)
        small.position = nn.Parameter(torch.cat([network.position[:, :1], grid], dim=1), requires_grad=False)
    return small


def fit_correction(features: Tensor, errors: Tensor) -> tuple[Tensor, Tensor]:
    """The weight and bias to add to a head, so that it makes up its logits' errors [N, classes]: a ridge regression."""
    mean, offset = features.double().mean(0), errors.double().mean(0)
    x = features - mean
    ridge = (PENALTY * len(x) * x.square().mean()).clamp(min=1e-12) * torch.eye(x.shape[1])
    weight = torch.linalg.solve(x.T @ x + ridge, x.T @ (errors - offset)).T
    return weight.float(), (offset - weight @ mean).float()


def correct_head(network: nn.Module, weight: Tensor, bias: Tensor) -> None:
    head: Any = network.get_submodule(head_name(network))
    head.weight += weight.to(head.weight.device)
    head.bias += bias.to(head.bias.device)


def certainty(logits: Tensor, classes: list[str], calibration: dict[str, Any]) -> Tensor:
    """[N]: how far each frame's logits are from another decision, be it another class or the threshold's other side."""
    first, second = logits.topk(2).values.unbind(1)
    if not calibration:
        return first - second
    normal = [place for place, name in enumerate(classes) if name in calibration["normal"]]
    lesions = [place for place in range(len(classes)) if place not in normal]
    tempered = logits / calibration["temperature"]
    odds = tempered[:, lesions].logsumexp(1) - tempered[:, normal].logsumexp(1)
    threshold = min(max(calibration["threshold"], 1e-300), 1 - 1e-15)
    return torch.minimum(
        first - second, (odds - math.log(threshold / (1 - threshold))).abs() * calibration["temperature"]
    )
