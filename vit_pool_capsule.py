"""A Vision Transformer with pooling, trained from scratch on wireless capsule endoscopy.

A plain ViT keeps the same tokens in every layer. Here, between stages, the patch tokens go back onto their grid and
through a depthwise convolution that halves each side and widens the channels, as in a CNN. A linear layer widens the
class token to match, and the head reads the class token. The design is PiT's (Heo et al., ICCV 2021).

Bai et al., Electronics 11(17), 2747, 2022, doi:10.3390/electronics11172747. Our readings of it: docs/reference/vit.md.
The method ends with main(). Augmentation, the optimiser and the scores follow, and then the banner "Housekeeping".

    torchrun --nproc_per_node=2 vit_pool_capsule.py
    torchrun --nproc_per_node=2 vit_pool_capsule.py --data kvasir-capsule/
"""

from __future__ import annotations

import argparse
import functools
import gc
import importlib.util
import io
import itertools
import json
import math
import os
import re
import shlex
import shutil
import signal
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from datetime import timedelta
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import torch
import torch.distributed as dist
import torch.distributed.nn  # unused, but it must come before any process group, or gloo can abort at exit
import torch.nn.functional as F
from torch import Tensor, nn

if TYPE_CHECKING or not __package__:
    import datasets  # datasets.py beside this file, not Hugging Face's
else:
    from . import datasets

SCRIPT = "vit_pool_capsule"  # stored with each run. Give a changed copy its own, which then leads its runs' names
RECIPE = {"optimizer": "adam", "lr": 0.001, "augment": "capsule"}  # the paper's; the next line is our choice
RECIPE |= {"warmup": 0.1, "lr_schedule": "cosine", "weight_decay": 0.0, "balance": "none", "keep": "best"}
PRESETS: dict[str, dict[str, Any]] = {
    "paper": RECIPE | {"arch": "paper", "epochs": 100, "batch_size": 128},  # at 336 px, or 320 px on RLE
    "quick": RECIPE | {"arch": "small", "epochs": 40, "image_size": 64},
}
# Public: PoolingViT(classes, image_size, **SHAPES[name]).
# The paper gives its three poolings but not its sizes: `paper` is our choice, near PiT-Ti's cost.
SHAPES: dict[str, dict[str, Any]] = {
    "paper": {"depths": [4, 8, 4, 1], "heads": [2, 4, 8, 16], "head_dim": 32, "patch_size": 16, "patch_stride": 16},
    "small": {"depths": [1, 2, 2, 1], "heads": [2, 4, 8, 16], "head_dim": 16, "patch_size": 8, "patch_stride": 8},
    "pit_ti": {"depths": [2, 6, 4], "heads": [2, 4, 8], "head_dim": 32, "patch_size": 16, "patch_stride": 8},
    "pit_xs": {"depths": [2, 6, 4], "heads": [2, 4, 8], "head_dim": 48, "patch_size": 16, "patch_stride": 8},
    "pit_s": {"depths": [2, 6, 4], "heads": [3, 6, 12], "head_dim": 48, "patch_size": 16, "patch_stride": 8},
}


