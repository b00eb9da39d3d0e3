"""The stock way, for speed.py: torchvision's transforms in a DataLoader, and a SimSiam loop from lightly's parts.

The augmentation and the model are the scripts'. The peer also gets what their documentation recommends: one decode and
one resize for both views, uint8 until the end, persistent workers, channels-last, a fused optimiser and AMP on a GPU.
"""

import os
from collections.abc import Callable
from pathlib import Path

import torch
import torchvision
from PIL import Image
from torch import Tensor, nn
from torchvision.transforms import v2

os.environ["LIGHTLY_DID_VERSION_CHECK"] = "True"  # or importing lightly calls home

from lightly.loss import NegativeCosineSimilarity  # noqa: E402
from lightly.models.modules import SimSiamPredictionHead, SimSiamProjectionHead  # noqa: E402


class TwoViews(torch.utils.data.Dataset):
    """Transforms run on uint8 tensors or on Pillow's images; which is faster depends on the machine."""

    def __init__(self, files: list[Path], size: int, tensors: bool) -> None:
        bilinear = v2.InterpolationMode.BILINEAR
        self.files = files
        self.resize = v2.Compose([v2.ToImage()] * tensors + [v2.Resize((size, size))])
        moves = [
            v2.RandomAffine(0, scale=(0.95, 1.2), interpolation=bilinear),
            v2.RandomAffine(0, translate=(0.05, 0), interpolation=bilinear),
            v2.RandomAffine(45, interpolation=bilinear),
        ]
        self.view = v2.Compose(
            [
                v2.RandomChoice(moves),
                v2.ColorJitter(0.25, 0.25, 0.25),
                v2.RandomHorizontalFlip(),
                v2.RandomVerticalFlip(),
                v2.ToImage(),
                v2.ToDtype(torch.float32, scale=True),
                v2.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225), inplace=True),
                v2.ToPureTensor(),
            ]
        )

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        with Image.open(self.files[index]) as image:
            resized = self.resize(image)
            return self.view(resized), self.view(resized)


def views_epoch(views: TwoViews, batch: int) -> Callable[[], int]:
    return lambda: sum(len(x) for x, _ in torch.utils.data.DataLoader(views, batch))


def simsiam_epoch(views: TwoViews, arch: str, batch: int, workers: int, device: torch.device) -> Callable[[], int]:
    gpu = device.type == "cuda"
    options = {"num_workers": workers, "persistent_workers": workers > 0, "pin_memory": gpu}
    loader = torch.utils.data.DataLoader(views, batch, shuffle=True, drop_last=True, **options)
    backbone = torchvision.models.get_model(arch)
    width, backbone.fc = backbone.fc.in_features, nn.Identity()
    encoder = nn.Sequential(backbone, SimSiamProjectionHead(width, width, 2048))
    predictor = SimSiamPredictionHead(2048, 512, 2048)
    model = nn.ModuleList([encoder, predictor]).to(device, memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9, weight_decay=1e-4, fused=True)
    criterion = NegativeCosineSimilarity()

    def epoch() -> int:
        for pair in loader:
            with torch.autocast(device.type, torch.bfloat16, enabled=gpu):
                z_i, z_j = (encoder(x.to(device, non_blocking=True)) for x in pair)
                loss = (criterion(predictor(z_i), z_j.detach()) + criterion(predictor(z_j), z_i.detach())) / 2
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        return len(loader) * batch

    return epoch
