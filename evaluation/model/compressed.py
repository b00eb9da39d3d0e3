"""The two ways in which a compressed model saves work: a cascade, and lower precision.

In a cascade, a low-resolution stage settles clearly normal frames for a quarter of the work, and escalates the rest.
"""

import copy
import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.fx.experimental.optimization import fuse

from .calibration import Calibration
from .contract import locating_part, low_precision_part
from .saved import LowResolutionStage

ZERO_POINT = 128  # oneDNN takes its inputs as unsigned bytes


def shrunk(x: Tensor, size: int) -> Tensor:
    return F.interpolate(x, size, mode="bilinear", antialias=True)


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
    return is_close | ((height >= -stage.unflagged_margin) & (height <= stage.flagged_margin))


class Int8Linear(nn.Module):
    """A linear layer quantised to int8. Each token has its own scale, so no frame's score depends on its batch.

    Its weights keep to 7 bits, as a processor without VNNI adds two products in 16 bits, which would saturate.
    """

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        self.scales = layer.weight.abs().amax(1).clamp(min=1e-30) / 63
        self.zero_points = torch.zeros(len(self.scales), dtype=torch.long)
        integers = (layer.weight / self.scales[:, None]).round().to(torch.int8)
        self.packed = torch.ops.onednn.qlinear_prepack(integers, None)
        self.bias = layer.bias

    def forward(self, tokens: Tensor) -> Tensor:
        scales = tokens.abs().amax(-1, keepdim=True).clamp(min=1e-30) / 127
        integers = torch.addcdiv(torch.tensor(ZERO_POINT + 0.5), tokens, scales).to(torch.uint8)
        weights = (self.packed, self.scales, self.zero_points, None)
        in_fp32 = (1.0, 0, torch.float32)
        sums = torch.ops.onednn.qlinear_pointwise(integers, 1.0, ZERO_POINT, *weights, *in_fp32, "none", [], "")
        return torch.addcmul(self.bias, sums, scales, out=sums)


class Int8Conv(nn.Module):
    """A convolution quantised likewise, with a scale for each frame. Its input has passed a ReLU, so needs no sign."""

    def __init__(self, layer: nn.Conv2d) -> None:
        super().__init__()
        self.scales = layer.weight.abs().amax((1, 2, 3)).clamp(min=1e-30) / 63
        self.zero_points = torch.zeros(len(self.scales), dtype=torch.long)
        integers = (layer.weight / self.scales.view(-1, 1, 1, 1)).round().to(torch.int8).contiguous()
        self.geometry = (layer.stride, layer.padding, layer.dilation, layer.groups)
        self.packed = torch.ops.onednn.qconv_prepack(integers, self.scales, 1.0, 0, *self.geometry, None)
        self.bias = torch.zeros(len(self.scales)) if layer.bias is None else layer.bias

    def forward(self, x: Tensor) -> Tensor:
        scales = x.amax((1, 2, 3), keepdim=True).clamp(min=1e-30) / 255
        integers = (x / scales).round_().to(torch.uint8)
        weights = (self.packed, self.scales, self.zero_points, None, *self.geometry)
        in_fp32 = (1.0, 0, torch.float32)
        sums = torch.ops.onednn.qconv2d_pointwise(integers, 1.0, 0, *weights, *in_fp32, "none", [], "")
        return sums.mul_(scales).add_(self.bias[:, None, None])


def supported_precisions(device: torch.device) -> list[str]:
    """The device's precisions below fp32, the preferred one first. Without its instructions, each is far slower."""
    capability = torch.backends.cpu.get_cpu_capability()
    if device.type != "cpu" or capability not in ("AVX2", "AVX512"):
        return []  # a GPU waits for the decoder anyway
    has_bf16 = capability == "AVX512" and torch.cpu._is_avx512_bf16_supported()
    return ["bf16", "int8"] if has_bf16 else ["int8"]


def converted(network: nn.Module, head_name: str, precision: str) -> nn.Module:
    """A copy for inference. Its head stays in fp32, since coarse logits would tie in a ranking."""
    network = copy.deepcopy(network).requires_grad_(False)
    if locator := locating_part(network):  # with its BatchNorms in its convolutions, it is twice as fast
        locator.encoder = fuse(locator.encoder)
        locator.encoder.to(memory_format=torch.channels_last)
    if precision == "fp32":
        return network
    part = low_precision_part(network)
    assert part
    head = network.get_submodule(head_name)
    if precision == "bf16":
        exact = copy.deepcopy(head)
        part.bfloat16()
        network.set_submodule(head_name, exact)
        part.register_forward_pre_hook(lambda _, given: given[0].bfloat16())
        exact.register_forward_pre_hook(lambda _, given: given[0].float())
    elif precision == "int8":
        for name, layer in list(part.named_modules()):
            if isinstance(layer, nn.Linear) and layer is not head:
                part.set_submodule(name, Int8Linear(layer))
            elif locator and isinstance(layer, nn.Conv2d) and layer is not head and layer.in_channels > 3:
                part.set_submodule(name, Int8Conv(layer))
    return network