def parse_args(argv: list[str], stored: dict[str, Any] | None = None) -> argparse.Namespace:
    parser = common_flags()
    positive = datasets.number(int, 1)
    add = parser.add_argument_group("the network").add_argument
    add("--arch", choices=SHAPES, help="a shape, which the flags below override")
    add("--depths", type=datasets.counts, nargs="+", help="blocks in each stage, as 2,6,4; one makes a plain ViT")
    add("--heads", type=datasets.counts, nargs="+", help="attention heads in each stage")
    add("--head-dim", type=positive, help="channels a head")
    add("--patch-size", type=positive, help="a patch's side in pixels")
    add("--patch-stride", type=positive, help="pixels between patches; by default they overlap as much as in --arch")
    args = parse_over_preset(parser, argv, stored or {})
    if not args.epochs:
        parser.error("with --epochs 0 there is nothing to train")
    shape = SHAPES[args.arch]
    args.depths = np.hstack(args.depths).tolist() if args.depths else shape["depths"]
    args.heads = np.hstack(args.heads).tolist() if args.heads else shape["heads"][: len(args.depths)]
    args.head_dim = args.head_dim or shape["head_dim"]
    args.patch_size = args.patch_size or shape["patch_size"]
    args.patch_stride = args.patch_stride or max(1, args.patch_size * shape["patch_stride"] // shape["patch_size"])
    method = "pooling-vit" if len(args.depths) > 1 else "plain-vit"
    args.name = args.name or datasets.default_name(SCRIPT, f"{method}-{args.arch}", args)
    return args


# ---- The method, and its loop


class Block(nn.Module):
    """Section 3.1: LayerNorm, multi-head self-attention, LayerNorm, MLP, on tokens [N, T, width]."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.norm1 = nn.LayerNorm(width, eps=1e-6)
        self.qkv = nn.Linear(width, 3 * width)
        self.project = nn.Linear(width, width)
        self.norm2 = nn.LayerNorm(width, eps=1e-6)
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))

    def forward(self, tokens: Tensor, class_token_only: bool = False) -> Tensor:
        qkv = self.qkv(self.norm1(tokens)).unflatten(-1, (3, self.heads, -1))
        query, key, value = (part.transpose(1, 2) for part in qkv.unbind(2))  # each [N, heads, T, head_dim]
        if class_token_only:
            tokens, query = tokens[:, :1], query[:, :, :1]
        attended = F.scaled_dot_product_attention(query, key, value)
        tokens = tokens + self.project(attended.transpose(1, 2).flatten(2))
        return tokens + self.mlp(self.norm2(tokens))


class Pooling(nn.Module):
    """Section 3.3: tokens [N, 1 + grid_size^2, width] become [N, 1 + ceil(grid_size / 2)^2, wider]."""

    def __init__(self, width: int, wider: int) -> None:
        super().__init__()
        self.patches = nn.Conv2d(width, wider, kernel_size=3, stride=2, padding=1, groups=width)
        self.class_token = nn.Linear(width, wider)  # which only widens it

    def forward(self, tokens: Tensor) -> Tensor:
        grid_size = math.isqrt(tokens.shape[1] - 1)
        grid = tokens[:, 1:].unflatten(1, (grid_size, grid_size)).permute(0, 3, 1, 2)  # [N, width, rows, columns]
        patches = self.patches(grid).flatten(2).transpose(1, 2)
        return torch.cat([self.class_token(tokens[:, :1]), patches], dim=1).to(tokens.dtype)  # fp32, under autocast too


class PoolingViT(nn.Module):
    """Figure 2B: images [N, 3, image_size, image_size] to logits [N, classes]."""

    def __init__(
        self,
        classes: int,
        image_size: int,
        depths: list[int],
        heads: list[int],
        head_dim: int,
        patch_size: int,
        patch_stride: int,
    ) -> None:
        super().__init__()
        widths = [count * head_dim for count in heads]
        grid_size = (image_size - patch_size) // patch_stride + 1
        self.embed = nn.Conv2d(3, widths[0], patch_size, patch_stride)
        self.position = nn.Parameter(nn.init.trunc_normal_(torch.empty(1, grid_size * grid_size, widths[0]), std=0.02))
        self.class_token = nn.Parameter(nn.init.trunc_normal_(torch.empty(1, 1, widths[0]), std=0.02))
        self.layers = nn.ModuleList()
        for stage, width in enumerate(widths):
            if stage > 0:
                self.layers.append(Pooling(widths[stage - 1], width))
            self.layers.extend(Block(width, heads[stage]) for _ in range(depths[stage]))
        self.norm = nn.LayerNorm(widths[-1], eps=1e-6)
        self.head = nn.Linear(widths[-1], classes)

    def forward(self, images: Tensor) -> Tensor:
        patches = self.embed(images).flatten(2).transpose(1, 2) + self.position
        tokens = torch.cat([self.class_token.expand(images.shape[0], -1, -1), patches], dim=1)
        *layers, last = self.layers
        for layer in layers:
            tokens = layer(tokens)
        # The head reads the class token alone, so the last block skips the patches. For a loss on them, pass False.
        return self.head(self.norm(last(tokens, class_token_only=True)[:, 0]))


def build_classifier(settings: dict[str, Any], classes: int) -> nn.Module:
    size, patch, stride, heads = (settings[key] for key in ("image_size", "patch_size", "patch_stride", "heads"))
    if len(heads) != len(settings["depths"]) or any(b % a for a, b in itertools.pairwise(heads)):  # for Pooling
        raise datasets.UserError("Give --heads a number for each of --depths, each a multiple of the one before.")
    if size < patch or (size - patch) % stride:
        below = max(patch, size - (size - patch) % stride)
        cause = f"Patches of {patch} px at stride {stride} do not tile {size} px"
        raise datasets.UserError(f"{cause}. Use --image-size {below} or {below + stride}.")
    return PoolingViT(classes, size, settings["depths"], heads, settings["head_dim"], patch, stride)


def train(run: Run, model: nn.Module) -> None:
    """From scratch, with cross-entropy. `run` (see Run, below) holds the flags, the images and the step."""
    args = run.args
    net = distribute(run, model)  # one set of weights: train through `net`, score and save `model`
    log_shares = np.log(np.bincount(run.splits["train"].labels) / len(run.splits["train"])).astype(np.float32)
    prior = to_device(log_shares, run.device) if args.balance == "loss" else 0  # logit adjustment (Menon et al., 2021)
    optimizer = make_optimizer([{"params": model.parameters()}], args.optimizer, args.lr, args.weight_decay)
    scaler = torch.amp.GradScaler(run.device.type, enabled=precision(run) == "fp16")
    begin_stage(run, "train", args.epochs, args.batch_size, model, optimizer, scaler)  # or resume it, at run.step

    for _ in range(run.epoch, args.epochs):
        model.train()
        for images, labels, rng in batches(run, "balanced" if args.balance == "sampler" else "shuffled"):
            x = augment(images, args.augment, rng, run.normalize)
            with autocast(run):
                logits = net(x)
            loss = F.cross_entropy(logits.float() + prior, labels)

            set_learning_rates(run, optimizer, args.warmup, args.lr_schedule)
            scaler.scale(loss * run.rank_weight).backward()
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()
            end_step(run, loss=loss)  # advances run.step; may save, and on a signal exit
        end_epoch(run, **validate_and_keep_best(run, model))


def main(argv: list[str] | None = None) -> None:
    for run in start_runs(sys.argv[1:] if argv is None else argv):  # one or, with --fold all, one for each fold
        args = run.args
        args.image_size = args.image_size or (320 if run.data.kind == "RLE" else 336)
        torch.manual_seed(args.seed)
        model = build_classifier(vars(args), len(run.data.classes))
        begin_run(run, model)
        train(run, model)
        test_and_save(run, model, load_kept_epoch(run, model))


# ---- The functions from here on have the same text in all training scripts. This one may not use every branch.
# ---- The state of a run, and its images: augmentation and loading

IMAGENET = (0.485, 0.456, 0.406, 0.229, 0.224, 0.225)  # the means, then the deviations
GREY = (0.2989, 0.587, 0.114)
RANK = int(os.getenv("RANK", "0"))  # this process, as torchrun numbers it
WORLD = int(os.getenv("WORLD_SIZE", "1"))  # the number of processes
LOCAL_RANK = int(os.getenv("LOCAL_RANK", "0"))


@dataclass
class Run:
    """One fold's run, as one process sees it."""

    args: argparse.Namespace
    device: torch.device
    folder: Path = Path()
    data: datasets.Data = field(default_factory=datasets.Data)
    folds_to_come: int = 0
    config: dict[str, Any] = field(default_factory=dict)
    checkpoint: dict[str, Any] = field(default_factory=dict)  # as read, until its loop takes it up
    splits: dict[str, datasets.Split] = field(default_factory=dict)  # train, val, test and pretrain
    normalize: Sequence[float] = IMAGENET
    cleanup: ExitStack = field(default_factory=ExitStack)  # closed when the run ends
    received_signal: int = 0  # SIGINT or SIGTERM, once this process has got one
    # The loop under way. Random draws and learning rates follow from `step`, so they need not be saved.
    stage: str = ""
    step: int = 0
    epochs: int = 0
    steps_per_epoch: int = 0
    batch_size: int = 0
    rank_weight: float = 1.0  # scales this rank's mean loss; 1 unless a batch divides unevenly among the ranks
    training: dict[str, Any] = field(default_factory=dict)  # what a checkpoint saves: `model`, `optimizer`, `scaler`
    sums: dict[str, Any] = field(default_factory=dict)  # of the steps' values, over the epoch so far
    progress: dict[str, Any] = field(default_factory=dict)  # the epoch's line of the log, so far
    log: list[dict[str, Any]] = field(default_factory=list)
    scores: dict[str, Any] = field(default_factory=dict)  # any further ones for metrics.json
    best: dict[str, Any] | None = None  # the `macro_f1`, `epoch` and `weights` of the best epoch on validation
    next_read: float = 0  # the step at which a GPU is next waited for
    timed_from: tuple[int, float] = (0, 0)  # a step, and its time.monotonic()
    saved_at: float = 0
    shown_at: float = -math.inf

    @property
    def epoch(self) -> int:
        return self.step // self.steps_per_epoch


def draw_augmentation(recipe: str, count: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """Separate draws for each of `count` images. `cmixup` is the C-Mixup paper's recipe, `capsule` the ViT paper's."""
    draws = {"flip_x": rng.random(count) < 0.5, "flip_y": rng.random(count) < 0.5}
    if recipe == "capsule":  # flips, any rotation and Gaussian noise
        return draws | {"degrees": rng.uniform(-180, 180, count), "noise": rng.uniform(0, 0.03, count)}
    if recipe == "varied":  # ours: it varies what tells one camera from another
        return draws | {
            "degrees": rng.uniform(-180, 180, count),
            "scale": rng.uniform(1, 1.5, count),
            "shift": rng.uniform(-0.05, 0.05, count),
            "jitter": rng.uniform(0.75, 1.25, (count, 3)),
            "radius": rng.uniform(0.95, 1.4, count),  # of a round field of view, in half widths
            "blur": rng.uniform(-0.5, 1, count),  # below 0 it sharpens
        }
    one_of = rng.integers(3, size=count)  # the recipe `cmixup`
    return draws | {
        "scale": np.where(one_of == 0, rng.uniform(0.95, 1.2, count), 1),
        "shift": np.where(one_of == 1, rng.uniform(-0.05, 0.05, count), 0),
        "degrees": np.where(one_of == 2, rng.uniform(-45, 45, count), 0),
        "jitter": rng.uniform(0.75, 1.25, (count, 3)),  # brightness, contrast, saturation
    }


def inverse_affine(draws: dict[str, np.ndarray]) -> np.ndarray:
    """[N, 2, 3]: from an output pixel's (x, y, 1) to its source's (x, y), on a scale of -1 to 1. Flips come last."""
    angle = np.radians(draws["degrees"])
    scale = draws.get("scale", 1)
    shift = 2 * draws.get("shift", 0)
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
    brightness, contrast, saturation = factors.T[..., None, None, None]
    images.mul_(brightness).clamp_(max=255)
    for factor, is_of_whole_image in ((contrast, True), (saturation, False)):  # each blends with a grey
        x = images.mean((2, 3), keepdim=True) if is_of_whole_image else images
        grey = (x[:, :1] * GREY[0]).add_(x[:, 1:2], alpha=GREY[1]).add_(x[:, 2:], alpha=GREY[2])
        images.mul_(factor).add_(grey.mul_(1 - factor)).clamp_(0, 255)  # lerp_ is slower when it broadcasts


def apply_augmentation(images: Tensor, draws: dict[str, np.ndarray], normalize: Sequence[float] = IMAGENET) -> Tensor:
    """uint8 [N, 3, S, S] to float32 on the same device: what was drawn, if anything, then (x - mean) / deviation."""
    arrays = {"mean": 255 * np.array(normalize[:3]), "gain": 1 / (255 * np.array(normalize[3:]))}
    arrays |= {name: draws[name] for name in ("jitter", "radius", "blur", "noise") if name in draws}
    if draws:
        arrays["theta"] = inverse_affine(draws)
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
        if "radius" in given:
            axis = torch.linspace(-1, 1, x.shape[-1], device=x.device)
            x.mul_(torch.hypot(axis[:, None], axis) < given["radius"][part, None, None, None])
        if "blur" in given:
            soft = F.avg_pool2d(F.avg_pool2d(x, 3, 1, 1, count_include_pad=False), 3, 1, 1, count_include_pad=False)
            x.addcmul_(soft.sub_(x), given["blur"][part, None, None, None])
        if "noise" in given:
            x.addcmul_(torch.randn_like(x), given["noise"][part, None, None, None], value=255).clamp_(0, 255)
        torch.mul(x.sub_(given["mean"][:, None, None]), given["gain"][:, None, None], out=result[part])
    return result


def augment(images: Tensor, recipe: str, rng: np.random.Generator, normalize: Sequence[float] = IMAGENET) -> Tensor:
    """One view of a batch. Call it outside autocast: in bf16 the grid is off by whole pixels."""
    draws = {} if recipe == "none" else draw_augmentation(recipe, len(images), rng)
    return apply_augmentation(images, draws, normalize)


def epoch_order(labels: np.ndarray, kind: str, rng: np.random.Generator) -> np.ndarray:
    """An epoch's positions: each image once if `shuffled`; if `balanced`, as many draws, all classes equally likely."""
    if kind == "shuffled":
        return rng.permutation(len(labels))
    weights = 1 / np.bincount(labels)[labels]
    return rng.choice(len(labels), len(labels), p=weights / weights.sum())


def batches(run: Run, *kinds: str) -> Iterator[tuple[Tensor, Tensor, np.random.Generator]]:
    """The epoch's remaining steps: this rank's uint8 images [N, 3, S, S], their labels, and the step's generator.

    With several `kinds` of order, a step gets a batch of each, one after the other.
    """
    split = run.splits[run.stage]
    seed = [run.args.seed, int(run.stage == "train")]
    order_rng = np.random.default_rng([*seed, 0, run.epoch])
    used = run.steps_per_epoch * run.batch_size
    done = run.step % run.steps_per_epoch
    orders = [epoch_order(split.labels, kind, order_rng)[:used].reshape(-1, run.batch_size) for kind in kinds]
    mine = np.hstack([order[done:, RANK::WORLD] for order in orders])  # a row a step
    run.timed_from = run.step, time.monotonic()
    for images, labels in prefetch(run, (split[positions] for positions in mine)):
        step_rng = np.random.default_rng([*seed, 1, run.step, RANK])
        torch.manual_seed(int(step_rng.integers(2**63)))  # so that a resumed run draws the same noise and dropout
        yield images, labels, step_rng


def prefetch(run: Run, parts: Iterable[datasets.Split]) -> Iterator[list[Tensor]]:
    """Each part's images and labels on the device. Threads read and pin ahead: Pillow and NumPy release the GIL."""
    cuda = run.device.type == "cuda"
    workers = run.args.workers

    def read(part: datasets.Split) -> list[Tensor]:
        with torch.cuda.device(run.device) if cuda else nullcontext():
            return [x.pin_memory() if cuda else x for x in map(torch.from_numpy, (part.pixels(), part.labels))]

    with ThreadPoolExecutor(max(1, workers)) as pool:
        jobs = (pool.submit(read, part) for part in parts)
        ahead = list(itertools.islice(jobs, workers + 1))
        while ahead:
            yield [tensor.to(run.device, non_blocking=cuda) for tensor in ahead.pop(0).result()]
            ahead.extend(itertools.islice(jobs, 1))


def to_device(array: np.ndarray, device: torch.device) -> Tensor:
    tensor = torch.from_numpy(array)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)


# ---- The optimiser, mixed precision and processes


def make_optimizer(groups: list[dict[str, Any]], kind: str, lr: float, weight_decay: float) -> torch.optim.Optimizer:
    """`groups` are torch's parameter groups: each has `params`, and may have its own `lr` and `weight_decay`."""
    groups = [group | {"params": [p for p in group["params"] if p.requires_grad]} for group in groups]
    parameters = [parameter for group in groups for parameter in group["params"]]
    fused = parameters[0].device.type in ("cpu", "cuda")  # MPS's fused kernels go wrong under loss scaling
    if kind != "sgd":
        adam = torch.optim.AdamW if kind == "adamw" else torch.optim.Adam
        return adam(groups, lr, weight_decay=weight_decay, fused=fused)
    optimizer = torch.optim.SGD(groups, lr, momentum=0.9, weight_decay=weight_decay, fused=fused)
    for parameter in parameters:  # fused SGD would leave these uninitialised if loss scaling skipped the first step
        optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
    return optimizer


def learning_rate(step: int, steps: int, peak: float, warmup: float, schedule: str) -> float:
    """A linear rise over the share `warmup` of the steps, then constant or a cosine decay towards 0."""
    rising = round(warmup * steps)
    if step < rising:
        return peak * (step + 1) / rising
    if schedule == "constant":
        return peak
    return peak * (1 + math.cos(math.pi * (step - rising) / (steps - rising))) / 2


def set_learning_rates(run: Run, optimizer: torch.optim.Optimizer, warmup: float, schedule: str) -> None:
    """Each parameter group follows the schedule up to its own peak: the rate that it was made with."""
    for group in optimizer.param_groups:
        peak = group.setdefault("initial_lr", group["lr"])
        group["lr"] = learning_rate(run.step, run.epochs * run.steps_per_epoch, peak, warmup, schedule)


def precision(run: Run) -> str:
    """What --amp comes to: bf16, fp16 or off."""
    if run.args.amp != "auto":
        return run.args.amp
    if run.device.type == "cuda" and torch.cuda.get_device_capability(run.device)[0] >= 8:  # Ampere brought bf16
        return "bf16"
    return "fp16" if run.device.type in ("cuda", "mps") else "off"


def autocast(run: Run) -> AbstractContextManager:
    dtype = {"bf16": torch.bfloat16, "fp16": torch.float16}.get(precision(run))
    return torch.autocast(run.device.type, dtype) if dtype else nullcontext()


def memory_format(device: torch.device) -> torch.memory_format:
    """Channels-last is faster, but has wrong gradients on MPS (pytorch#175189) and on CUDA before 2.14 (#188344)."""
    faulty = device.type == "mps" or (device.type == "cuda" and torch.__version__ < "2.14")  # as versions, not text
    return torch.contiguous_format if faulty else torch.channels_last


def distribute(run: Run, model: nn.Module) -> nn.Module:
    """Put `model` on the device, and return the wrapper to train it through."""
    net: Any = model.to(run.device, memory_format=memory_format(run.device))  # type: ignore[call-overload]
    if WORLD > 1:
        # Unless it looks for unused gradients, DDP regroups them after a step, and a resumed run's last bits differ.
        keep_order = run.device.type == "cpu" and WORLD > 2
        net = nn.parallel.DistributedDataParallel(net, gradient_as_bucket_view=True, find_unused_parameters=keep_order)
    return cast(nn.Module, torch.compile(net)) if run.args.compile else net


def choose_device(wanted: str) -> torch.device:
    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available() and WORLD == 1, "cpu": True}
    kind = next(filter(present.get, present)) if wanted == "auto" else wanted
    if not present[kind]:
        raise datasets.UserError(f"--device {kind} is not available here. Use --device auto.")
    if kind != "cuda":
        return torch.device(kind)
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = False  # so that what runs outside autocast, the test above all, is true fp32
    device = torch.device("cuda", LOCAL_RANK % torch.cuda.device_count())
    torch.cuda.set_device(device)
    return device


