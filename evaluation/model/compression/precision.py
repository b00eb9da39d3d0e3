"""Lower precision for a compressed model, where that is faster on the processor at hand."""

import copy
import timeit
from functools import cache

import torch
from torch import Tensor, nn

from ..contract import low_precision_part

WORTHWHILE = 0.8  # of the time, at most, for a coarser precision to be chosen. Chance must not tip the choice
ZERO_POINT = 128  # oneDNN takes its inputs as unsigned bytes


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


def supported(device: torch.device) -> list[str]:
    """From the finest to the coarsest. Without its instructions, bf16 or int8 is many times slower than fp32."""
    capability = torch.backends.cpu.get_cpu_capability()
    if device.type != "cpu" or capability not in ("AVX2", "AVX512"):
        return ["fp32"]  # a GPU waits for the decoder anyway
    has_bf16 = capability == "AVX512" and torch.cpu._is_avx512_bf16_supported()
    return ["fp32", "bf16", "int8"] if has_bf16 else ["fp32", "int8"]


@cache
@torch.no_grad()
def trial_seconds(precision: str) -> float:
    """For a transformer's MLP on one batch of tokens, as the best of several trials."""
    with torch.random.fork_rng(devices=[]):
        block = nn.Sequential(nn.Linear(384, 1536), nn.GELU(), nn.Linear(1536, 384))
        tokens = torch.randn(32, 17, 384)
    if precision == "bf16":
        block, tokens = block.bfloat16(), tokens.bfloat16()
    elif precision == "int8":
        quantize(block)
    return min(timeit.repeat(lambda: block(tokens), number=1, repeat=10))


def fastest(device: torch.device) -> str:
    """By trial, as instructions alone do not tell: bf16 is the fastest with AMX, and can be the slowest without."""
    best, *others = supported(device)
    for other in others:
        if trial_seconds(other) < WORTHWHILE * trial_seconds(best):
            best = other
    return best


def quantize(part: nn.Module, exact: nn.Module | None = None) -> None:
    for name, layer in list(part.named_modules()):
        if isinstance(layer, nn.Linear) and layer is not exact:
            part.set_submodule(name, Int8Linear(layer))


def converted(network: nn.Module, head_name: str, precision: str) -> nn.Module:
    """A copy for inference. Its head stays in fp32, since coarse logits would tie in a ranking."""
    network = copy.deepcopy(network).requires_grad_(False)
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
        quantize(part, exact=head)
    return network
