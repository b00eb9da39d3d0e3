"""A small network that decides the clear frames, and passes the doubtful ones on to the large one."""

import copy
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .networks import is_dino, stock_script

# Stored models are rebuilt from these, so a change needs a new key in `compression`.
FIRST_BLOCKS = 3  # of DINOv2's twelve
SHARE_OF_SIDE = 0.75  # of its patches. A smaller picture loses more than a block less does
VIT = {"depths": [1, 2, 2, 1], "heads": [2, 4, 8, 16], "head_dim": 16, "patch_size": 8, "patch_stride": 8}
VIT_SIZE = 64


def small_network(large: Any, classes: int) -> tuple[nn.Module, int]:
    """Untrained, with its image size. DINOv2 lends its first blocks; any other network gets the pooling ViT."""
    if not is_dino(large):
        return stock_script("vit_pool_capsule").PoolingViT(classes, VIT_SIZE, **VIT), VIT_SIZE
    small = copy.deepcopy(large)
    small.side = max(1, round(SHARE_OF_SIDE * large.side))
    grid = large.position[:, 1:].unflatten(1, (large.side, large.side)).permute(0, 3, 1, 2)
    grid = F.interpolate(grid, small.side, mode="bicubic").flatten(2).transpose(1, 2)
    small.position = nn.Parameter(torch.cat([large.position[:, :1], grid], dim=1))
    small.blocks = small.blocks[:FIRST_BLOCKS]
    nn.init.zeros_(small.head.weight)
    nn.init.zeros_(small.head.bias)
    return small, small.side * large.embed.stride[0]


def resized(x: Tensor, size: int) -> Tensor:
    return x if x.shape[-1] == size else F.interpolate(x, size, mode="bilinear", antialias=True)


def certainty(logits: Tensor, classes: list[str], calibration: dict[str, Any]) -> Tensor:
    """[N]: the log-odds between each frame and another decision, be it another class or the threshold's other side."""
    logits = logits / calibration.get("temperature", 1.0)
    first, second = logits.topk(2).values.unbind(1)
    if not calibration:
        return first - second
    normal = [place for place, name in enumerate(classes) if name in calibration["normal"]]
    lesions = [place for place in range(len(classes)) if place not in normal]
    odds = logits[:, lesions].logsumexp(1) - logits[:, normal].logsumexp(1)
    threshold = torch.tensor(calibration["threshold"], dtype=torch.float64).logit(1e-300).item()
    return torch.minimum(first - second, (odds - threshold).abs())