def join_processes(device: torch.device) -> None:
    """NCCL refuses two ranks on one card, so those share it over gloo."""
    has_own_gpu = device.type == "cuda" and int(os.getenv("LOCAL_WORLD_SIZE", "1")) <= torch.cuda.device_count()
    limit = timedelta(minutes=10)
    store, _, _ = next(dist.rendezvous("env://", timeout=limit))
    # After a restart the store still holds dead workers' keys. Agree on a prefix that only living ranks can make.
    store.set(f"token/{RANK}", os.urandom(16).hex())
    for _ in range(limit.seconds * 20):
        prefix = str(datasets.digest(b"".join(store.get(f"token/{rank}") for rank in range(WORLD))))
        store.set(f"prefix/{RANK}", prefix)
        if all(store.get(f"prefix/{rank}").decode() == prefix for rank in range(WORLD)):
            store = dist.PrefixStore(prefix, store)
            dist.init_process_group("nccl" if has_own_gpu else "gloo", None, limit, WORLD, RANK, store)
            slow_group()  # before anything fallible, so that each rank notices at once when another ends
            return
        time.sleep(1 / 20)
    raise datasets.UserError("Another node has not started within ten minutes. See its output.")


@functools.cache
def slow_group() -> Any:
    """A second process group, which waits as long as the others live: a node's cache can take hours."""
    return dist.new_group(backend="gloo", timeout=timedelta(days=7))


