"""Count the memory that a training step of each preset needs. It runs on the meta device, so it measures no GPU.

    python benchmarks/memory.py

It adds up the tensors that autograd keeps for the backward pass, at two bytes a number as under mixed precision, and
sixteen bytes a parameter. A GPU also needs room for its context, for cuDNN and for fragments.
"""

import sys
from pathlib import Path

import torch

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import baselines  # noqa: E402
import cmixup_simsiam  # noqa: E402
import vit_pool_capsule  # noqa: E402

CASES = [
    (cmixup_simsiam, "--preset paper"),
    (cmixup_simsiam, "--preset paper --batch-size 256"),
    (cmixup_simsiam, "--preset quick"),
    (vit_pool_capsule, "--preset paper"),
    (vit_pool_capsule, "--preset quick"),
    (baselines, "--preset paper-cmixup"),
    (baselines, "--preset paper-vit"),
    (baselines, "--preset paper-vit --arch wrn40_2"),
    (baselines, "--preset quick"),
    (baselines, "--preset strong"),
    (baselines, "--preset strong --image-size 224"),
    (baselines, "--preset strong --image-size 224 --arch dinov2_base"),
]


def kept_bytes(model: torch.nn.Module, images: torch.Tensor) -> int:
    kept, parameters = {}, {parameter.untyped_storage()._cdata for parameter in model.parameters()}

    def keep(tensor: torch.Tensor) -> torch.Tensor:
        storage, size = tensor.untyped_storage(), tensor.element_size()
        if storage._cdata not in parameters:
            kept[storage._cdata] = storage, storage.nbytes() // size * (2 if tensor.is_floating_point() else size)
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        model(images)
    return sum(size for _, size in kept.values())


def main() -> None:
    for script, flags in CASES:
        args = script.parse_args(flags.split())
        args.image_size = args.image_size or 336
        model = script.build_classifier(vars(args), 16).to("meta")
        images = torch.empty(args.batch_size, 3, args.image_size, args.image_size, device="meta")
        views = 2 if script is cmixup_simsiam else 1
        total = views * kept_bytes(model, images) + 16 * sum(parameter.numel() for parameter in model.parameters())
        print(
            f"{script.SCRIPT}.py {flags}: batch {args.batch_size}, {args.image_size} px, {total / 1e9:.1f} GB counted"
        )


if __name__ == "__main__":
    main()
