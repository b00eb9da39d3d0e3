"""The baselines of both papers: supervised networks, Balanced-MixUp and MoCo v2.

They use the same splits, augmentation, loop and scores as the two methods, so that rows compare fairly.
Balanced-MixUp (Galdran et al., MICCAI 2021) mixes a batch drawn by instance with one drawn by class. MoCo v2 (Chen
et al., 2020) pretrains a query encoder to pick its own image's key out of a queue of other images' keys.
Any torchvision classifier can be named; the networks that it lacks are written out here. See docs/baselines.md.

    torchrun --nproc_per_node=2 baselines.py --data hyper-kvasir/ --arch densenet121
    torchrun --nproc_per_node=2 baselines.py --data kvasir-capsule/ --preset paper-vit --arch cait
"""

import argparse
import copy
import difflib
import gc
import itertools
import json
import math
import os
import re
import shlex
import sys
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from datetime import timedelta
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
import torch.distributed as dist
import torch.distributed.nn  # imported later, it would keep the process group alive, and gloo could abort the exit
import torch.nn.functional as F
import torchvision
from torch import Tensor, nn

if TYPE_CHECKING or not __package__:
    import datasets
else:
    from . import datasets

SCRIPT = "baselines"
PRESETS: dict[str, dict[str, Any]] = {
    "paper-cmixup": {
        "arch": "resnet50",
        "weights": "imagenet",
        "image_size": 512,
        "pretrain_epochs": 100,
        "pretrain_lr": 0.01,
        "epochs": 100,
        "optimizer": "sgd",
        "lr": 0.001,
    },
    "paper-vit": {  # at 336 px, or 320 px on RLE
        "arch": "resnet32",
        "weights": "none",
        "pretrain_epochs": 100,
        "pretrain_lr": 0.01,
        "epochs": 100,
        "batch_size": 128,
        "optimizer": "adam",
        "lr": 0.001,
        "warmup": 0.1,
        "augment": "capsule",
    },
    "quick": {
        "arch": "resnet18",
        "weights": "none",
        "image_size": 48,
        "pretrain_epochs": 8,
        "pretrain_lr": 0.1,
        "moco_momentum": 0.99,
        "epochs": 16,
        "optimizer": "adam",
        "lr": 0.001,
        "warmup": 0.1,
    },
}


def parse_args(argv: list[str] | None = None) -> argparse.Namespace:
    parser = common_flags()
    add = parser.add_argument_group("the baseline").add_argument
    add("--method", choices=["supervised", "balanced-mixup", "moco"], default="supervised", help="how to train")
    add("--arch", help=f"a torchvision classifier, or one of {', '.join(WRITTEN_OUT)}")
    add("--mixup-alpha", type=datasets.number(float, 1e-8), default=0.2, help="Balanced-MixUp's alpha")
    add("--moco-queue", type=datasets.number(int, 1), default=65536, help="keys in MoCo's queue")
    add("--moco-momentum", type=datasets.number(float, 0, 1), default=0.999, help="inertia of the key encoder")
    add("--moco-temperature", type=datasets.number(float, 1e-3), default=0.2, help="of the contrastive loss")
    add_pretraining_flags(parser)
    args = parse_with_preset(parser, argv)
    args.pretrain_batch_size = args.pretrain_batch_size or args.batch_size
    if args.method != "moco":
        args.pretrain_epochs = 0
        if args.unlabeled or not args.epochs:
            parser.error("--unlabeled and --epochs 0 are for pretraining: add --method moco")
    if args.method == "balanced-mixup" and args.balance != "none":
        parser.error("Balanced-MixUp does its own balancing: leave out --balance")
    args.name = args.name or f"{args.method}-{args.arch}"
    return args


# ---- The methods


def balanced_mixup_step(run: "Run", model: nn.Module, batch: "Batch") -> dict[str, Tensor]:
    """The batch's first half is drawn by instance, its second by class. They mix by one lambda ~ Beta(alpha, 1)."""
    lam = float(np.random.default_rng([run.args.seed, batch.step]).beta(run.args.mixup_alpha, 1))  # alike on all ranks
    x_instance, x_balanced = augment(batch.images, run.args.augment, batch.rng).chunk(2)
    y_instance, y_balanced = batch.labels.chunk(2)
    mixed = torch.lerp(x_instance, x_balanced, lam)
    with run.autocast():
        logits = model(mixed)
    logits = logits.float()
    return {"loss": (1 - lam) * F.cross_entropy(logits, y_instance) + lam * F.cross_entropy(logits, y_balanced)}


class MoCo(nn.Module):
    """A query encoder, a key encoder that trails it, and a queue of earlier keys [length, dim]."""

    queue: Tensor

    def __init__(self, backbone: nn.Module, width: int, length: int, momentum: float, dim: int = 128) -> None:
        super().__init__()
        self.momentum = momentum
        self.query_encoder = nn.Sequential(backbone, nn.Linear(width, width), nn.ReLU(), nn.Linear(width, dim))
        self.key_encoder = copy.deepcopy(self.query_encoder).requires_grad_(False)
        self.register_buffer("queue", torch.zeros(length, dim))

    def forward(self, x_query: Tensor, x_key: Tensor, shuffle: Tensor) -> tuple[Tensor, Tensor]:
        # BatchNorm statistics would tell a query which key is its own. So both encoders work in sub-batches, as the
        # original does on its GPUs, and the keys' sub-batches are shuffled. This holds on a single device too.
        parts = max(2, len(x_query) // 32)
        queries = torch.cat([self.query_encoder(part) for part in x_query.tensor_split(parts)])
        with torch.no_grad():
            for trailing, leading in zip(self.key_encoder.parameters(), self.query_encoder.parameters(), strict=True):
                trailing.lerp_(leading, 1 - self.momentum)
            keys = torch.cat([self.key_encoder(part) for part in x_key[shuffle].tensor_split(parts)])
        return F.normalize(queries.float()), F.normalize(keys[shuffle.argsort()].float())

    def enqueue(self, keys: Tensor, step: int) -> None:
        """Overwrite the oldest keys. The place is a function of the step, and wraps round."""
        keys = keys[: len(self.queue)]
        self.queue[(step * len(keys) + torch.arange(len(keys), device=keys.device)) % len(self.queue)] = keys


def info_nce(queries: Tensor, keys: Tensor, queue: Tensor, temperature: float) -> Tensor:
    """Cross-entropy of picking a query's own key, in column 0, over the queue's."""
    logits = torch.cat([(queries * keys).sum(1, keepdim=True), queries @ queue.T], dim=1) / temperature
    return -logits.log_softmax(1)[:, 0].mean()


def moco_step(run: "Run", net: nn.Module, batch: "Batch") -> dict[str, Tensor]:
    moco = next(module for module in net.modules() if isinstance(module, MoCo))  # inside DDP and torch.compile
    x_query = augment(batch.images, run.args.augment, batch.rng)
    x_key = augment(batch.images, run.args.augment, batch.rng)
    with run.autocast():
        queries, keys = net(x_query, x_key, to_device(batch.rng.permutation(len(x_key)), run.device))
    size = batch_size(run, "pretrain")
    # Only real keys count. Against a queue of random vectors, the first steps would collapse a short run's embeddings.
    loss = info_nce(queries, keys, moco.queue[: batch.step * size].clone(), run.args.moco_temperature)
    if run.world > 1:  # a sum over zero-filled rows gathers the keys, whatever each rank's share
        everyones = keys.new_zeros(size, keys.shape[1])
        everyones[run.rank :: run.world] = keys
        dist.all_reduce(keys := everyones)
    moco.enqueue(keys, batch.step)
    return {"loss": loss, "spread": embedding_spread(queries)}


# ---- The networks that torchvision lacks


def conv(inputs: int, outputs: int, kernel: int, stride: int = 1, groups: int = 1) -> nn.Conv2d:
    layer = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
    return layer


def conv_norm(inputs: int, outputs: int, kernel: int, stride: int = 1, groups: int = 1) -> nn.Sequential:
    return nn.Sequential(conv(inputs, outputs, kernel, stride, groups), nn.BatchNorm2d(outputs))


def pooled_head(width: int, classes: int) -> list[nn.Module]:
    """Global pooling, which lets networks that were made for 32 px take any size."""
    return [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, classes)]