def gather(value: Any) -> list[Any]:
    """Every rank's value, in rank order."""
    if WORLD == 1:
        return [value]
    boxes = [[value] for _ in range(WORLD)]
    try:
        for rank in range(WORLD):  # all_gather would pad every value to the largest, which may be a checkpoint
            dist.broadcast_object_list(boxes[rank], rank, slow_group())
    except RuntimeError as error:
        raise datasets.UserError(f"Another process has ended, so this one does too. See its output. {error}") from None
    return [box[0] for box in boxes]


def say(text: str, end: str = "\n") -> None:
    if RANK == 0:
        print(("\r\033[K" if sys.stdout.isatty() else "") + text, end=end, flush=True)


# ---- Scores


def classification_metrics(confusion: np.ndarray, classes: list[str]) -> dict[str, Any]:
    """The scores of metrics.json. Macro averages run over the classes that have test images. 0 / 0 is None."""
    counts = confusion.astype(float)
    right = counts.diagonal()
    actual = counts.sum(1)
    predicted = counts.sum(0)
    total = counts.sum()
    tested = actual > 0
    variances = (total**2 - predicted @ predicted) * (total**2 - actual @ actual)  # under the MCC's square root
    with np.errstate(invalid="ignore"):
        per_class = {
            "precision": right / predicted.clip(1),
            "recall": right / actual,
            "specificity": (total - actual - predicted + right) / (total - actual),
            "f1": 2 * right / (actual + predicted),
        }
        scores = {
            "accuracy": right.sum() / total,
            "balanced_accuracy": per_class["recall"][tested].sum() / tested.sum(),
            **{f"macro_{name}": values[tested].sum() / tested.sum() for name, values in per_class.items()},
            "weighted_f1": np.nan_to_num(per_class["f1"]) @ actual / total,
            "mcc": (right.sum() * total - actual @ predicted) / math.sqrt(max(1, variances)) if total else math.nan,
            "majority_accuracy": actual.max() / total,
        }
    rows: dict[str, Any] = {label: {"images": int(actual[i])} for i, label in enumerate(classes)}
    for (i, label), (name, values) in itertools.product(enumerate(classes), per_class.items()):
        rows[label][name] = float(values[i]) if tested[i] and not math.isnan(values[i]) else None
    untested = [label for label in classes if not rows[label]["images"]]
    about = {"images": int(total), "classes": classes, "untested": untested, "per_class": rows}
    numbers = {name: None if math.isnan(value) else float(value) for name, value in scores.items()}
    return numbers | about | {"confusion": confusion.tolist()}


def pooled_metrics(folds: list[dict[str, Any]]) -> dict[str, Any]:
    return classification_metrics(np.sum([own["confusion"] for own in folds], 0), folds[0]["classes"])


