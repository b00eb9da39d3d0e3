"""Lower precision for a compressed model, where the processor has instructions for it."""

import copy

import torch
from torch import Tensor, nn

from ..contract import low_precision_part


class Int8Linear(nn.Module):
    """A linear layer quantised to int8. Each token has its own scale, so no frame's score depends on its batch."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        self.scales = layer.weight.abs().amax(1).clamp(min=1e-30) / 127
        self.integers = (layer.weight / self.scales[:, None]).round().to(torch.int8).T
        self.bias = layer.bias

    def forward(self, tokens: Tensor) -> Tensor:
        rows = tokens.flatten(0, -2)
        scales = rows.abs().amax(1, keepdim=True).clamp(min=1e-30) / 127
        sums = torch._int_mm((rows / scales).round_().to(torch.int8), self.integers)
        return sums.float().mul_(scales).mul_(self.scales).add_(self.bias).unflatten(0, tokens.shape[:-1])


def fastest(device: torch.device) -> str:
    """bf16, int8 or fp32. Without its instructions, either of the first two is many times slower than fp32."""
    if device.type != "cpu" or torch.backends.cpu.get_cpu_capability() != "AVX512":
        return "fp32"  # a GPU waits for the decoder anyway
    if torch.cpu._is_avx512_bf16_supported():
        return "bf16"
    return "int8" if torch.cpu._is_vnni_supported() else "fp32"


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
        for name, layer in list(part.named_modules()):
            if isinstance(layer, nn.Linear) and layer is not head:
                part.set_submodule(name, Int8Linear(layer))
    return network