class CifarBlock(nn.Module):
    """He et al., 2016, section 4.2. The shortcut has no weights: it subsamples and pads with zeros."""

    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.stride, self.padding = stride, outputs - inputs
        self.branch = nn.Sequential(conv_norm(inputs, outputs, 3, stride), nn.ReLU(), conv_norm(outputs, outputs, 3))

    def forward(self, x: Tensor) -> Tensor:
        shortcut = F.pad(x[:, :, :: self.stride, :: self.stride], (0, 0, 0, 0, 0, self.padding)) if self.padding else x
        return F.relu(self.branch(x) + shortcut)


class WideBlock(nn.Module):
    """Zagoruyko and Komodakis, 2016: a pre-activation block, without dropout."""

    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.activate = nn.Sequential(nn.BatchNorm2d(inputs), nn.ReLU())
        self.branch = nn.Sequential(conv_norm(inputs, outputs, 3, stride), nn.ReLU(), conv(outputs, outputs, 3))
        self.project = conv(inputs, outputs, 1, stride) if inputs != outputs else None

    def forward(self, x: Tensor) -> Tensor:
        active = self.activate(x)
        return self.branch(active) + (x if self.project is None else self.project(active))


def three_stages(block: type[CifarBlock | WideBlock], blocks: int, widen: int) -> list[nn.Module]:
    widths = [16] + [width * widen for width in (16, 32, 64) for _ in range(blocks)]
    return [block(widths[i], widths[i + 1], 2 if i in (blocks, 2 * blocks) else 1) for i in range(3 * blocks)]