def score(run: Run, split: str, logits: Tensor) -> dict[str, Any]:
    count = len(run.data.classes)
    labels = run.splits[split].labels
    predicted = logits.argmax(1).numpy()
    confusion = np.bincount(labels * count + predicted, minlength=count**2).reshape(count, count)  # [true, predicted]
    return classification_metrics(confusion, run.data.classes)


@torch.no_grad()
def infer(run: Run, model: nn.Module, split: datasets.Split) -> Tensor:
    """The model's outputs for a split, on the CPU. Each rank takes one stretch of the images."""
    model.eval()
    if WORLD > 1:
        for buffer in model.buffers():  # all use rank 0's, which are the ones that are saved
            dist.broadcast(buffer, 0)
    mine = split[np.array_split(np.arange(len(split)), WORLD)[RANK]]
    size = max(1, run.args.batch_size // WORLD)
    parts = prefetch(run, (mine[start : start + size] for start in range(0, len(mine), size)))
    on_device = [model(apply_augmentation(images, {}, run.normalize)) for images, _ in parts]
    outputs = [*itertools.chain(*gather([output.float().cpu() for output in on_device]))]
    if not all(output.isfinite().all() for output in outputs):
        raise datasets.UserError("The model's outputs are not finite. Start anew at a lower rate, or with --amp off.")
    return torch.cat(outputs) if outputs else torch.zeros(0, len(run.data.classes))


def validation_can_choose(run: Run) -> bool:
    """It needs two classes, or a model that always predicts the one would score best. It also needs half of all."""
    present = len(np.unique(run.splits["val"].labels))
    return run.args.val_fraction > 0 and present >= 2 and present >= len(run.data.classes) / 2


def validation_scores(run: Run, logits: Tensor) -> dict[str, Any]:
    scores = score(run, "val", logits)
    return {f"val_{key}": scores[key] for key in ("accuracy", "balanced_accuracy", "macro_f1", "mcc")}


def validate_and_keep_best(run: Run, model: nn.Module) -> dict[str, Any]:
    """With --keep best, the last epoch with the best macro F1 is the one that is tested."""
    with autocast(run):  # for speed; the final predictions are in fp32
        scores = validation_scores(run, infer(run, model, run.splits["val"]))
    is_choosing = run.args.keep == "best" and validation_can_choose(run)
    if is_choosing and (not run.best or scores["val_macro_f1"] >= run.best["macro_f1"]):
        run.best = {"macro_f1": scores["val_macro_f1"], "epoch": run.epoch - 1, "weights": plain_weights(model)}
    return scores


def load_kept_epoch(run: Run, model: nn.Module) -> int:
    """Give `model` the weights of the best epoch, if validation has chosen one, and return the epoch that it holds."""
    if not (run.best and validation_can_choose(run)):
        return run.args.epochs - 1
    model.load_state_dict(run.best["weights"])
    return run.best["epoch"]


# ======== Housekeeping: flags, progress and the run folder. A reviewer of the method can stop here. ========

FORMAT_VERSION = 1
SAVED = ("checkpoint.pt", "encoder.pt", "model.pt", "metrics.json")  # with any of these, a run has begun
SCRIPT_DIGEST = datasets.source_digest(__file__)  # taken at the start, as the file may be edited while it runs
LAUNCHER = os.getppid()  # torchrun's process, if it started this one
GPU_READ_EVERY = 20  # steps between reads of the loss and the signals, at the most, as each makes a GPU wait
GPU_READ_SECONDS = 2  # and about the longest time: torchrun kills a worker 30 s after SIGTERM
CHECKPOINTED = ("stage", "step", "sums", "log", "best")  # the fields of a Run that checkpoint.pt holds as they are
# A resumed run takes its stored settings, except these, which belong to the machine and come from the new command.
MACHINE_SETTINGS = {"run_dir", "resume", "cache_dir", "no_cache", "device", "compile", "workers", "command"}
# Settings that may change on --resume. The flags that find the images may change, as long as the images do not.
FREE_SETTINGS = MACHINE_SETTINGS | datasets.FINDING_FLAGS | {"preset", "save_every", "amp", "tensorboard"}


def common_flags() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=datasets.HelpFormatter, add_help=False)
    parser.usage = "%(prog)s [flags]"
    datasets.add_data_flags(parser, all_folds=True)
    number = datasets.number
    add = parser.add_argument_group("training").add_argument
    add("--preset", choices=PRESETS, help="defaults that any flag overrides; quick if there is no data")
    add("--epochs", type=number(int, 0), help="epochs with labels")
    add("--batch-size", type=number(int, 2), default=64, help="the total over all processes")
    add("--optimizer", choices=["sgd", "adam", "adamw"], help="SGD has momentum 0.9")
    add("--lr", type=number(float, 0), help="the peak learning rate")
    add("--lr-schedule", choices=["cosine", "constant"], default="cosine", help="the rate after warm-up")
    add("--warmup", type=number(float, 0, 1), default=0.0, help="share of the steps over which the rate rises")
    add("--weight-decay", type=number(float, 0), default=0.0, help="L2 penalty; decoupled in adamw")
    add("--image-size", type=number(int, 8, 4096), help="images are resized to this square")
    add("--augment", choices=["cmixup", "capsule", "varied", "none"], default="cmixup", help="a paper's, or ours")
    add("--balance", choices=["none", "sampler", "loss"], default="none", help="class-balanced draws, or adjusted loss")
    add("--keep", choices=["best", "last"], default="best", help="the best epoch by validation macro F1, or the last")
    add("--seed", type=number(int, 0), default=0, help="decides weights, order and augmentation, never the split")
    add = parser.add_argument_group("running").add_argument
    add("--device", choices=["auto", "cpu", "cuda", "mps"], default="auto", help="auto takes the best present")
    add("--amp", choices=["auto", "bf16", "fp16", "off"], default="auto", help="mixed precision; auto is off on a CPU")
    add("--compile", action="store_true", help="train through torch.compile")
    add("--workers", type=number(int, 0, 256), default=min(8, os.cpu_count() or 1), help="loading threads a process")
    add("--run-dir", help="where results go; by default a new folder in runs/")
    add("--resume", action="store_true", help="go on from the run's checkpoint, or start if it has none")
    add("--save-every", type=number(float, 0), default=60.0, metavar="SECONDS", help="time between checkpoints")
    add("--tensorboard", action="store_true", help="also log to TensorBoard, in the run folder")
    add("--name", help="the run's row in evaluate.py compare; by default the method and network")
    return parser


def parse_over_preset(parser: argparse.ArgumentParser, argv: list[str], stored: dict[str, Any]) -> argparse.Namespace:
    """The typed flags over the preset or, on --resume, over the run's `stored` config."""
    typed = vars(parser.parse_known_args(argv)[0])
    if typed["tensorboard"] and not importlib.util.find_spec("tensorboard"):
        raise datasets.UserError('--tensorboard needs tensorboard. In the clone, run: pip install ".[tensorboard]"')
    if "classes" in stored:  # a config holds what these two came to, and from release 0.2 on, what was typed too
        then = stored.get("as_typed") or vars(parser.parse_known_args(shlex.split(stored["command"]))[0])
        stored = stored | {"classes": then["classes"], "split": then["split"]}
    parser.set_defaults(**{key: stored[key] for key in (typed.keys() & stored.keys()) - MACHINE_SETTINGS})
    usual = next(iter(PRESETS)) if typed["data"] or typed.get("unlabeled") else "quick"  # the first is the paper's
    if (preset := typed["preset"] or stored.get("preset", usual)) != stored.get("preset"):
        parser.set_defaults(preset=preset, **PRESETS[preset])
    parser.add_argument("-h", "--help", action="help", help="show this, with the preset's values")
    return parser.parse_args(argv, argparse.Namespace(command=shlex.join([f"{SCRIPT}.py", *argv])))


def begin_stage(run: Run, stage: str, epochs: int, batch_size: int, model: Any, optimizer: Any, scaler: Any) -> None:
    """Start or resume a loop. Only model, optimizer and scaler are saved, so a loss's parameters go in the model."""
    if run.stage == stage:
        model.load_state_dict(run.checkpoint["model"])
        scaler.load_state_dict(run.checkpoint["scaler"] or scaler.state_dict())
        optimizer.load_state_dict(optimizer.state_dict() | {"state": run.checkpoint["optimizer"]["state"]})
        for parameter, state in optimizer.state.items():  # a fused step needs them in the parameter's memory format
            state |= {key: torch.empty_like(parameter).copy_(value) for key, value in state.items() if value.ndim > 1}
    else:
        run.stage = stage
        run.step = run.next_read = 0
    run.epochs = epochs
    run.batch_size = min(batch_size, len(run.splits[stage]))
    if run.batch_size < 2 * WORLD:
        raise datasets.UserError(f"A batch of {run.batch_size} is too small for {WORLD} processes, at two images each.")
    run.steps_per_epoch = len(run.splits[stage]) // run.batch_size  # the images left over differ from epoch to epoch
    run.rank_weight = len(range(RANK, run.batch_size, WORLD)) / run.batch_size * WORLD
    run.training = {"model": model, "optimizer": optimizer, "scaler": scaler}
    run.checkpoint = {}
    run.saved_at = time.monotonic()
    with suppress(ValueError):  # from here on a signal saves before it stops; only the main thread can take one
        for number in (signal.SIGINT, signal.SIGTERM):
            before = signal.signal(number, lambda received, frame: setattr(run, "received_signal", received))
            run.cleanup.callback(signal.signal, number, before)


def end_step(run: Run, **values: Tensor | float) -> None:
    """Advance the step; it may save, or stop. The scalars' means are logged, and one named `loss` must be finite."""
    means = torch.stack([torch.as_tensor(value, device=run.device).detach().float() for value in values.values()])
    means *= run.rank_weight / WORLD
    if WORLD > 1:
        dist.all_reduce(means)
    run.sums = {key: run.sums.get(key, 0) + mean for key, mean in zip(values, means, strict=True)}
    run.step += 1
    done = run.step % run.steps_per_epoch
    if done and run.step < run.next_read and run.device.type != "cpu":
        return
    run.progress = read_progress(run)
    if done:
        save_or_stop(run)
    interval = 0.5 if sys.stdout.isatty() else 30  # seconds: a log file keeps every line
    if done >= 5 and time.monotonic() - run.shown_at > interval:  # the first steps say little of the speed
        show_progress(run, end="" if sys.stdout.isatty() else "\n")  # a terminal draws over it


def end_epoch(run: Run, **values: Tensor | float | None) -> None:
    """Log and print the epoch: the means of what `end_step` was given, and `values`."""
    run.progress |= {key: None if value is None else float(value) for key, value in values.items()}
    append_log(run, run.progress)
    run.sums = {}
    save_or_stop(run)
    show_progress(run)


def read_progress(run: Run) -> dict[str, Any]:
    """It waits for the device."""
    epoch, before = divmod(run.step - 1, run.steps_per_epoch)
    means = {key: float(total) / (before + 1) for key, total in run.sums.items()}
    if not math.isfinite(means.get("loss", 0)):
        cause = f"The loss is not finite at {run.stage} step {run.step - 1}; the last checkpoint stays"
        raise datasets.UserError(f"{cause}. Start anew at a lower learning rate, or with --amp off.")
    rate = run.training["optimizer"].param_groups[0]["lr"]
    step, began = run.timed_from
    speed = (run.step - step) * run.batch_size / max(time.monotonic() - began, 1e-9)
    return {"stage": run.stage, "epoch": epoch, **means, "lr": rate, "images_per_second": speed}


def append_log(run: Run, line: dict[str, Any]) -> None:
    run.log.append(line)
    if RANK == 0:
        with (run.folder / "log.jsonl").open("a", encoding="utf-8") as file:
            file.write(json.dumps(line) + "\n")
    if RANK == 0 and run.args.tensorboard:
        with importlib.import_module("torch.utils.tensorboard").SummaryWriter(run.folder / "tensorboard") as writer:
            for key in [key for key, value in line.items() if isinstance(value, float)]:
                writer.add_scalar(f"{line['stage']}/{key}", line[key], line["epoch"])


def show_progress(run: Run, end: str = "\n") -> None:
    speed = run.progress["images_per_second"]
    steps = run.epochs * run.steps_per_epoch
    left, whole = (timedelta(seconds=round(count * run.batch_size / speed)) for count in (steps - run.step, steps))
    folds = f", {left + run.folds_to_come * whole} with the folds to come" if run.folds_to_come else ""
    values = [f"{k} {v:.4g}" for k, v in run.progress.items() if isinstance(v, float) and k != "images_per_second"]
    place = f"{run.stage} {run.progress['epoch'] + 1}/{run.epochs}"
    say("  ".join([place, *values, f"{speed:.0f} img/s", f"{left} left{folds}"]), end)
    run.shown_at = time.monotonic()


def save_or_stop(run: Run) -> None:
    if "TORCHELASTIC_RUN_ID" in os.environ and os.getppid() != LAUNCHER and not run.received_signal:
        raise datasets.UserError("torchrun was killed, so this worker stops too.")
    agreed = torch.tensor([run.received_signal, run.progress["images_per_second"]], device=run.device)
    if WORLD > 1:  # so that all ranks stop at one step, and read at one step
        dist.all_reduce(agreed, dist.ReduceOp.MAX)
    received, speed = agreed.tolist()
    run.next_read = run.step + min(GPU_READ_EVERY, GPU_READ_SECONDS * speed / run.batch_size)
    is_due = time.monotonic() - run.saved_at >= run.args.save_every or run.epoch == run.epochs
    if RANK == 0 and (is_due or received):
        saved = {name: part.state_dict() for name, part in run.training.items()}
        if not all(value.isfinite().all() for value in saved["model"].values()):
            raise datasets.UserError("The weights are not finite; the last checkpoint stays. Try a lower rate.")
        saved |= {key: getattr(run, key) for key in CHECKPOINTED}
        saved |= {"images": torch.tensor([*run.data.fingerprints.values()]), "format_version": FORMAT_VERSION}
        save_file(run.folder / "checkpoint.pt", saved)
        run.saved_at = time.monotonic()
    if received:
        stop_if_signalled(run)