def cifar_resnet(depth: int, classes: int) -> nn.Module:
    stages = three_stages(CifarBlock, (depth - 2) // 6, 1)
    return nn.Sequential(conv_norm(3, 16, 3), nn.ReLU(), *stages, *pooled_head(64, classes))


def wide_resnet(depth: int, widen: int, classes: int) -> nn.Module:
    stages, width = three_stages(WideBlock, (depth - 4) // 6, widen), 64 * widen
    return nn.Sequential(conv(3, 16, 3), *stages, nn.BatchNorm2d(width), nn.ReLU(), *pooled_head(width, classes))


class ShuffleUnit(nn.Module):
    """Zhang et al., 2018, figure 2, with three groups. A unit that widens also halves the size."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.widens, middle = outputs > inputs, outputs // 4
        first_groups = 1 if inputs == 24 else 3  # the stem's few channels are not grouped
        self.squeeze = nn.Sequential(conv_norm(inputs, middle, 1, groups=first_groups), nn.ReLU())
        self.depthwise = conv_norm(middle, middle, 3, 2 if self.widens else 1, groups=middle)
        self.expand = conv_norm(middle, outputs - inputs if self.widens else outputs, 1, groups=3)

    def forward(self, x: Tensor) -> Tensor:
        shuffled = self.squeeze(x).unflatten(1, (3, -1)).transpose(1, 2).flatten(1, 2)
        branch = self.expand(self.depthwise(shuffled))
        return F.relu(torch.cat([F.avg_pool2d(x, 3, 2, 1), branch], dim=1) if self.widens else x + branch)


def shufflenet_v1(classes: int) -> nn.Module:
    units = [ShuffleUnit(a, b) for a, b in itertools.pairwise([24] + [240] * 4 + [480] * 8 + [960] * 4)]
    return nn.Sequential(conv_norm(3, 24, 3, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1), *units, *pooled_head(960, classes))


class CaitBlock(nn.Module):
    """Touvron et al., 2021, with LayerScale: self-attention with talking heads, or class attention.

    In class attention only the first token asks, and only it is returned.
    """

    def __init__(self, width: int, heads: int, class_attention: bool) -> None:
        super().__init__()
        self.heads, self.asking = heads, slice(1 if class_attention else None)
        self.scale1, self.scale2 = (nn.Parameter(torch.full((width,), 1e-5)) for _ in range(2))
        self.norm1, self.norm2 = (nn.LayerNorm(width, eps=1e-6) for _ in range(2))
        self.query, self.key, self.value, self.project = (nn.Linear(width, width) for _ in range(4))
        self.talk_before, self.talk_after = (
            nn.Identity() if class_attention else nn.Linear(heads, heads) for _ in "ba"
        )
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.norm1(tokens)
        projected = self.query(x[:, self.asking]), self.key(x), self.value(x)
        query, key, value = (part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in projected)
        scores = (query * query.shape[-1] ** -0.5) @ key.mT  # [N, heads, T, T]; talking heads mix dimension 1
        attention = self.talk_before(scores.movedim(1, -1)).movedim(-1, 1).softmax(-1)
        attention = self.talk_after(attention.movedim(1, -1)).movedim(-1, 1)
        tokens = tokens[:, self.asking] + self.scale1 * self.project((attention @ value).transpose(1, 2).flatten(2))
        return tokens + self.scale2 * self.mlp(self.norm2(tokens))


class CaiT(nn.Module):
    """CaiT-XXS-24: 24 blocks on the patches alone, then two in which a class token reads them."""

    def __init__(self, classes: int, image_size: int, width: int = 192, heads: int = 4) -> None:
        super().__init__()
        if image_size % 16:
            raise ValueError("its 16 px patches need a multiple of 16")
        self.embed = nn.Conv2d(3, width, 16, 16)
        self.position = nn.Parameter(torch.empty(1, (image_size // 16) ** 2, width))
        self.class_token = nn.Parameter(torch.empty(1, 1, width))
        self.patch_blocks = nn.Sequential(*(CaitBlock(width, heads, class_attention=False) for _ in range(24)))
        self.class_blocks = nn.ModuleList(CaitBlock(width, heads, class_attention=True) for _ in range(2))
        self.norm = nn.LayerNorm(width, eps=1e-6)
        self.head = nn.Linear(width, classes)
        linear = [module for module in self.modules() if isinstance(module, nn.Linear)]
        for weight in [self.position, self.class_token, *(layer.weight for layer in linear)]:
            nn.init.normal_(weight, std=0.02)
        for layer in linear:
            nn.init.zeros_(layer.bias)

    def forward(self, images: Tensor) -> Tensor:
        patches = self.patch_blocks(self.embed(images).flatten(2).transpose(1, 2) + self.position)
        token = self.class_token.expand(images.shape[0], -1, -1)
        for block in self.class_blocks:
            token = block(torch.cat([token, patches], dim=1))
        return self.head(self.norm(token[:, 0]))


WRITTEN_OUT: dict[str, Callable[[int, int], nn.Module]] = {
    "resnet32": lambda classes, size: cifar_resnet(32, classes),
    "resnet56": lambda classes, size: cifar_resnet(56, classes),
    "wrn16_2": lambda classes, size: wide_resnet(16, 2, classes),
    "wrn40_2": lambda classes, size: wide_resnet(40, 2, classes),
    "shufflenet_v1": lambda classes, size: shufflenet_v1(classes),
    "cait": CaiT,
}


def build_classifier(settings: dict[str, Any], classes: int) -> nn.Module:
    arch, size = settings["arch"], settings["image_size"]
    known = [*WRITTEN_OUT, *torchvision.models.list_models(torchvision.models)]
    if arch not in known:
        nearest = difflib.get_close_matches(str(arch).lower(), known, n=4, cutoff=0)
        raise datasets.UserError(f"There is no --arch {arch}. The nearest names are {', '.join(nearest)}.")
    options: dict[str, Any] = {}
    if arch in ("googlenet", "inception_v3"):
        options = {"aux_logits": False, "init_weights": True, "transform_input": True}
    elif arch.startswith("vit_"):
        options = {"image_size": size}
    try:
        if arch in WRITTEN_OUT:
            model = WRITTEN_OUT[arch](classes, size)
        else:
            model = torchvision.models.get_model(arch, num_classes=classes, **options)
        with torch.no_grad():
            model.eval()(torch.zeros(1, 3, size, size))
    except (RuntimeError, AssertionError, ValueError) as error:
        way_out = "Use --image-size 224" if arch == "maxvit_t" else "Try another --image-size, such as 224"
        raise datasets.UserError(f"{arch} cannot take {size} px images ({error}). {way_out}.") from None
    if arch.startswith(("efficientnet", "mnasnet", "inception")):  # torchvision draws their heads far too large
        head: Any = model.get_submodule(head_name(model))
        head.reset_parameters()
    return model.train()


# ---- Augmentation (the same text in all three scripts)

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # ImageNet's
GREY = (0.2989, 0.587, 0.114)


def draw_augmentation(recipe: str, count: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """Separate draws for each of `count` images. `cmixup` is the C-Mixup paper's recipe, `capsule` the ViT paper's."""
    draws = {"flip_x": rng.random(count) < 0.5, "flip_y": rng.random(count) < 0.5}
    if recipe == "capsule":
        return draws | {"degrees": rng.uniform(-180, 180, count), "noise": rng.uniform(0, 0.03, count)}
    one_of = rng.integers(3, size=count)
    return draws | {
        "scale": np.where(one_of == 0, rng.uniform(0.95, 1.2, count), 1),
        "shift": np.where(one_of == 1, rng.uniform(-0.05, 0.05, count), 0),
        "degrees": np.where(one_of == 2, rng.uniform(-45, 45, count), 0),
        "jitter": rng.uniform(0.75, 1.25, (count, 3)),  # brightness, contrast, saturation
    }


def inverse_affine(draws: dict[str, np.ndarray]) -> np.ndarray:
    """[N, 2, 3]: from an output pixel's (x, y, 1) to its source's (x, y), on a scale of -1 to 1. Flips come last."""
    angle, scale, shift = np.radians(draws["degrees"]), draws.get("scale", 1), 2 * draws.get("shift", 0)
    cos, sin = np.cos(angle) / scale, np.sin(angle) / scale
    x, y = 1 - 2 * draws["flip_x"], 1 - 2 * draws["flip_y"]
    return np.array([[cos * x, sin * y, -cos * shift], [-sin * x, cos * y, sin * shift]]).transpose(2, 0, 1)


def warp(images: Tensor, theta: Tensor) -> Tensor:
    """Bilinear affine warp. The grid is `affine_grid`'s, as one broadcast over whole rows, which is far faster."""
    count, _, size, _ = images.shape
    axis = torch.linspace(1 / size - 1, 1 - 1 / size, size, device=images.device)
    by_x, by_y, offset = theta[:, None].unbind(-1)  # each [N, 1, 2]
    row = torch.addcmul(offset, by_x, axis[:, None]).view(count, 1, 2 * size)
    grid = torch.addcmul(row, by_y.repeat(1, 1, size), axis[:, None])
    return F.grid_sample(images, grid.view(count, size, size, 2), align_corners=False)


def jitter(images: Tensor, factors: Tensor) -> None:
    """torchvision's brightness, contrast and saturation, in place, on images [N, 3, H, W] from 0 to 255."""

    def grey(x: Tensor) -> Tensor:
        return (x[:, :1] * GREY[0]).add_(x[:, 1:2], alpha=GREY[1]).add_(x[:, 2:], alpha=GREY[2])

    def blend(factor: Tensor, other: Tensor) -> None:  # lerp_ is several times slower when it broadcasts
        images.mul_(factor).add_(other.mul_(1 - factor)).clamp_(0, 255)

    brightness, contrast, saturation = factors.T[..., None, None, None]
    images.mul_(brightness).clamp_(max=255)
    blend(contrast, grey(images.mean((2, 3), keepdim=True)))
    blend(saturation, grey(images))


def apply_augmentation(images: Tensor, draws: dict[str, np.ndarray]) -> Tensor:
    """uint8 [N, 3, S, S] to normalised float32, on the images' device. With no draws, it only normalises."""
    arrays = {"mean": 255 * np.array(MEAN), "gain": 1 / (255 * np.array(STD))}
    arrays |= {name: draws[name] for name in ("jitter", "noise") if name in draws}
    arrays |= {"theta": inverse_affine(draws)} if draws else {}
    given = {name: to_device(array.astype(np.float32, order="C"), images.device) for name, array in arrays.items()}
    result = torch.empty(images.shape, device=images.device)
    # On a CPU, work through chunks that stay in the cache from one operation to the next.
    chunk = max(1, 2**18 // images[0].numel()) * torch.get_num_threads() if images.is_cpu else len(images)
    for start in range(0, len(images), chunk):
        part = slice(start, start + chunk)
        x = images[part].float()
        if "theta" in given:
            x = warp(x, given["theta"][part])
        if "jitter" in given:
            jitter(x, given["jitter"][part])
        if "noise" in given:
            x.addcmul_(torch.randn_like(x), given["noise"][part, None, None, None], value=255).clamp_(0, 255)
        torch.mul(x.sub_(given["mean"][:, None, None]), given["gain"][:, None, None], out=result[part])
    return result


def augment(images: Tensor, recipe: str, rng: np.random.Generator) -> Tensor:
    """One view of a batch. Call it outside autocast: in bf16 the grid is off by whole pixels."""
    return apply_augmentation(images, {} if recipe == "none" else draw_augmentation(recipe, len(images), rng))


# ---- Plumbing (the same text in all three scripts)

FORMAT_VERSION = 1
STAGES = ("pretrain", "train")
# Settings that say where and how a run executes. All others must stay the same on --resume.
FREE_SETTINGS = {"data", "unlabeled", "cache_dir", "no_cache", "run_dir", "resume", "save_every", "preset"}
FREE_SETTINGS |= {"device", "compile", "workers", "skip_bad"}


class HelpFormatter(argparse.ArgumentDefaultsHelpFormatter, argparse.RawDescriptionHelpFormatter):
    """Shows the defaults, and the docstring as written."""


def common_flags() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(None, "%(prog)s [flags]", __doc__, formatter_class=HelpFormatter)
    datasets.add_data_flags(parser)
    number = datasets.number
    add = parser.add_argument_group("training").add_argument
    add("--preset", choices=PRESETS, help="defaults that any flag overrides; quick if there is no data")
    add("--epochs", type=number(int, 0), help="epochs with labels")
    add("--batch-size", type=number(int, 2), default=64, help="the total over all processes")
    add("--optimizer", choices=["sgd", "adam"], help="SGD with momentum 0.9, or Adam")
    add("--lr", type=number(float, 0), help="the peak learning rate")
    add("--lr-schedule", choices=["cosine", "constant"], default="cosine", help="the rate after warm-up")
    add("--warmup", type=number(float, 0, 1), default=0.0, help="share of the steps over which the rate rises")
    add("--weight-decay", type=number(float, 0), default=0.0, help="L2 penalty on all weights")
    add("--image-size", type=number(int, 8, 4096), help="images are resized to this square")
    add("--augment", choices=["cmixup", "capsule", "none"], default="cmixup", help="which paper's augmentation")
    add("--balance", choices=["none", "sampler", "loss"], default="none", help="class-balanced draws, or adjusted loss")
    add("--seed", type=number(int, 0), default=0, help="decides weights, order and augmentation, never the split")
    add = parser.add_argument_group("running").add_argument
    add("--device", choices=["auto", "cpu", "cuda", "mps"], default="auto", help="auto takes the best present")
    add("--amp", choices=["auto", "bf16", "fp16", "off"], default="auto", help="mixed precision; auto is off on a CPU")
    add("--compile", action="store_true", help="train through torch.compile")
    add("--workers", type=number(int, 0, 256), default=min(8, os.cpu_count() or 1), help="loading threads a process")
    add("--run-dir", help="where results go; by default a new folder in runs/")
    add("--resume", action="store_true", help="go on from the run's checkpoint, or start if it has none")
    add("--save-every", type=number(float, 0), default=60.0, metavar="SECONDS", help="time between checkpoints")
    add("--name", help="the run's row in evaluate.py compare; by default the method and network")
    return parser


def parse_with_preset(parser: argparse.ArgumentParser, argv: list[str] | None) -> argparse.Namespace:
    argv = sys.argv[1:] if argv is None else argv
    given = parser.parse_args([word for word in argv if word not in ("-h", "--help")])
    real_data = given.data is not None or getattr(given, "unlabeled", None) is not None
    preset = given.preset or (next(iter(PRESETS)) if real_data else "quick")
    parser.set_defaults(preset=preset, command=shlex.join([f"{SCRIPT}.py", *argv]), **PRESETS[preset])
    args = parser.parse_args(argv)
    if not args.epochs and not getattr(args, "pretrain_epochs", 0):
        parser.error("with --epochs 0 and no pretraining, there is nothing to train")
    return args


@dataclass
class Run:
    """What the stages share."""

    args: argparse.Namespace
    device: torch.device
    precision: str = "off"
    rank: int = 0
    world: int = 1
    folder: Path = Path()
    config: dict[str, Any] = field(default_factory=dict)
    sides: dict[str, datasets.Side] = field(default_factory=dict)
    # All that resuming needs, beside the weights. Randomness and rates are functions of the step, so are not here.
    state: dict[str, Any] = field(default_factory=lambda: {"stage": None, "step": 0, "log": [], "best": None})
    launcher: int = field(default_factory=os.getppid)

    def say(self, text: str) -> None:
        if self.rank == 0:
            print(("\r\033[K" if sys.stdout.isatty() else "") + text, flush=True)

    def autocast(self) -> AbstractContextManager:
        if self.precision == "off":
            return nullcontext()
        return torch.autocast(self.device.type, torch.bfloat16 if self.precision == "bf16" else torch.float16)


@dataclass
class Batch:
    """One process's share of a step, on its device."""

    images: Tensor  # uint8 [N, 3, S, S]
    labels: Tensor
    rng: np.random.Generator  # a function of the seed, stage, step and rank
    epoch: int
    step: int


def count_gpus() -> int:
    """torch also counts cards whose driver is too old for it."""
    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def choose_device(wanted: str, gpus: int, local_rank: int, local_world: int) -> tuple[torch.device, str]:
    """A process's device and backend. NCCL refuses two ranks on one card, so those share it over gloo."""
    mps = torch.backends.mps.is_available() and local_world == 1
    kind = wanted if wanted != "auto" else "cuda" if gpus else "mps" if mps else "cpu"
    if (kind == "cuda" and not gpus) or (kind == "mps" and not mps):
        raise datasets.UserError(f"--device {kind} is not available here. Use --device auto.")
    if kind == "cuda":
        return torch.device("cuda", local_rank % gpus), "nccl" if local_world <= gpus else "gloo"
    return torch.device(kind), "gloo"


def new_run(args: argparse.Namespace) -> tuple[Run, str]:
    rank, world = int(os.getenv("RANK", "0")), int(os.getenv("WORLD_SIZE", "1"))
    local_rank, local_world = int(os.getenv("LOCAL_RANK", "0")), int(os.getenv("LOCAL_WORLD_SIZE", "1"))
    device, backend = choose_device(args.device, count_gpus(), local_rank, local_world)
    automatic = "fp16" if device.type == "mps" else "off"
    if device.type == "cuda":
        torch.cuda.set_device(device)
        torch.backends.cudnn.benchmark = True
        torch.backends.cudnn.allow_tf32 = False  # so that what runs outside autocast, scoring above all, is true fp32
        automatic = "bf16" if torch.cuda.get_device_capability(device)[0] >= 8 else "fp16"
    return Run(args, device, automatic if args.amp == "auto" else args.amp, rank, world), backend


def join_processes(run: Run, backend: str) -> None:
    """Wait, however long another node's cache takes, until all ranks are here; then form the process group."""
    store, _, _ = next(dist.rendezvous("env://", timeout=timedelta(days=7)))
    # After a restart the store still holds dead workers' keys. Agree on a prefix that only living ranks can make.
    store.set(f"token/{run.rank}", uuid.uuid4().hex)
    while True:
        prefix = str(datasets.digest(b"".join(store.get(f"token/{rank}") for rank in range(run.world))))
        store.set(f"prefix/{run.rank}", prefix)
        if all(store.get(f"prefix/{rank}").decode() == prefix for rank in range(run.world)):
            break
        time.sleep(0.05)
    store = dist.PrefixStore(prefix, store)
    dist.init_process_group(backend, store=store, rank=run.rank, world_size=run.world, timeout=timedelta(minutes=10))


def gather(run: Run, value: Any) -> list[Any]:
    """Every rank's value, in rank order."""
    values = [value] * run.world
    if run.world > 1:
        dist.all_gather_object(values, value)
    return values


def to_device(array: np.ndarray, device: torch.device) -> Tensor:
    tensor = torch.from_numpy(array)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)


def prefetch(run: Run, parts: Iterable[datasets.Side]) -> Iterator[tuple[Tensor, Tensor]]:
    """Each part's images and labels on the device. Threads read ahead: Pillow and NumPy release the GIL."""

    def read(part: datasets.Side) -> tuple[np.ndarray, np.ndarray]:
        return part.pixels(), part.labels

    with ThreadPoolExecutor(max(1, run.args.workers)) as pool:
        reads = (pool.submit(read, part) for part in parts)
        ahead = deque(itertools.islice(reads, run.args.workers))
        while ahead := ahead + deque(itertools.islice(reads, 1)):
            images, labels = ahead.popleft().result()
            yield to_device(images, run.device), to_device(labels, run.device)


def save_file(path: Path, content: dict[str, Any]) -> None:
    with datasets.replacing(path) as file:
        torch.save(content, file)


def load_file(path: Path) -> dict[str, Any]:
    """Read a .pt file without running anything in it."""
    try:
        content = torch.load(path, map_location="cpu", weights_only=True)
    except (FileNotFoundError, PermissionError):
        raise
    except Exception:  # the unpickler and the zip reader raise many types
        content = None
    if not isinstance(content, dict):
        raise datasets.UserError(f"{path} is damaged, or holds Python objects besides tensors, so it is not loaded.")
    if content.get("format_version", FORMAT_VERSION) != FORMAT_VERSION:
        raise datasets.UserError(f"{path} was written by a newer CleanEndo. Upgrade to read it.")
    return content


def plain_weights(model: nn.Module) -> dict[str, Tensor]:
    """A copy of the state dict, on the CPU and in the standard memory layout."""
    weights = model.state_dict().items()
    return {name: value.to("cpu", copy=True, memory_format=torch.contiguous_format) for name, value in weights}


def set_weights(model: nn.Module, weights: dict[str, Tensor]) -> None:
    """A strict load, through the model's own state dict: MNASNet needs the version numbers that only that carries."""
    carrier = model.state_dict()
    carrier.clear()
    carrier.update(weights)
    model.load_state_dict(carrier)


def write_log(run: Run) -> None:
    datasets.write_text(run.folder / "log.jsonl", "".join(json.dumps(line) + "\n" for line in run.state["log"]))


def choose_folder(args: argparse.Namespace, data: datasets.Data) -> Path:
    """--run-dir; else the first unused folder named after the run or, with --resume, the last used one."""
    if args.run_dir:
        folder = Path(args.run_dir).expanduser()
        if not args.resume and any((folder / name).exists() for name in ("config.json", "checkpoint.pt", "model.pt")):
            raise datasets.UserError(f"{folder} already holds a run. Add --resume, or give another --run-dir.")
        return folder
    stem = re.sub(r"[^\w.-]+", "-", f"{Path(args.data or data.kind).stem}-{args.name}-fold{args.fold}-seed{args.seed}")
    number = 1
    while True:
        folder, following = Path("runs", stem if number == 1 else f"{stem}-{number}"), f"{stem}-{number + 1}"
        try:
            folder.mkdir(parents=True)  # so jobs that start together get a folder each
            return folder
        except FileExistsError:
            if args.resume and not folder.with_name(following).exists():
                return folder
        number += 1


def data_fingerprint(run: Run, data: datasets.Data) -> dict[str, int]:
    """A hash for each image in use, over its name, label, group, side and bytes."""
    fingerprint = {}
    for name, side in run.sides.items():
        records = data.side(name) or [datasets.Record(side.images.names[row], "") for row in side.rows]
        for record, content in zip(records, side.digests().tolist(), strict=True):
            key = f"{record.filename} ({name})"
            fingerprint[key] = datasets.digest(os.fsencode(f"{key} {record.label} {record.group} {content}"))
    return fingerprint


def refuse_changes(run: Run, before: dict[str, Any], fingerprint: dict[str, int]) -> None:
    settings = [key for key in vars(run.args) if key not in FREE_SETTINGS | {"command"}]
    changes = [
        f"--{key.replace('_', '-')} was {before[key]}, is now {run.config[key]}"
        for key in settings
        if key in before and before[key] != run.config[key]
    ]
    if before.get("script") != SCRIPT:
        changes = [f"it was made by {before.get('script', 'another program')}"]
    if not changes and before["data_digest"] != run.config["data_digest"]:
        known = set(run.state["images"].tolist()) if "images" in run.state else set(fingerprint.values())
        new = [name for name, value in fingerprint.items() if value not in known]
        changes = [f"the data has changed, from {before['sizes']} images to {run.config['sizes']}"]
        changes += [f"new, or changed in content, label or group: {datasets.some(new, 5)}"] if new else []
    if changes:
        raise datasets.UserError(
            f"Cannot resume {run.folder}: {'; '.join(changes)}. Undo that, or use a new --run-dir."
        )


def images_seen(run: Run) -> np.ndarray:
    """Digests of all that the run learns from, through --weights too. Refuses weights that saw its test images."""
    seen = np.concatenate([run.sides[side].digests() for side in ("train", "val", "pretrain")])
    weights = Path(getattr(run.args, "weights", "none")).expanduser()
    record = (weights if weights.is_dir() else weights.resolve().parent) / "seen.npy"
    if str(weights) not in ("none", "imagenet") and record.exists():
        inherited, labeled = np.load(record), run.sides["test"].images.digests
        # A copy that the data itself has on both sides is no fault of the weights; evaluate.py audit names those.
        own = np.delete(labeled, run.sides["test"].rows)
        if leaked := len(np.intersect1d(np.setdiff1d(inherited, own), run.sides["test"].digests())):
            raise datasets.UserError(
                f"--weights {weights} was trained on {leaked:,} of this run's test images. "
                "Train the weights with this run's --data and split, or give --split that run's split.csv."
            )
        made = json.loads(record.with_name("config.json").read_text("utf-8"))
        if not made["classes"] and len(run.sides["test"]):
            run.config["warnings"].append(
                "--weights were pretrained without --data, so maybe on test patients' frames."
            )
            run.say(f"Warning: {run.config['warnings'][-1]}")
        seen = np.concatenate([seen, inherited])
    return np.unique(seen)


def open_folder(run: Run, data: datasets.Data) -> None:
    """On rank 0 alone: take up the folder's checkpoint if it has one, else start a run there."""
    fingerprint = data_fingerprint(run, data)
    run.folder = choose_folder(run.args, data)
    run.config["data_digest"] = f"{datasets.digest(np.array(list(fingerprint.values())).tobytes()):016x}"
    checkpoint, config = run.folder / "checkpoint.pt", run.folder / "config.json"
    finished = (run.folder / ("metrics.json" if run.args.epochs else "encoder.pt")).exists()
    if checkpoint.exists():
        run.state = load_file(checkpoint)
        refuse_changes(run, run.state.get("config", {}), fingerprint)
    elif any((run.folder / name).exists() for name in ("metrics.json", "model.pt", "encoder.pt")):
        refuse_changes(run, json.loads(config.read_text("utf-8")), fingerprint)
        if not finished:
            raise datasets.UserError(f"{run.folder} holds weights but no checkpoint.pt. Give another --run-dir.")
    if finished:
        run.state = {"stage": "finished"}
        return
    run.state |= {"config": run.state.get("config", run.config), "images": torch.tensor(list(fingerprint.values()))}
    seen = images_seen(run)
    datasets.write_text(config, json.dumps(run.state["config"], indent=2) + "\n")
    datasets.write_split(run.folder / "split.csv", data)
    with datasets.replacing(run.folder / "seen.npy") as file:
        np.save(file, seen)
    write_log(run)


def start_run(args: argparse.Namespace, data: datasets.Data, model: nn.Module) -> Run:
    """Say what will happen, check and cache the images, join the other processes, and open the run folder."""
    run, backend = new_run(args)
    if run.rank == 0 and args.run_dir:
        choose_folder(args, data)  # a used one is refused now, not after the cache is built
    pretrain_epochs = getattr(args, "pretrain_epochs", 0)
    parameters = sum(parameter.numel() for parameter in model.parameters())
    run.say(datasets.describe(data, args.fold))
    run.say(f"Model: {args.name}, {parameters / 1e6:.1f} M parameters, {args.image_size} px; preset {args.preset}")
    run.say(f"Stages: {pretrain_epochs} epochs of pretraining, {args.epochs} epochs with labels")
    processes = f"{run.world} processes over {backend}" if run.world > 1 else "one process"
    run.say(f"Device: {run.device.type}, {processes}, {'fp32' if run.precision == 'off' else run.precision}")
    run.sides, skipped = datasets.open_sides(data, args, pretrain_epochs > 0, run.say)
    if pretrain_epochs:
        batch_size(run, "pretrain")
    if args.epochs:
        batch_size(run, "train")
    warnings = list(data.notes)
    if copies := np.isin(run.sides["test"].digests(), run.sides["train"].digests()).sum():
        warnings.append(f"{copies:,} test images have an exact copy on the training side; see evaluate.py audit.")
        run.say(f"Warning: {warnings[-1]}")
    run.config = vars(args) | {
        "format_version": FORMAT_VERSION,
        "script": SCRIPT,
        "classes": data.classes,
        "split": data.split,
        "folds": data.folds,
        "data_kind": data.kind,
        "data_root": str(data.root.resolve()),
        "sizes": {name: len(side) for name, side in run.sides.items()},
        "skipped": skipped,
        "warnings": warnings,
        "parameters": parameters,
        "device": run.device.type,
        "precision": run.precision,
        "processes": run.world,
        "versions": {"python": sys.version.split()[0]}
        | {package: version(package) for package in ("torch", "torchvision", "numpy", "pillow")},
    }
    if run.world > 1:
        join_processes(run, backend)
        if len(set(gather(run, datasets.digest(b"".join(s.digests().tobytes() for s in run.sides.values()))))) > 1:
            raise datasets.UserError("The nodes see different images. Give each the same copy of the data.")
    if run.rank == 0:
        open_folder(run, data)
    if run.world > 1:  # so only rank 0 needs to see the folder
        dist.broadcast_object_list(sent := [run.state])
        run.state = sent[0]
    resumed = f", resuming {run.state['stage']} at step {run.state['step']:,}" if run.state.get("step") else ""
    run.say(f"Run folder: {run.folder}{resumed}")
    return run


def batch_size(run: Run, stage: str) -> int:
    """The stage's global batch. BatchNorm needs two images in a process; MoCo needs two in each of two sub-batches."""
    wanted = run.args.pretrain_batch_size if stage == "pretrain" else run.args.batch_size
    images = len(run.sides[stage])
    least = run.world * (4 if stage == "pretrain" and getattr(run.args, "method", "") == "moco" else 2)
    if min(wanted, images) < least:
        raise datasets.UserError(
            f"The {stage} stage has {images} images and a batch of {wanted}, but {run.world} processes need at least "
            f"{least} of each. Use fewer processes, a larger batch or more images."
        )
    return min(wanted, images)


def epoch_order(labels: np.ndarray, balanced: bool, rng: np.random.Generator) -> np.ndarray:
    """An epoch's positions: each image once or, if balanced, as many draws with every class equally likely."""
    if not balanced:
        return rng.permutation(len(labels))
    weights = 1 / np.bincount(labels)[labels]
    return rng.choice(len(labels), len(labels), p=weights / weights.sum())


def learning_rate(step: int, steps: int, peak: float, warmup: float, schedule: str) -> float:
    """A linear rise over the share `warmup` of the steps, then constant or a cosine decay towards 0."""
    rising = round(warmup * steps)
    if step < rising:
        return peak * (step + 1) / rising
    return peak if schedule == "constant" else peak * (1 + math.cos(math.pi * (step - rising) / (steps - rising))) / 2


def make_optimizer(model: nn.Module, kind: str, weight_decay: float) -> torch.optim.Optimizer:
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    fused = not parameters[0].is_meta
    if kind == "adam":
        return torch.optim.Adam(parameters, weight_decay=weight_decay, fused=fused)
    optimizer = torch.optim.SGD(parameters, momentum=0.9, weight_decay=weight_decay, fused=fused)
    for parameter in parameters:  # fused SGD would leave these uninitialised if loss scaling skipped the first step
        optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
    return optimizer


def place(run: Run, model: nn.Module, sync_norm: bool = True) -> nn.Module:
    """Put `model` on the device, and return the wrapper to train it through."""
    if sync_norm and run.world > 1 and run.device.type == "cuda":
        nn.SyncBatchNorm.convert_sync_batchnorm(model)
    net: Any = model.to(run.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    if run.world > 1:
        # DDP regroups gradients after its first step unless it looks for unused ones. From three CPU processes up
        # that reorders the sums, and a resumed run would differ in the last bit.
        keep_order = run.device.type == "cpu" and run.world > 2
        net = nn.parallel.DistributedDataParallel(net, gradient_as_bucket_view=True, find_unused_parameters=keep_order)
    if run.args.compile:
        net = torch.compile(net)
    return net


@torch.no_grad()
def infer(run: Run, model: nn.Module, side: datasets.Side) -> Tensor:
    """The model's outputs for a side, on the CPU. The ranks take turns at the batches, so each image counts once."""
    model.eval()
    if run.world > 1:
        for buffer in model.buffers():  # BatchNorm statistics are rank 0's, as in the saved weights
            dist.broadcast(buffer, 0)
    size = max(1, run.args.batch_size // run.world)
    parts = [side[start : start + size] for start in range(0, len(side), size)]
    mine = [model(apply_augmentation(images, {})) for images, _ in prefetch(run, parts[run.rank :: run.world])]
    ranks = gather(run, [output.float().cpu().numpy() for output in mine])
    outputs = torch.from_numpy(np.concatenate([ranks[i % run.world][i // run.world] for i in range(len(parts))]))
    if not outputs.isfinite().all():
        raise datasets.UserError("The model's outputs are not finite. Start anew at a lower rate, or with --amp off.")
    return outputs


def confusion_matrix(labels: np.ndarray, predicted: np.ndarray, classes: int) -> np.ndarray:
    """Rows are true classes, columns predicted ones."""
    return np.bincount(labels * classes + predicted, minlength=classes**2).reshape(classes, classes)


def classification_metrics(confusion: np.ndarray, classes: list[str]) -> dict[str, Any]:
    """The scores of metrics.json. Macro averages run over the classes that have test images."""

    def ratio(above: Any, below: Any) -> Any:
        return above / np.where(below == 0, 1, below)

    def number(value: Any) -> float | None:
        return None if math.isnan(value) else float(value)  # specificity, if the test set has one class

    counts = confusion.astype(float)
    right, actual, predicted, total = counts.diagonal(), counts.sum(1), counts.sum(0), counts.sum()
    tested = actual > 0
    per_class = {
        "precision": ratio(right, predicted),
        "recall": ratio(right, actual),
        "specificity": (total - actual - predicted + right) / np.where(actual < total, total - actual, np.nan),
        "f1": ratio(2 * right, actual + predicted),
    }
    variances = (total**2 - predicted @ predicted) * (total**2 - actual @ actual)
    scores = {
        "accuracy": right.sum() / total,
        "balanced_accuracy": per_class["recall"][tested].mean(),
        **{f"macro_{name}": values[tested].mean() for name, values in per_class.items()},
        "weighted_f1": per_class["f1"] @ actual / total,
        "mcc": ratio(right.sum() * total - actual @ predicted, math.sqrt(variances)),
        "majority_accuracy": actual.max() / total,
    }
    return {name: number(value) for name, value in scores.items()} | {
        "images": int(total),
        "classes": classes,
        "untested": [label for label, has in zip(classes, tested, strict=True) if not has],
        "per_class": {
            label: {"images": int(actual[i])} | {k: number(v[i]) if tested[i] else None for k, v in per_class.items()}
            for i, label in enumerate(classes)
        },
        "confusion": confusion.tolist(),
    }


def format_metrics(metrics: dict[str, Any]) -> str:
    width = max(map(len, [*metrics["classes"], "class"]))
    columns = ("recall", "precision", "specificity", "f1")
    lines = [f"  {'class':{width}}  images" + "".join(f"{name:>13}" for name in columns)]
    for label, scores in metrics["per_class"].items():
        cells = "".join(f"{'untested':>13}" if scores[name] is None else f"{scores[name]:13.3f}" for name in columns)
        lines.append(f"  {label:{width}}{scores['images']:8,}{cells}")
    overall = (
        "Accuracy {accuracy:.3f} (majority class {majority_accuracy:.3f}), "
        "balanced accuracy {balanced_accuracy:.3f}, macro F1 {macro_f1:.3f}, MCC {mcc:.3f}"
    )
    return "\n".join([*lines, overall.format(**metrics)])


StepFunction = Callable[[Run, nn.Module, Batch], dict[str, Tensor]]


def update(loss: Tensor, optimizer: torch.optim.Optimizer, scaler: torch.amp.GradScaler, lr: float) -> None:
    optimizer.param_groups[0]["lr"] = lr
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    scaler.update()
    optimizer.zero_grad()


def save_checkpoint(run: Run, model: nn.Module, optimizer: torch.optim.Optimizer, scaler: torch.amp.GradScaler) -> None:
    weights = plain_weights(model)
    if not all(value.isfinite().all() for value in weights.values()):
        raise datasets.UserError("The weights are not finite; the last checkpoint stays. Start anew at a lower rate.")
    training = {"model": weights, "optimizer": optimizer.state_dict(), "scaler": scaler.state_dict()}
    save_file(run.folder / "checkpoint.pt", run.state | training | {"format_version": FORMAT_VERSION})


def show_progress(run: Run, line: dict[str, Any], epochs: int, seconds_left: float, live: bool = False) -> None:
    """A line of the log, for people. A live one is drawn over in a terminal."""
    shown = ("loss", "alpha", "mean_lambda", "spread", "knn_accuracy", "val_accuracy", "val_macro_f1")
    values = "".join(f"  {key} {line[key]:.4f}" for key in shown if line.get(key) is not None)
    text = f"{line['stage']} {line['epoch'] + 1}/{epochs}{values}  {line['images_per_second']:.0f} img/s"
    text += f"  {timedelta(seconds=round(seconds_left))} left"
    if live and sys.stdout.isatty():
        print(f"\r\033[K{text}", end="", flush=True)
    else:
        run.say(text)


def fit(
    run: Run,
    stage: str,
    model: nn.Module,
    step_function: StepFunction,
    end_of_epoch: Callable[[int], dict[str, Any]],
    balanced: tuple[bool, ...] = (False,),
    sync_norm: bool = True,
) -> None:
    """The loop of either stage. A batch holds one draw of images for each entry of `balanced`, one after another."""
    args, state, side, size = run.args, run.state, run.sides[stage], batch_size(run, stage)
    if stage == "pretrain":
        epochs, kind, decay = args.pretrain_epochs, "sgd", args.pretrain_weight_decay
        schedule = (args.pretrain_lr, 0.0, "cosine")
    else:
        epochs, kind, decay = args.epochs, args.optimizer, args.weight_decay
        schedule = (args.lr, args.warmup, args.lr_schedule)
    per_epoch = len(side) // size  # the images left over differ from epoch to epoch
    steps = epochs * per_epoch
    net = place(run, model, sync_norm)
    optimizer = make_optimizer(model, kind, decay)
    scaler = torch.amp.GradScaler(run.device.type, enabled=run.precision == "fp16")
    if state["stage"] == stage:
        set_weights(model, state.pop("model"))
        optimizer.load_state_dict(state.pop("optimizer"))
        scaler.load_state_dict(state.pop("scaler") or scaler.state_dict())
    else:
        state |= {"stage": stage, "step": 0, "sums": {}, "seconds": 0.0}
    sync_every = 1 if run.device.type == "cpu" else 20  # reading the loss makes a GPU wait
    share = len(range(run.rank, size, run.world)) / size  # ranks may hold unequal parts of the batch
    first_step = state["step"]
    started = saved = shown = time.monotonic()

    for epoch in range(first_step // per_epoch, epochs):
        seed = [args.seed, STAGES.index(stage)]
        rng = np.random.default_rng([*seed, 0, epoch])
        draws = [epoch_order(side.labels, b, rng)[: per_epoch * size].reshape(per_epoch, size) for b in balanced]
        order = np.hstack([draw[state["step"] % per_epoch :, run.rank :: run.world] for draw in draws])
        model.train()
        pending, clock = [], time.monotonic()
        for images, labels in prefetch(run, (side[positions] for positions in order)):
            step = state["step"]
            rng = np.random.default_rng([*seed, 1, step, run.rank])
            torch.manual_seed(int(rng.integers(2**63)))  # for dropout and noise
            lr = learning_rate(step, steps, *schedule)
            values = step_function(run, net, Batch(images, labels, rng, epoch, step))
            update(values["loss"] * (share * run.world), optimizer, scaler, lr)
            pending.append(torch.stack([value.detach() for value in values.values()]))
            state["step"] += 1
            done = step % per_epoch + 1
            if done % sync_every and done < per_epoch:
                continue

            # Step counts decide every collective. Only after it does rank 0 look at its clock.
            sums = torch.stack(pending).sum(0) * share
            pending.clear()
            if run.world > 1:
                dist.all_reduce(sums)
            state["sums"] = {k: state["sums"].get(k, 0) + v for k, v in zip(values, sums.tolist(), strict=True)}
            if not math.isfinite(state["sums"]["loss"]):
                raise datasets.UserError(
                    f"The loss is not finite at {stage} step {step}; the last checkpoint stays. "
                    "Start anew at a lower learning rate, or with --amp off."
                )
            if "TORCHELASTIC_RUN_ID" in os.environ and os.getppid() != run.launcher:
                sys.exit("torchrun was killed, so this worker stops too.")
            now = time.monotonic()
            state["seconds"], clock = state["seconds"] + now - clock, now
            line: dict[str, Any] = {"stage": stage, "epoch": epoch}
            line |= {key: total / done for key, total in state["sums"].items()}
            line |= {"lr": lr, "images_per_second": done * size * len(balanced) / state["seconds"]}
            left = (now - started) / (state["step"] - first_step) * (steps - state["step"])
            if done == per_epoch:
                line |= end_of_epoch(epoch)
                state |= {"log": [*state["log"], line], "sums": {}, "seconds": 0.0}
            if run.rank > 0:
                continue
            if now - saved >= args.save_every or state["step"] == steps:
                save_checkpoint(run, model, optimizer, scaler)
                saved = time.monotonic()
            if done == per_epoch:
                write_log(run)
            if done == per_epoch or now - shown > (0.5 if sys.stdout.isatty() else 30):
                show_progress(run, line, epochs, left, live=done < per_epoch)
                shown = now
            if done == per_epoch and line.get("spread", 1) < 0.1:
                run.say("Warning: the embeddings have collapsed (spread near 0). Try another --pretrain-lr.")


def supervised_step(run: Run, model: nn.Module, batch: Batch) -> dict[str, Tensor]:
    views = augment(batch.images, run.args.augment, batch.rng)
    with run.autocast():
        logits = model(views)
    logits = logits.float()
    if run.args.balance == "loss":  # logit adjustment (Menon et al., 2021): the log prior is added in training only
        labels = run.sides["train"].labels
        logits = logits + to_device(np.log(np.bincount(labels) / len(labels)).astype(np.float32), run.device)
    return {"loss": F.cross_entropy(logits, batch.labels)}


def train_and_test(
    run: Run,
    data: datasets.Data,
    model: nn.Module,
    step_function: StepFunction = supervised_step,
    balanced: tuple[bool, ...] | None = None,
) -> None:
    """Train with labels, keep the epoch with the best validation macro F1, and score it once on the test set."""
    classes, val, test = data.classes, run.sides["val"], run.sides["test"]
    selecting = run.args.val_fraction > 0 and 2 * len(set(val.labels)) >= len(classes)
    if not selecting:
        run.say("Validation is off or holds under half the classes, so the last epoch stands.")

    def score(side: datasets.Side, logits: Tensor) -> dict[str, Any]:
        return classification_metrics(confusion_matrix(side.labels, logits.argmax(1).numpy(), len(classes)), classes)

    def validate(epoch: int) -> dict[str, Any]:
        with run.autocast():
            scores = score(val, infer(run, model, val)) if len(val) else {}
        best = run.state["best"]
        if selecting and (best is None or scores["macro_f1"] >= best["macro_f1"]):
            run.state["best"] = {"macro_f1": scores["macro_f1"], "epoch": epoch, "weights": plain_weights(model)}
        return {f"val_{key}": scores.get(key) for key in ("accuracy", "balanced_accuracy", "macro_f1", "mcc")}

    fit(run, "train", model, step_function, validate, balanced or (run.args.balance == "sampler",))
    best = run.state["best"] or {"epoch": run.args.epochs - 1, "weights": plain_weights(model)}
    set_weights(model, best["weights"])
    logits = infer(run, model, test)
    if run.rank > 0:
        return
    preprocessing = {"image_size": run.args.image_size, "resize": "pillow-bilinear", "mean": MEAN, "std": STD}
    saved = {"weights": best["weights"], "settings": run.config, "classes": classes, "preprocessing": preprocessing}
    save_file(run.folder / "model.pt", saved | {"format_version": FORMAT_VERSION})
    rows = (
        [record.filename, record.label, record.group, classes[p.argmax()], *p.tolist()]
        for record, p in zip(data.side("test"), logits.double().softmax(1).numpy(), strict=True)
    )
    header = ["filename", "label", "group", "predicted", *(f"p_{label}" for label in classes)]
    datasets.write_table(run.folder / "predictions.csv", header, rows)
    metrics = score(test, logits) | {"epoch": best["epoch"]}
    datasets.write_text(run.folder / "metrics.json", json.dumps(metrics, indent=2) + "\n")  # last: it marks the end


def finish_run(run: Run, data: datasets.Data) -> None:
    if run.world > 1:
        gather(run, None)  # no rank leaves before the results are written
        gc.collect()  # a DistributedDataParallel in a reference cycle would keep the group's threads running
        dist.destroy_process_group()
    if run.rank > 0:
        return
    folder = shlex.quote(str(run.folder))
    if run.state["stage"] == "finished":
        run.say("This run had already finished; nothing was changed.")
    if not run.args.epochs:
        run.say(f"Next: fine-tune on labelled data with --arch {run.args.arch} --pretrain-epochs 0 --weights {folder}")
        return
    metrics = json.loads((run.folder / "metrics.json").read_text("utf-8"))
    source = "GENERATED images, which say nothing about real ones" if data.kind == "demo" else "images"
    run.say(f"\nTest scores of epoch {metrics['epoch'] + 1}, on {metrics['images']:,} {source}:")
    run.say(format_metrics(metrics))
    run.say(f"Next: python {f'-m {__package__}.evaluate' if __package__ else 'evaluate.py'} report {folder}")


def run_as_command(main: Callable[[], None]) -> None:
    """Show an error of use as one message, without a traceback."""
    try:
        main()
    except (datasets.UserError, OSError) as error:
        # Ranks mostly fail alike. The first gets time to speak, and torchrun then ends the others.
        time.sleep(min(3 * int(os.getenv("LOCAL_RANK", "0")), 20))
        print(f"error: {error}", file=sys.stderr, flush=True)
        os._exit(1)  # a clean exit could wait for ever on a collective that other ranks have left


# ---- Pretrained weights and pretraining (the same text in cmixup_simsiam.py and baselines.py)


def add_pretraining_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("pretraining").add_argument
    add("--weights", help="the start: imagenet, none, a state dict, or a run folder")
    add("--unlabeled", help="a folder of images; by default the dataset's unlabelled ones, else the training side")
    add("--pretrain-epochs", type=datasets.number(int, 0), help="epochs without labels")
    add("--pretrain-lr", type=datasets.number(float, 0), help="SGD's peak rate, with cosine decay")
    add("--pretrain-weight-decay", type=datasets.number(float, 0), default=1e-4, help="L2 penalty on all weights")
    add("--pretrain-batch-size", type=datasets.number(int, 2), help="by default --batch-size")


def head_name(model: nn.Module) -> str:
    """The layer that gives the logits: the last linear one, or SqueezeNet's last convolution."""
    return [name for name, module in model.named_modules() if isinstance(module, nn.Linear | nn.Conv2d)][-1]


def read_weights(source: str, arch: str) -> dict[str, Any]:
    if source == "imagenet":
        choices = torchvision.models.get_model_weights(arch)
        try:  # V1 are the weights that the papers' era knew; V2 come from a later recipe
            return torchvision.models.get_model(arch, weights=getattr(choices, "IMAGENET1K_V1", "DEFAULT")).state_dict()
        except (OSError, RuntimeError) as error:
            raise datasets.UserError(
                f"ImageNet weights for {arch} could not be downloaded ({error}). "
                "Give a state dict with --weights PATH, or train from scratch with --weights none."
            ) from None
    path = Path(source).expanduser()
    if path.is_dir():
        path /= "encoder.pt" if (path / "encoder.pt").exists() else "model.pt"
    content = load_file(path)
    content = next(
        (content[k] for k in ("weights", "state_dict", "model") if isinstance(content.get(k), dict)), content
    )
    return {re.sub(r"^(module\.|_orig_mod\.)+", "", str(name)): value for name, value in content.items()}


def load_weights(model: nn.Module, source: str, arch: str) -> None:
    """Fill all but the head from `source`. Anything missing, extra or of another shape is an error."""
    if source == "none":
        return
    ignored = re.compile(rf"{re.escape(head_name(model))}\.|aux\d\.|AuxLogits\.|.*num_batches_tracked$")
    given = {name: value for name, value in read_weights(source, arch).items() if not ignored.match(name)}
    shapes = {name: value.shape for name, value in model.state_dict().items() if not ignored.match(name)}
    if wrong := [n for n in shapes.keys() | given.keys() if shapes.get(n, 0) != getattr(given.get(n), "shape", None)]:
        raise datasets.UserError(
            f"--weights {source} does not fit --arch {arch} at this image size: "
            f"{datasets.some(wrong, 3)} are missing, extra or of another shape."
        )
    set_weights(model, model.state_dict() | given)


def embedding_spread(z: Tensor) -> Tensor:
    """Deviation of unit embeddings [N, dim] over the batch, scaled so that 1 is evenly spread and 0 is collapsed."""
    return F.normalize(z.detach().float()).std(0).mean() * math.sqrt(z.shape[1])


def knn_accuracy(run: Run, backbone: nn.Module) -> float | None:
    """How well the validation images' nearest training images vote for their class (Wu et al., 2018)."""
    train, val = run.sides["train"], run.sides["val"]
    if not len(val):
        return None
    bank = train[:: math.ceil(len(train) / max(256, len(run.sides["pretrain"]) // 10))]  # cheap beside an epoch
    with run.autocast():
        known, asked = infer(run, backbone, bank), infer(run, backbone, val)
    similarity, nearest = (F.normalize(asked) @ F.normalize(known).T).topk(min(20, len(bank)))
    votes = F.one_hot(torch.from_numpy(bank.labels))[nearest] * (similarity / 0.07).exp()[..., None]
    return float((votes.sum(1).argmax(1).numpy() == val.labels).mean())


def remove_head(model: nn.Module) -> tuple[str, Any]:
    """Turn a classifier into a backbone. Returns what `model.set_submodule` needs to turn it back."""
    name = head_name(model)
    head = model.get_submodule(name)
    model.set_submodule(name, nn.Identity())
    return name, head


# ---- The stages


def pretrain(run: Run, model: nn.Module) -> None:
    name, head = remove_head(model)
    length, images = run.args.moco_queue, len(run.sides["pretrain"])
    if length >= images:
        length = images // 2
        run.say(f"The queue is shortened to {length:,} keys, half the images, so that it holds few of a query's own.")
    moco = MoCo(model, head.weight.shape[1], length, run.args.moco_momentum)
    # Synchronised BatchNorm would undo the shuffling.
    fit(run, "pretrain", moco, moco_step, lambda epoch: {"knn_accuracy": knn_accuracy(run, model)}, sync_norm=False)
    if run.rank == 0:
        save_file(run.folder / "encoder.pt", plain_weights(model))
    model.set_submodule(name, head)


def main(argv: list[str] | None = None) -> None:
    args = parse_args(argv)
    if args.arch in WRITTEN_OUT and args.weights == "imagenet":
        raise datasets.UserError(f"{args.arch} has no ImageNet weights. Give --weights none, or --weights PATH.")
    data = datasets.load(args, needs_labels=args.epochs > 0)
    args.image_size = args.image_size or (320 if data.kind == "RLE" else 336)
    torch.manual_seed(args.seed)
    model = build_classifier(vars(args), max(1, len(data.classes)))
    load_weights(model, args.weights, args.arch)
    run = start_run(args, data, model)
    if args.pretrain_epochs and run.state["stage"] in (None, "pretrain"):
        pretrain(run, model)
    if args.epochs and run.state["stage"] != "finished":
        if args.method == "balanced-mixup":
            train_and_test(run, data, model, balanced_mixup_step, balanced=(False, True))
        else:
            train_and_test(run, data, model)
    finish_run(run, data)


if __name__ == "__main__":
    run_as_command(main)