def stop_if_signalled(run: Run) -> None:
    if received := max(gather(run.received_signal)):  # and no rank leaves before the first has written its files
        say(f"Stopped and saved at {run.stage} step {run.step:,}. To go on, give the same command with --resume.")
        sys.exit(128 + received)


def save_file(path: Path, content: dict[str, Any]) -> None:
    buffer = io.BytesIO()  # torch's own writer turns a full disk into an error that does not say so
    torch.save(content, buffer)
    with datasets.replacing(path) as file:
        file.write(buffer.getbuffer())


def load_file(path: Path) -> dict[str, Any]:
    """Read a .pt file without running anything in it. Many trainers store their flags, so a Namespace is let in."""
    with path.open("rb") as file, torch.serialization.safe_globals([argparse.Namespace]):
        try:
            return {**torch.load(file, map_location="cpu", weights_only=True)}
        except Exception:  # the unpickler and the zip reader raise many types
            raise datasets.UserError(f"{path} is damaged, or holds Python objects that could run code.") from None


def plain_weights(model: nn.Module) -> dict[str, Tensor]:
    """A copy of the state dict, on the CPU and in the standard memory layout."""
    return {k: v.to("cpu", copy=True, memory_format=torch.contiguous_format) for k, v in model.state_dict().items()}


def reference_image(size: int) -> Tensor:
    """A fixed image [1, 3, size, size]. Its logits in model.pt show later whether the network is still the same."""
    place = torch.arange(3 * size * size).view(1, 3, size, size)
    return (place * 160 // place.numel() + place * place % 89).to(torch.uint8)


def test_and_save(run: Run, model: nn.Module, epoch: int, known: dict[str, Tensor] | None = None, **more: Any) -> None:
    """Score the test set once, in fp32, unless each split's logits are `known`. `more` goes into model.pt."""
    logits = known or {split: infer(run, model, run.splits[split]) for split in ("val", "test")}
    if RANK > 0:
        return
    framing = run.splits["train"].images.framing
    mask = None if framing.keep is None else torch.from_numpy(framing.keep)
    resizing = {"image_size": framing.size, "resize": "pillow-bilinear", "crop": framing.crop, "mask": mask}
    model.to("cpu", memory_format=torch.contiguous_format).eval().requires_grad_(False)  # type: ignore[call-overload]
    saved = {
        "weights": plain_weights(model),
        "settings": run.config,
        "classes": run.data.classes,
        "preprocessing": resizing | {"mean": tuple(run.normalize[:3]), "std": tuple(run.normalize[3:])},
        "probe": model(apply_augmentation(reference_image(framing.size), {}, run.normalize)),  # reference logits
        **{name: torch.from_numpy(digests) for name, digests in run.data.seen.items()},
        "format_version": FORMAT_VERSION,
    }
    save_file(run.folder / "model.pt", saved | more)
    for split, name in (("val", "val_predictions.csv"), ("test", "predictions.csv")):
        datasets.write_predictions(run.folder / name, run.data, split, logits[split].double().softmax(1).numpy())
    # This comes last, as it marks the run as finished.
    datasets.write_json(run.folder / "metrics.json", score(run, "test", logits["test"]) | run.scores | {"epoch": epoch})


def say_scores(run: Run, folder: Path) -> None:
    metrics = datasets.read_json(folder / "metrics.json") if RANK == 0 else {}
    if not metrics.get("images"):
        return
    tested = f"epoch {metrics['epoch'] + 1}" if "epoch" in metrics else f"all {run.data.folds} folds"
    kind = "GENERATED images, which say nothing about real ones" if run.data.kind == "demo" else "images"
    say(f"\nTest scores of {tested}, on {metrics['images']:,} {kind}:")
    width = max(map(len, [*metrics["classes"], "class"]))
    columns = ("recall", "precision", "specificity", "f1")
    say(f"  {'class':{width}}  images" + "".join(f"{name:>13}" for name in columns))
    for label, scores in metrics["per_class"].items():
        cells = "".join(f"{'untested':>13}" if scores[name] is None else f"{scores[name]:13.3f}" for name in columns)
        say(f"  {label:{width}}{scores['images']:8,}{cells}")
    accuracy = "Accuracy {accuracy:.3f} (majority class {majority_accuracy:.3f}), balanced {balanced_accuracy:.3f}"
    say((accuracy + ", macro F1 {macro_f1:.3f}, MCC {mcc:.3f}\n").format(**metrics))
    answers, truths = (np.count_nonzero(np.sum(metrics["confusion"], axis)) for axis in (0, 1))
    if answers == 1 < truths:
        say("Warning: the model gives one answer, the same class, for all test images.")


# ---- The run folder, and the command


def choose_folder(args: argparse.Namespace) -> Path:
    """The first unused folder in runs/ that is named after the run or, with --resume, the last used one."""
    data = Path(args.data or ("unlabelled images" if vars(args).get("unlabeled") else "demo")).stem
    name = args.name.partition(" (")[0]
    stem = "runs/" + re.sub(r"[^\w.-]+", "-", f"{data}-{name}-fold{args.fold}-seed{args.seed}")
    for number in itertools.count(1):
        folder = Path(stem if number == 1 else f"{stem}-{number}")
        with suppress(FileExistsError):
            folder.mkdir(parents=True)  # so jobs that start together get a folder each
            break
        if args.resume and not Path(f"{stem}-{number + 1}").exists():
            break
    return folder


@contextmanager
def locked_folder(run_dir: str | None, argv: list[str]) -> Iterator[Path]:
    """The run folder, with other jobs kept out. The system drops the lock with the process, however that ends."""
    folder = Path(run_dir).expanduser() if run_dir else choose_folder(parse_args(argv))
    was_there = run_dir and folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    system = importlib.import_module("msvcrt" if sys.platform == "win32" else "fcntl")
    with (folder / ".lock").open("a") as file:
        try:
            if sys.platform == "win32":
                system.locking(file.fileno(), system.LK_NBLCK, 1)
            else:
                system.flock(file, system.LOCK_EX | system.LOCK_NB)
        except (BlockingIOError, PermissionError):
            raise datasets.UserError(f"{folder} is in use by another job. Give each its own --run-dir.") from None
        except OSError as error:
            say(f"Warning: {folder} cannot be locked ({error.strerror}), so keep other jobs out of it.")
        try:
            yield folder
        finally:
            if not was_there and os.listdir(folder) == [".lock"]:  # no run came to start in it
                shutil.rmtree(folder, ignore_errors=True)


def read_folder(folder: Path, typed: argparse.Namespace) -> tuple[dict[str, Any], list[datasets.Data]]:
    """The settings of the run to resume, and the data of each of its folds that has saved something."""
    configs = sorted([*folder.glob("config.json"), *folder.glob("fold*/config.json")])
    if not (configs or any((folder / name).exists() for name in SAVED)):
        return {}, []
    config = datasets.read_json(configs[0]) if configs and typed.resume else {}
    if (config.get("script"), config.get("format_version")) != (SCRIPT, FORMAT_VERSION):
        way_out = f"Give another --run-dir or, if {SCRIPT}.py of this or an earlier release began it, add --resume"
        raise datasets.UserError(f"{folder} already holds a run. {way_out}.")
    begun = [datasets.read_run(path.parent) for path in configs if any(path.with_name(x).exists() for x in SAVED)]
    if typed.data and not begun:  # with nothing to lose, the command starts anew
        configs[0].unlink()
        return {}, []
    return config | {"fold": config["fold"] if configs[0].parent == folder else "all"}, begun


def refuse_other_settings(args: argparse.Namespace, stored: dict[str, Any]) -> None:
    before = vars(parse_args([], stored))
    now = vars(args)
    changed = [key for key in sorted(now.keys() - FREE_SETTINGS) if before[key] != now[key]]
    if changes := "; ".join(f"--{key.replace('_', '-')} was {before[key]}, is now {now[key]}" for key in changed):
        raise datasets.UserError(f"Cannot resume: {changes}. Undo that, or use a new --run-dir.")


def start_runs(argv: list[str], pool: Callable[[list[Any]], dict[str, Any]] = pooled_metrics) -> Iterator[Run]:
    """Each run that is still to train: one or, with --fold all, one for each fold. Only rank 0 sees the folder."""
    typed = common_flags().parse_known_args(argv)[0]
    device = choose_device(typed.device)
    if WORLD > 1:
        join_processes(device)
    with locked_folder(typed.run_dir, argv) if RANK == 0 else nullcontext(Path()) as folder:
        stored, begun = gather(read_folder(folder, typed) if RANK == 0 else None)[0]
        args = parse_args(argv, stored)
        for own in begun:
            refuse_other_settings(args, own.begun | {"fold": stored["fold"]})
        is_other_script = any(own.begun["versions"].get("script", SCRIPT_DIGEST) != SCRIPT_DIGEST for own in begun)
        folds = datasets.load_folds(args, begun)
        for place, (fold, data) in enumerate(folds.items(), 1):
            own_folder = folder / f"fold{fold}" if args.fold == "all" else folder
            run = Run(argparse.Namespace(**vars(args) | {"fold": fold}), device, own_folder, data, len(folds) - place)
            if is_other_script:
                data.warn("script_changed", "The script was changed before --resume, so two versions may have trained")
            if data.is_finished:
                say(f"Run folder: {run.folder}\nThis run had already finished; nothing was changed.")
                if not all(each.is_finished for each in folds.values()):
                    datasets.open_splits(data, run.args, say)  # which checks that the images are still the same
            else:
                path = run.folder / "checkpoint.pt"
                run.checkpoint = gather(load_file(path) if RANK == 0 and path.exists() else {})[0]
                vars(run).update({key: run.checkpoint[key] for key in CHECKPOINTED if key in run.checkpoint})
                with run.cleanup:
                    yield run
            say_scores(run, run.folder)
            if run.folds_to_come:
                stop_if_signalled(run)
        gather(None)  # no rank leaves before the results are written
        if RANK == 0 and args.epochs != 0 and args.fold == "all":
            by_fold = [datasets.read_json(folder / f"fold{fold}/metrics.json") for fold in folds]
            datasets.write_json(folder / "metrics.json", pool(by_fold))
            say_scores(run, folder)
        if args.epochs != 0:
            evaluate = f"-m {__package__}.evaluate" if __package__ else "evaluate.py"
            say(f"Next: python {evaluate} report {datasets.shell_word(str(folder))}")
    if WORLD > 1:
        slow_group.cache_clear()
        gc.collect()  # a DistributedDataParallel in a reference cycle would keep the group's threads running
        dist.destroy_process_group()


def begin_run(run: Run, model: nn.Module) -> None:
    """Check and cache the images, and write what a run begins with."""
    args = run.args
    run.splits = datasets.open_splits(run.data, args, say, run.checkpoint.get("images"))
    if len(set(gather(datasets.digest(b"".join(split.digests().tobytes() for split in run.splits.values()))))) > 1:
        raise datasets.UserError("The nodes see different images. Give each the same copy of the data.")
    if args.epochs and args.val_fraction > 0 and not validation_can_choose(run):
        absent = set(run.data.classes) - {record.label for record in run.data.subset("val")}
        text = "Validation cannot choose an epoch, so the last is kept. A larger --val-fraction may add missing classes"
        run.data.warn("validation_lacks_classes", text, absent)
        say(f"Warning: {run.data.notices[-1]}")
    versions = {"cleanendo": datasets.VERSION, "script": SCRIPT_DIGEST, "python": sys.version.split()[0]}
    config = run.data.begun or {
        **vars(args),
        **datasets.summary(run.data, run.splits),
        "as_typed": {"classes": args.classes, "split": args.split},
        "format_version": FORMAT_VERSION,
        "script": SCRIPT,
        "parameters": sum(parameter.numel() for parameter in model.parameters()),
        "device": run.device.type,
        "precision": precision(run),
        "processes": WORLD,
        "versions": versions | {name: version(name) for name in ("torch", "torchvision", "numpy", "pillow")},
    }
    run.config = datasets.with_notices(config, run.data.notices)
    if RANK == 0:
        datasets.write_run(run.folder, run.config, run.data)
        # In place, so that `tail -f` goes on. Epochs after the checkpoint go, as they will be trained again.
        (run.folder / "log.jsonl").write_text("".join(json.dumps(line) + "\n" for line in run.log), "utf-8")
    processes = f"{WORLD} processes over {dist.get_backend()}" if WORLD > 1 else "one process"
    say(f"Model: {args.name}, {config['parameters']:,} parameters, {args.image_size} px; preset {args.preset}")
    say(f"Device: {run.device.type}, {processes}, {precision(run).replace('off', 'fp32')}")
    say(f"Run folder: {run.folder}" + (f", resuming {run.stage} at step {run.step:,}" if run.step else ""))


def run_as_command(main: Callable[[], None]) -> None:
    """Show an error of use as one message, without a traceback."""
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        return main()
    except KeyboardInterrupt:
        status = 128 + signal.SIGINT
    except SystemExit as stopped:
        status = int(stopped.code or 0)
    except (datasets.UserError, OSError, dist.DistError, torch.OutOfMemoryError) as error:
        time.sleep(3 * LOCAL_RANK)  # ranks mostly fail alike: the first prints, and torchrun ends the others
        print(f"error: {error}", file=sys.stderr, flush=True)
        status = 1
    sys.stdout.flush()
    os._exit(status)  # a clean exit could wait for ever on a collective that other ranks have left


if __name__ == "__main__":
    run_as_command(main)
