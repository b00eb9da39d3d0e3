"""Our lesion locator, and the papers' baselines: supervised networks, a linear probe, Balanced-MixUp and MoCo v2.

They use the same splits, augmentation and scores as the two methods, so that rows compare fairly.
Balanced-MixUp (Galdran et al., MICCAI 2021) mixes a batch drawn by instance with one drawn by class. MoCo v2 (Chen
et al., 2020) pretrains a query encoder to pick its own image's key out of a queue of other images' keys.
The locator scores each place of a frame. It learns from boxes, and from shrunken lesions pasted into normal frames.
Any classifier of torchvision or timm can be named; DINOv2 and others are written out. See docs/reference/baselines.md.
The methods end with main(). The networks, augmentation and the scores follow, and then the banner "Housekeeping".

    python baselines.py --data labels.csv --preset probe --fold all
    torchrun --nproc_per_node=2 baselines.py --data hyper-kvasir/ --arch densenet121
"""

from __future__ import annotations

import argparse
import copy
import difflib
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
from collections import OrderedDict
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
import torchvision
from torch import Tensor, nn

if TYPE_CHECKING or not __package__:
    import datasets  # datasets.py beside this file, not Hugging Face's
else:
    from . import datasets

SCRIPT = "baselines"  # stored with each run. Give a changed copy its own, which then leads its runs' names
DINOV2 = {"arch": "dinov2_small", "weights": "hf:facebook/dinov2-small", "image_size": 112, "balance": "loss"}
PAPERS = {"pretrain_epochs": 100, "pretrain_lr": 0.01, "epochs": 100}
SGD = {"optimizer": "sgd", "lr": 0.001}
ADAM = {"optimizer": "adam", "lr": 0.001, "warmup": 0.1}
ADAMW = {"optimizer": "adamw", "lr": 1e-4, "head_lr": 1e-3, "layer_decay": 0.8, "weight_decay": 0.05, "warmup": 0.15}
QUICK_MOCO = {"pretrain_epochs": 8, "pretrain_lr": 0.1, "moco_momentum": 0.99}
STRONG = {**DINOV2, "batch_size": 32, "clip_grad": 1.0, "augment": "varied", "keep": "last", **ADAMW}
RESNET = {"arch": "resnet18", "weights": "hf:timm/resnet18.a1_in1k", "image_size": 112, "balance": "sampler"}
LOCATE = {**STRONG, **RESNET, "batch_size": 12, "lr": 2.5e-3, "head_lr": 8e-3, "layer_decay": 1.0, "clip_grad": 0.0}
PRESETS: dict[str, dict[str, Any]] = {  # by default, the ViT paper's image size and `strong_epochs`
    "paper-cmixup": {"arch": "resnet50", "weights": "imagenet", "image_size": 512, **PAPERS, **SGD},
    "paper-vit": {"arch": "resnet32", "weights": "none", "batch_size": 128, "augment": "capsule", **PAPERS, **ADAM},
    "quick": {"arch": "resnet18", "weights": "none", "image_size": 48, "epochs": 16, **QUICK_MOCO, **ADAM},
    "probe": {**DINOV2, "method": "linear"},
    "strong": STRONG,
    "robust": {**STRONG, "color_features": True},
    "locate": {**LOCATE, "method": "locate"},
}
METHODS: dict[str, dict[str, Any]] = {  # and the settings that each fixes
    "supervised": {"pretrain_epochs": 0},
    "linear": {"epochs": 1, "pretrain_epochs": 0},
    "balanced-mixup": {"balance": "none", "pretrain_epochs": 0},
    "moco": {},
    "locate": {"color_features": False, "pretrain_epochs": 0},
}
UNUSED_FLAGS = {  # how the names start of the flags that a method has no use for
    "supervised": "pretrain|moco|mixup|boxes|blocks|paste",
    "linear": "pretrain|moco|mixup|boxes|blocks|paste|optimizer|lr|head_lr|layer|weight_|warmup|clip|augment|keep",
    "balanced-mixup": "pretrain|moco|boxes|blocks|paste",
    "moco": "mixup|boxes|blocks|paste",
    "locate": "pretrain|moco|mixup",
}


def parse_args(argv: list[str], stored: dict[str, Any] | None = None) -> argparse.Namespace:
    parser = common_flags()
    add = parser.add_argument_group("the baseline").add_argument
    add("--method", choices=METHODS, default="supervised", help="how to train")
    add("--arch", help=f"a torchvision classifier, timm:NAME, or one of {', '.join(WRITTEN_OUT)}")
    add("--color-features", action="store_true", help="the head also reads colour statistics of the frame")
    add("--layer-decay", type=datasets.number(float, 1e-3, 1), default=1.0, help="a layer's rate over the next one's")
    add("--head-lr", type=datasets.number(float, 0), help="the head's peak rate; by default --lr")
    add("--clip-grad", type=datasets.number(float, 0), default=0.0, help="the gradient's greatest norm; 0 for no limit")
    add("--blocks", type=datasets.counts, default=[2, 1], help="the blocks that a locator keeps of each ResNet stage")
    add("--paste", type=datasets.number(float, 0, 1), default=0.75, help="pasted frames for each one of a batch")
    add("--mixup-alpha", type=datasets.number(float, 1e-8), default=0.2, help="Balanced-MixUp's alpha")
    add("--moco-queue", type=datasets.number(int, 1), default=65536, help="keys in MoCo's queue")
    add("--moco-momentum", type=datasets.number(float, 0, 1), default=0.999, help="inertia of the key encoder")
    add("--moco-temperature", type=datasets.number(float, 1e-3), default=0.2, help="of the contrastive loss")
    add_pretraining_flags(parser)
    args = parse_over_preset(parser, argv, stored or {})
    unset = argparse.Namespace(**dict.fromkeys(vars(args), ...))
    typed = {key for key, value in vars(parser.parse_args(argv, unset)).items() if value is not ...}
    if args.method != "moco" and (args.unlabeled or args.epochs == 0):
        parser.error("--unlabeled and --epochs 0 are for pretraining: add --method moco")
    if args.method == "moco" and (args.pretrain_epochs is None or args.pretrain_lr is None):
        parser.error(f"--preset {args.preset} has no pretraining: add --pretrain-epochs and --pretrain-lr")
    if args.preset == "probe" and args.method != "linear":
        parser.error("--preset probe is --method linear. To fine-tune, use --preset strong")
    if args.method == "locate" and (args.image_size or 0) % 8:
        parser.error("--method locate has places of 8 px, so --image-size must be a multiple of 8")
    fixed = METHODS[args.method]
    unused = {key for key in typed - fixed.keys() if re.match(UNUSED_FLAGS[args.method], key)}
    unused |= {key for key in typed & fixed.keys() if getattr(args, key) != fixed[key]}
    flags = sorted(f"--{key.replace('_', '-')}" for key in unused)
    if refused := [flag for flag in flags if flag not in (stored or {}).get("command", "")]:  # a run keeps its own
        parser.error(f"--method {args.method} has no use for these, so leave out {', '.join(refused)}")
    vars(args).update(fixed)
    of_another_network = [own["weights"] for own in (DINOV2, RESNET) if own["arch"] != args.arch]
    if args.weights in of_another_network and "weights" not in typed:
        args.weights = "hf:facebook/dinov2-base" if args.arch == "dinov2_base" else "imagenet"
    if args.arch in WRITTEN_OUT and args.weights == "imagenet":
        hint = f"hf:facebook/{args.arch.replace('_', '-')}" if args.arch.startswith("dinov2") else "none"
        raise datasets.UserError(f"{args.arch} has no ImageNet weights. Give --weights {hint}, or --weights PATH.")
    settle_pretraining(parser, args, stored or {})
    network = f"{args.arch}-color" if args.color_features else args.arch
    usual_weights = PRESETS[args.preset]["weights"] if "weights" in typed else args.weights
    args.name = args.name or datasets.default_name(SCRIPT, f"{args.method}-{network}", args, usual_weights)
    return args


# ---- The methods


NETWORK_SHARE = 0.5  # of a trained network's logits, beside those of colour. It is too sure of itself on a new camera
HALF_TRUST = 50  # training images a class, at which colour has half its say: the means of fewer are noisy
CONSTANT_COLOR = 1e-3  # a statistic's deviation. One level of 255 moves it by at least four times as much


def strong_epochs(images: int) -> int:
    """Small datasets get more epochs, to show the network about 4,500 images: 300 get 15. It stays from 3 to 20."""
    return min(20, max(3, round(4500 / images)))


def parameter_groups(model: nn.Module, args: argparse.Namespace) -> list[dict[str, Any]]:
    """Layer-wise learning-rate decay, from the head down. AdamW leaves biases, norms and tokens undecayed."""
    if args.layer_decay == 1 and args.head_lr is None and args.optimizer != "adamw":
        return [{"params": model.parameters()}]
    groups: dict[tuple[float, float], list[nn.Parameter]] = {}
    from_the_top = reversed(list(model.named_parameters()))
    blocks = itertools.groupby(from_the_top, lambda item: re.findall(r"^(?:.*?[._])??\d+\.", item[0]))
    head = f"{head_name(model, args.image_size)}."
    for depth, (_, block) in enumerate(blocks):
        for name, parameter in block:
            has_own_rate = name.startswith(head) and args.head_lr is not None
            lr = args.head_lr if has_own_rate else args.lr * args.layer_decay**depth
            exempt = args.optimizer == "adamw" and parameter.ndim not in (2, 4)
            groups.setdefault((lr, 0.0 if exempt else args.weight_decay), []).append(parameter)
    return [{"params": parameters, "lr": lr, "weight_decay": decay} for (lr, decay), parameters in groups.items()]


def fit_logistic(x: Tensor, y: Tensor, weights: Tensor, classes: int, inverse_penalties: list[float]) -> list[Tensor]:
    """Logistic regressions with scikit-learn's objective, C * sum(weights * loss) + |W|^2 / 2, by L-BFGS.

    `x` is [N, D + 1], with ones last for the bias, which has no penalty. Each column of `weights` [N, M] is a problem
    of its own. For each C in turn, it returns [D + 1, M, classes].
    """
    squares = x.square().mean(0)[:, None, None]
    solution = x.new_zeros(x.shape[1], weights.shape[1], classes)
    results = []
    for inverse_penalty in inverse_penalties:
        # For two classes scikit-learn fits one vector w. Softmax fits w / 2 and -w / 2, so it needs twice the penalty.
        penalty = torch.full_like(squares, (2 if classes == 2 else 1) / inverse_penalty / len(x))
        penalty[-1] = 0
        scale = (0.05 * squares + penalty).rsqrt()  # on uncorrelated features, this evens out the curvature
        free = (solution / scale).requires_grad_()
        optimizer = torch.optim.LBFGS(
            [free], max_iter=500, tolerance_grad=1e-6, history_size=10, line_search_fn="strong_wolfe"
        )

        def objective(free: Tensor = free, scale: Tensor = scale, penalty: Tensor = penalty) -> Tensor:
            free.grad = None
            w = free * scale
            losses = -torch.tensordot(x, w, 1).log_softmax(2)[torch.arange(len(x)), :, y]
            total = (weights * losses).sum() / len(x) + (penalty * w.square()).sum() / 2
            total.backward()
            return total.detach()

        optimizer.step(objective)
        solution = (free * scale).detach()
        results.append(solution)
    return results


def color_deviation(statistics: Tensor) -> Tensor:
    """Infinite for one that is constant but for rounding, as on grey frames, so that it gets no weight."""
    deviation = statistics.double().std(0, correction=0)
    return deviation.where(deviation > CONSTANT_COLOR, math.inf)


def fit_linear_head(
    features: Tensor, y: Tensor, weights: Tensor, parts: Tensor, colors: int = 0
) -> tuple[Tensor, Tensor, float]:
    """The weight, bias and C of a regression on standardised features. C has the least loss on the held-out `parts`.

    The last `colors` features together get the same variance as all the others.
    """
    mean = features.double().mean(0)
    deviation = features.double().std(0, correction=0)
    deviation[deviation < 1e-6] = 1  # a constant feature
    if colors:
        deviation[-colors:] = color_deviation(features[:, -colors:])
        deviation[-colors:] *= math.sqrt(colors / (len(deviation) - colors))
    x = (features - mean) / deviation
    rotation = torch.linalg.eigh(x.T @ x).eigenvectors  # PCA leaves the penalty as it is, and speeds up L-BFGS
    x = F.pad(x @ rotation, (0, 1), value=1)
    classes = int(y.max()) + 1
    held_out = parts[:, None] == torch.arange(datasets.FOLDS)
    choices = [1e-4, 1e-3, 1e-2, 1e-1, 1.0]
    chosen = 1e-2  # if every class is in one group, nothing can be held out
    if held_out.any():
        fits = fit_logistic(x.float(), y, weights[:, None].float() * ~held_out, classes, choices)
        losses = [-torch.tensordot(x.float(), w, 1).log_softmax(2)[torch.arange(len(x)), :, y] for w in fits]
        chosen = choices[int(torch.stack([(loss * weights[:, None])[held_out].sum() for loss in losses]).argmin())]
    solution = fit_logistic(x, y, weights[:, None], classes, [chosen])[0][:, 0]
    weight = (rotation @ solution[:-1]).T / deviation
    return weight, solution[-1] - weight @ mean, chosen


class ColorStatistics(nn.Module):
    """From normalised images to [N, 64]: quantiles of four colour maps and their local contrast, in the field of view.

    Pretraining teaches a network to ignore colour, but in endoscopy it is the signal, and it holds across hospitals.
    """

    QUANTILES = (0.02, 0.10, 0.25, 0.50, 0.75, 0.90, 0.98, 0.997)
    COUNT = 8 * len(QUANTILES)
    SIDE = 28  # of the maps. Finer ones did no better
    BLACK = 0.08  # a pixel with no channel above it is outside the field of view
    FLOOR = 0.02  # added under each logarithm, against the noise of dark pixels

    def __init__(self, normalize: Sequence[float]) -> None:
        super().__init__()
        places = torch.arange(self.SIDE)
        window = (places[:, None] - places).abs() <= self.SIDE // 8  # sums over a quarter of the frame's width
        self.window = nn.Buffer(window.float(), persistent=False)
        self.quantiles = nn.Buffer(torch.tensor(self.QUANTILES), persistent=False)
        self.mean = nn.Buffer(torch.tensor(normalize[:3]).float().view(3, 1, 1), persistent=False)
        self.deviation = nn.Buffer(torch.tensor(normalize[3:]).float().view(3, 1, 1), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        small = F.avg_pool2d(F.interpolate(images.float().contiguous(), 2 * self.SIDE, mode="bilinear"), 2)
        rgb = (small * self.deviation + self.mean).clamp(min=0)
        is_black = (rgb.amax(1, keepdim=True) < self.BLACK).float()
        inside = 1 - F.max_pool2d(is_black, 3, 1, 1)  # without its rim, into which the black has bled
        red, green, blue = (rgb + self.FLOOR).log().unbind(1)
        brightness = (rgb.mean(1) + self.FLOOR).log()
        maps = torch.stack([red - green, green - blue, red - 2 * green + blue, brightness], dim=1)
        around = self.window @ (maps * inside) @ self.window / (self.window @ inside @ self.window).clamp(min=1)
        maps = torch.cat([maps, maps - around], dim=1)
        ordered = torch.where(inside > 0, maps, 100).flatten(2).sort(2).values  # the outside comes last
        count = inside.sum((2, 3))[..., None]
        ranks = ((count - 1).clamp(min=0) * self.quantiles).round().long()
        return (ordered.gather(2, ranks.expand(-1, maps.shape[1], -1)) * (count > 0)).flatten(1)


class WithColor(nn.Module):
    """A classifier whose head reads the colour statistics after the network's features. It starts by ignoring them."""

    def __init__(self, network: nn.Module, image_size: int, normalize: Sequence[float]) -> None:
        super().__init__()
        head = remove_head(network, image_size)[1]
        self.encoder = network
        self.colors = ColorStatistics(normalize)
        weight = F.pad(head.weight.flatten(1), (0, ColorStatistics.COUNT))
        self.head = nn.Linear(weight.shape[1], len(weight))
        self.head.load_state_dict({"weight": weight, "bias": head.bias})

    def forward(self, images: Tensor) -> Tensor:
        return self.head(torch.cat([self.encoder(images).float(), self.colors(images)], dim=1))


def fit_nearest_mean(features: Tensor, y: Tensor, classes: int) -> tuple[Tensor, Tensor]:
    """The weight and bias of a nearest-mean classifier on standardised features, with a fitted scale and biases.

    Unlike a regression, it cannot set one feature against a correlated one, which would hold for only one camera.
    """
    mean = features.double().mean(0)
    deviation = color_deviation(features)
    x = (features - mean) / deviation
    counts = y.bincount(minlength=classes).clamp(min=1).double()
    centers = F.one_hot(y, classes).T.double() @ x / counts[:, None]
    weight = centers / x.shape[1]
    bias = -centers.square().mean(1) / 2
    logits = F.linear(x, weight, bias)
    scale = x.new_ones(1, requires_grad=True)
    shift = x.new_zeros(classes, requires_grad=True)
    optimizer = torch.optim.LBFGS([scale, shift], max_iter=200, history_size=10, line_search_fn="strong_wolfe")

    def objective() -> Tensor:
        optimizer.zero_grad()
        penalty = 0.01 * scale.square().sum() / len(y)  # keeps the scale finite where the classes lie apart
        loss = F.cross_entropy(scale * logits + shift, y, weight=1 / counts) + penalty
        loss.backward()
        return loss.detach()

    optimizer.step(objective)
    weight = scale.detach() * weight / deviation
    return weight, (scale * bias + shift).detach() - weight @ mean


def add_color(run: Run, network: nn.Module) -> nn.Module:
    """Add a classifier of colour to a trained network's logits. Fitted together, the network would crowd it out."""
    model = WithColor(network.eval(), run.args.image_size, run.normalize).to(run.device)
    y = torch.from_numpy(run.splits["train"].labels)
    classes = len(run.data.classes)
    weight, bias = fit_nearest_mean(infer(run, model.colors, run.splits["train"]), y, classes)
    trust = len(y) / (len(y) + HALF_TRUST * classes)
    with torch.no_grad():
        model.head.weight.mul_(NETWORK_SHARE)[:, -ColorStatistics.COUNT :] = (trust * weight).float().to(run.device)
        model.head.bias.mul_(NETWORK_SHARE).add_((trust * bias).float().to(run.device))
    return model


class MoCo(nn.Module):
    """A query encoder, a key encoder that trails it, and a queue of earlier keys [length, dim]."""

    def __init__(self, backbone: nn.Module, width: int, length: int, momentum: float, dim: int = 128) -> None:
        super().__init__()
        self.momentum = momentum
        self.query_encoder = nn.Sequential(backbone, nn.Linear(width, width), nn.ReLU(), nn.Linear(width, dim))
        self.key_encoder = copy.deepcopy(self.query_encoder).requires_grad_(False)
        self.queue = nn.Buffer(torch.zeros(length, dim))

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


def quicken_batchnorm(model: nn.Module, steps: int) -> None:
    """MobileNetV3's, MNASNet's and MaxViT's running statistics would still lag at the end of a short run."""
    for layer in model.modules():
        # Their initial values keep a weight of exp(-momentum * steps), which at 20 is too small to matter.
        if isinstance(layer, nn.modules.batchnorm._BatchNorm) and layer.momentum and layer.momentum * steps < 20:
            layer.momentum = max(layer.momentum, 0.1)  # torch's default


# ---- The loops


def train_supervised(run: Run, model: nn.Module) -> None:
    """Cross-entropy, from scratch or from --weights; also Balanced-MixUp, and MoCo's fine-tuning."""
    args = run.args
    net = distribute(run, sync_batchnorm(run, model))  # train through `net`, score and save `model`
    mixes = args.method == "balanced-mixup"  # its two batches come as one: first by instance, then by class
    orders = ["balanced" if args.balance == "sampler" else "shuffled"]
    if mixes:
        orders = ["shuffled", "balanced"]
    log_shares = np.log(np.bincount(run.splits["train"].labels) / len(run.splits["train"])).astype(np.float32)
    prior = to_device(log_shares, run.device) if args.balance == "loss" else 0  # logit adjustment (Menon et al., 2021)
    optimizer = make_optimizer(parameter_groups(model, args), args.optimizer, args.lr, args.weight_decay)
    scaler = torch.amp.GradScaler(run.device.type, enabled=precision(run) == "fp16")
    begin_stage(run, "train", args.epochs, args.batch_size, model, optimizer, scaler)  # or resume it, at run.step
    quicken_batchnorm(model, run.epochs * run.steps_per_epoch)

    for _ in range(run.epoch, args.epochs):
        model.train()
        for images, labels, rng in batches(run, *orders):
            x = augment(images, args.augment, rng, run.normalize)
            if mixes:  # by one lambda ~ Beta(alpha, 1), alike on all ranks
                lam = float(np.random.default_rng([args.seed, run.step]).beta(args.mixup_alpha, 1))
                x_instance, x_class = x.chunk(2)
                y_instance, y_class = labels.chunk(2)
                x = torch.lerp(x_instance, x_class, lam)
            with autocast(run):
                logits = net(x).float()
            if mixes:
                loss = (1 - lam) * F.cross_entropy(logits, y_instance) + lam * F.cross_entropy(logits, y_class)
            else:
                loss = F.cross_entropy(logits + prior, labels)

            set_learning_rates(run, optimizer, args.warmup, args.lr_schedule)
            scaler.scale(loss * run.rank_weight).backward()
            if args.clip_grad:
                scaler.unscale_(optimizer)
                nn.utils.clip_grad_norm_(model.parameters(), args.clip_grad)
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()
            end_step(run, loss=loss)  # advances run.step; may save, and on a signal exit
        end_epoch(run, **validate_and_keep_best(run, model))


def pretrain_moco(run: Run, backbone: nn.Module, width: int) -> None:
    args = run.args
    length = args.moco_queue
    if length >= len(run.splits["pretrain"]):
        length = len(run.splits["pretrain"]) // 2
        say(f"The queue is shortened to {length:,} keys, half the images, so that it holds few of a query's own.")
    moco = MoCo(backbone, width, length, args.moco_momentum)
    net = distribute(run, moco)  # synchronising BatchNorm would undo the shuffling
    optimizer = make_optimizer([{"params": moco.parameters()}], "sgd", args.pretrain_lr, args.pretrain_weight_decay)
    scaler = torch.amp.GradScaler(run.device.type, enabled=precision(run) == "fp16")
    begin_stage(run, "pretrain", args.pretrain_epochs, args.pretrain_batch_size, moco, optimizer, scaler)
    if run.batch_size < 4 * WORLD:
        raise datasets.UserError(f"A batch of {run.batch_size} is too small for MoCo, at four images a process.")
    quicken_batchnorm(moco, run.epochs * run.steps_per_epoch)
    say(f"The queue is filling for {math.ceil(length / run.batch_size):,} steps; until then the loss is lower.")

    for _ in range(run.epoch, args.pretrain_epochs):
        moco.train()
        for images, _, rng in batches(run, "shuffled"):
            x_query = augment(images, args.augment, rng, run.normalize)
            x_key = augment(images, args.augment, rng, run.normalize)
            with autocast(run):
                queries, keys = net(x_query, x_key, to_device(rng.permutation(len(x_key)), run.device))
            # Only real keys count. Against random ones, the first steps would collapse a short run's embeddings.
            queue = moco.queue[: run.step * run.batch_size].clone()
            loss = info_nce(queries, keys, queue, args.moco_temperature)
            all_keys = keys.new_zeros(run.batch_size, keys.shape[1])
            all_keys[RANK::WORLD] = keys
            if WORLD > 1:  # a sum over zero-filled rows gathers them, whatever each rank's share
                dist.all_reduce(all_keys)
            moco.enqueue(all_keys, run.step)

            set_learning_rates(run, optimizer, warmup=0, schedule="cosine")
            scaler.scale(loss * run.rank_weight).backward()
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()
            end_step(run, loss=loss, spread=embedding_spread(queries))
        end_epoch(run, knn_accuracy=knn_accuracy(run, backbone))


def frozen_features(run: Run, encoder: nn.Module, known: dict[int, Tensor]) -> dict[str, Tensor]:
    """Each split's features. `known` holds them by the file's digest, so that no image is encoded twice."""
    splits = {name: run.splits[name] for name in datasets.SPLITS}
    rows = {d: row for split in splits.values() for d, row in zip(split.digests().tolist(), split.rows, strict=True)}
    new = [digest for digest in rows if digest not in known]
    began = time.monotonic()
    for start in range(0, len(new), 512):
        part = new[start : start + 512]
        chunk = datasets.Split(splits["train"].images, np.array([rows[d] for d in part]), np.zeros(len(part), np.int64))
        known.update(zip(part, infer(run, encoder, chunk), strict=True))
        done = start + len(part)
        left = timedelta(seconds=round((time.monotonic() - began) / done * (len(new) - done)))
        say(f"Features of {done:,}/{len(new):,} images  {left} left")
    table = torch.stack([known[digest] for digest in rows])
    place = {digest: i for i, digest in enumerate(rows)}
    return {name: table[[place[digest] for digest in split.digests().tolist()]] for name, split in splits.items()}


def train_linear(run: Run, model: nn.Module, known: dict[int, Tensor]) -> None:
    """A linear probe: the encoder stays in evaluation mode, and only the head is fitted."""
    args = run.args
    began = time.monotonic()
    records = run.data.subset("train")
    y = torch.from_numpy(run.splits["train"].labels)
    if args.color_features:
        model = WithColor(model, args.image_size, run.normalize)
    name, head = remove_head(model, args.image_size)
    features = frozen_features(run, model.to(run.device), known)
    balancing = len(y) / len(run.data.classes) / y.bincount().double()[y]
    weights = torch.ones_like(balancing) if args.balance == "none" else balancing
    by_group = run.data.split != "random" and all(record.group for record in records)
    parts = datasets.stratified_group_kfold(records, by_group, [1 / datasets.FOLDS] * datasets.FOLDS, args.split_seed)
    colors = ColorStatistics.COUNT if args.color_features else 0
    weight, bias, inverse_penalty = fit_linear_head(features["train"], y, weights, torch.tensor(parts), colors)
    head.load_state_dict({"weight": weight.reshape(head.weight.shape), "bias": bias})
    model.set_submodule(name, head.to(run.device))

    logits = {split: F.linear(x, weight.float(), bias.float()) for split, x in features.items()}
    line = {"stage": "train", "epoch": 0, "loss": F.cross_entropy(logits["train"], y).item(), "lr": None}
    line |= {"images_per_second": len(y) / (time.monotonic() - began), "inverse_penalty": inverse_penalty}
    say(f"Linear head: C = {inverse_penalty:g}, by cross-validation within the training split")
    append_log(run, line | validation_scores(run, logits["val"]))
    test_and_save(run, model, 0, logits, feature_summary=feature_summary(run, model, features["train"]))


# ---- The locator


SMALLEST_PASTE = 0.05  # of a lesion's own size
LARGEST_PASTE = 0.6
BLACK = 25  # of 255: a pixel with no channel above it is outside the field of view
PLACE_WEIGHTS = {"inside": 1.5, "outside": 2.5, "highest outside": 0.5}  # beside the frame's own loss


def locator_epochs(images: int) -> int:
    """To show it about 12,000 images."""
    return min(60, max(4, round(12_000 / images)))


class Stages(nn.Module):
    """A ResNet's first blocks, at half their usual resolution. Their features stand side by side, for places of 8 px.

    The stem's filters shrink to 3x3 with the image. Its maximum over 4x4 keeps the trace of a small spot, and leaves
    the blocks a quarter of their work.
    """

    def __init__(self, resnet: nn.Module, blocks: Sequence[int]) -> None:
        super().__init__()
        if not isinstance(resnet, torchvision.models.ResNet):
            raise datasets.UserError("--method locate takes one of torchvision's ResNets, such as --arch resnet18.")
        stages = [resnet.layer1, resnet.layer2, resnet.layer3, resnet.layer4]
        filters = conv(3, 64, 3, stride=2)
        filters.weight.data = F.interpolate(resnet.conv1.weight.data, 3, mode="bilinear", antialias=True) * (7 / 3) ** 2
        self.stem = nn.Sequential(filters, resnet.bn1, nn.MaxPool2d(4), nn.ReLU())
        self.stages = nn.ModuleList(stage[:count] for stage, count in zip(stages, blocks, strict=False))
        self.width = sum(64 * 2**place * resnet.layer1[0].expansion for place in range(len(self.stages)))

    def forward(self, images: Tensor) -> Tensor:
        x = self.stages[0](self.stem(images))
        features = [x]
        for stage in self.stages[1:]:
            x = stage(x)
            features.append(F.interpolate(x, features[0].shape[2:], mode="bilinear"))
        return torch.cat(features, dim=1)


class Locator(nn.Module):
    """It gives each class a logit at each place. A lesion's logit for the frame is the mean of its highest places.

    The other classes are the background. Their mean over all places tells them apart, and their odds add up to 1.
    """

    HIGHEST = 4  # places
    allows_low_precision = True  # evaluation/model/contract.py uses this, `encoder`, `place_logits` and `is_lesion`

    def __init__(self, encoder: Stages, is_lesion: Sequence[bool]) -> None:
        super().__init__()
        self.encoder = encoder
        self.head = nn.Conv2d(encoder.width, len(is_lesion), 1)
        self.place_logits = nn.Identity()
        self.is_lesion = nn.Buffer(torch.tensor(is_lesion))

    def forward(self, images: Tensor, with_maps: bool = False) -> Any:
        """The logits [N, classes] and, for training, the maps [N, classes, rows, columns]."""
        maps = self.place_logits(self.against_background(self.head(self.encoder(images)).float()))
        places = maps.flatten(2)
        highest = places.topk(min(self.HIGHEST, places.shape[2])).values.mean(2)
        background = self.against_background(maps.mean((2, 3), keepdim=True)).flatten(1)
        logits = torch.where(self.is_lesion, highest, background)
        return (logits, maps) if with_maps else logits

    def against_background(self, maps: Tensor) -> Tensor:
        is_lesion = self.is_lesion[:, None, None]
        return torch.where(is_lesion, maps, maps.masked_fill(is_lesion, -1e4).log_softmax(1))


def boxed_classes(data: datasets.Data) -> set[str]:
    return {box.label for boxes in data.boxes.values() for box in boxes}


def lesion_classes(data: datasets.Data) -> list[bool]:
    """All but the background: the classes without boxes that are called normal or, if none is, all without boxes."""
    unboxed = set(data.classes) - boxed_classes(data)
    background = set(filter(datasets.sounds_normal, unboxed)) or unboxed
    return [name not in background for name in data.classes]


@dataclass
class WithMasks(datasets.Split):
    """Its pixels have one more channel for each class, which is 255 within that class's boxes."""

    data: datasets.Data

    def pixels(self) -> np.ndarray:
        size = self.images.framing.size
        masks = np.zeros((len(self), len(self.data.classes), size, size), np.uint8)
        for own, row in zip(masks, self.rows, strict=True):
            for box in self.data.boxes.get(self.images.names[row], []):
                left, top = (math.floor(side * size) for side in box.sides[:2])
                right, bottom = (math.ceil(side * size) for side in box.sides[2:])
                own[self.data.classes.index(box.label), top:bottom, left:right] = 255
        return np.concatenate([super().pixels(), masks], axis=1)


def draw_patches(boxed: WithMasks, normal: WithMasks, count: int, rng: np.random.Generator) -> np.ndarray:
    """Half are lesions, of all classes alike. Half are normal tissue in a lesion's shape, so that a seam tells nothing.

    The shape is one more channel.
    """
    patches = boxed[rng.choice(epoch_order(boxed.labels, "balanced", rng), count)].pixels()
    shapes = patches[:, 3:].max(1, keepdims=True)
    is_decoy = rng.random(count) < 0.5
    patches[is_decoy] = normal[rng.integers(len(normal), size=is_decoy.sum())].pixels()
    return np.concatenate([patches, shapes], axis=1)


def paste(frames: Tensor, patches: Tensor, rng: np.random.Generator) -> Tensor:
    """Copy-paste (Ghiasi et al., 2021): each frame gets its patch with its masks, shrunken and with soft edges."""
    count, _, size, _ = frames.shape
    scale = np.exp(rng.uniform(np.log(SMALLEST_PASTE), np.log(LARGEST_PASTE), count))  # small ones teach most
    theta = inverse_affine(draw_augmentation("capsule", count, rng) | {"scale": scale})
    theta[:, :, 2] = np.einsum("nij,nj->ni", theta[:, :, :2], rng.uniform(-0.5, 0.5, (count, 2)))
    opacity = floats(rng.uniform(0.4, 1, (count, 1, 1, 1)), frames.device)  # faint ones help on other cameras
    brightness = floats(rng.uniform(0.5, 1.1, (count, 1, 1, 1)), frames.device)  # beside what it covers

    shape = patches[:, -1:] / 255 * (patches[:, :3].amax(1, keepdim=True) > BLACK)
    reach = size // 16
    shape = F.avg_pool2d(shape, (2 * reach + 1, 1), 1, (reach, 0))
    shape = F.avg_pool2d(shape, (1, 2 * reach + 1), 1, (0, reach))
    moved = warp(torch.cat([patches[:, :-1], shape.square()], dim=1), floats(theta, frames.device))
    cover = moved[:, -1:] * (frames[:, :3].amax(1, keepdim=True) > BLACK)
    beneath, above = ((x[:, :3] * cover).sum((1, 2, 3), keepdim=True) for x in (frames, moved))
    gain = (brightness * beneath / above.clamp(min=1)).clamp(0.3, 2)
    pixels = torch.lerp(frames[:, :3], moved[:, :3] * gain, opacity * cover)
    masks = torch.maximum(frames[:, 3:], moved[:, 3:-1] * (cover > 0.4))
    return torch.cat([pixels, masks], dim=1)


def augment_with_masks(frames: Tensor, run: Run, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
    """As `augment`, and each channel's gain varies. It has no blur and half the zoom, to spare small lesions."""
    images, masks = frames[:, :3], frames[:, 3:]
    if run.args.augment == "none":
        return apply_augmentation(images, {}, run.normalize), masks
    draws = draw_augmentation(run.args.augment, len(frames), rng)
    draws.pop("blur", None)
    draws["scale"] = np.sqrt(draws.get("scale", 1))
    images = images * floats(rng.uniform(0.95, 1.05, (len(frames), 3, 1, 1)), frames.device)
    return apply_augmentation(images, draws, run.normalize), warp(masks, floats(inverse_affine(draws), frames.device))


def floats(array: np.ndarray, device: torch.device) -> Tensor:
    return to_device(array.astype(np.float32, order="C"), device)


def lesion_losses(logits: Tensor, maps: Tensor, cover: Tensor, is_unplaced: Tensor) -> Tensor:
    """[N, classes]: binary cross-entropies, of the frame and of the places inside and outside the class's boxes.

    `cover` is the share of each place that those cover. `is_unplaced` [N, classes] is a lesion that has a label and no
    box, so that none of its places is known.
    """
    area = cover.sum((2, 3))
    inside = F.softplus(-maps) * cover
    outside = F.softplus(maps) * (1 - cover) * ~is_unplaced[..., None, None]
    losses = F.binary_cross_entropy_with_logits(logits, ((area > 0) | is_unplaced).float(), reduction="none")
    losses += PLACE_WEIGHTS["inside"] * inside.sum((2, 3)) / area.clamp(min=1e-6)
    losses += PLACE_WEIGHTS["outside"] * outside.mean((2, 3))
    losses += PLACE_WEIGHTS["highest outside"] * (outside * (cover == 0)).amax((2, 3))
    return losses


def train_locator(run: Run, model: Locator) -> None:
    args = run.args
    net = distribute(run, sync_batchnorm(run, model))
    plain = run.splits["train"]
    train = run.splits["train"] = WithMasks(**vars(plain), data=run.data)
    boxed = train[np.array([record.filename in run.data.boxes for record in run.data.subset("train")])]
    is_lesion = np.array(lesion_classes(run.data))
    is_boxed = to_device(np.isin(run.data.classes, list(boxed_classes(run.data))), run.device)
    normal = train[~is_lesion[train.labels]]
    say(f"Lesions, each with a map: {datasets.some(itertools.compress(run.data.classes, is_lesion), 30) or 'none'}")
    if not len(boxed):
        say("Warning: no training image has a box, so the model learns from the labels alone. See --boxes.")
    optimizer = make_optimizer(parameter_groups(model, args), args.optimizer, args.lr, args.weight_decay)
    scaler = torch.amp.GradScaler(run.device.type, enabled=precision(run) == "fp16")
    begin_stage(run, "train", args.epochs, args.batch_size, model, optimizer, scaler)

    for _ in range(run.epoch, args.epochs):
        model.train()
        for frames, labels, rng in batches(run, "shuffled" if args.balance == "none" else "balanced"):
            frames = frames.float()  # the pixels, then the masks
            if args.paste and len(boxed) and len(normal):
                hosts = normal[rng.integers(len(normal), size=math.ceil(args.paste * len(frames)))]
                patches = floats(draw_patches(boxed, normal, len(hosts), rng), run.device)
                frames = torch.cat([frames, paste(floats(hosts.pixels(), run.device), patches, rng)])
                labels = torch.cat([labels, to_device(hosts.labels, run.device)])
            is_unplaced = F.one_hot(labels, len(run.data.classes)).bool() & ~frames[:, 3:].bool().any((2, 3))
            x, masks = augment_with_masks(frames, run, rng)
            with autocast(run):
                logits, maps = net(x, with_maps=True)
            cover = F.adaptive_avg_pool2d((masks > 127).float(), maps.shape[2:])
            of_lesions = lesion_losses(logits, maps, cover, is_unplaced)
            # Classes without any box compete in a softmax. Each against the rest, they would seldom be predicted.
            of_others = F.cross_entropy(torch.where(is_boxed, logits.detach(), logits), labels)
            loss = (of_lesions * is_boxed).sum(1).mean() + of_others

            set_learning_rates(run, optimizer, args.warmup, args.lr_schedule)
            scaler.scale(loss * run.rank_weight).backward()
            if args.clip_grad:
                scaler.unscale_(optimizer)
                nn.utils.clip_grad_norm_(model.parameters(), args.clip_grad)
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()
            end_step(run, loss=loss)
        end_epoch(run, **validate_and_keep_best(run, model))
    run.splits["train"] = plain


def peaks_in_boxes(run: Run, model: Locator) -> list[bool]:
    """For each test image with boxes, whether the middle of its highest place lies in one."""
    boxes = [run.data.boxes.get(record.filename, []) for record in run.data.subset("test")]
    maps = infer(run, nn.Sequential(model.encoder, model.head), run.splits["test"][np.flatnonzero([*map(len, boxes)])])
    is_lesion = lesion_classes(run.data)
    hits = []
    for own, own_maps in zip(filter(None, boxes), maps.numpy(), strict=True):
        heights = own_maps[is_lesion].max(0)
        y, x = np.add(np.unravel_index(heights.argmax(), heights.shape), 0.5) / heights.shape
        hits.append(any(left <= x < right and top <= y < bottom for _, (left, top, right, bottom) in own))
    return hits


def peak_scores(hits: int, boxed: int) -> dict[str, Any]:
    return {"peak_in_box": hits / boxed if boxed else None, "boxed_images": boxed}


def pooled_with_peaks(folds: list[dict[str, Any]]) -> dict[str, Any]:
    if "boxed_images" not in folds[0]:
        return pooled_metrics(folds)
    hits = sum(round((own["peak_in_box"] or 0) * own["boxed_images"]) for own in folds)
    return pooled_metrics(folds) | peak_scores(hits, sum(own["boxed_images"] for own in folds))


# ---- From the flags to the tested model


def feature_summary(run: Run, model: nn.Module, features: Tensor | None = None) -> dict[str, Tensor]:
    """Up to 256 training images' features and groups, with which evaluate.py notices out-of-distribution frames."""
    every = slice(None, None, math.ceil(len(run.splits["train"]) / 256))
    encoder = model
    if isinstance(model, Locator):
        encoder = nn.Sequential(model.encoder, nn.AdaptiveAvgPool2d(1), nn.Flatten())
    name, head = remove_head(model, run.args.image_size)
    sample = infer(run, encoder, run.splits["train"][every]) if features is None else features[every].clone()
    model.set_submodule(name, head)
    dino = next((module for module in model.modules() if isinstance(module, DinoV2)), None)
    early = infer(run, dino.early_layers(), run.splits["train"][every]) if dino else sample
    groups = np.unique([record.group for record in run.data.subset("train")[every]], return_inverse=True)[1]
    return {"features": sample, "early_features": early, "groups": torch.from_numpy(groups)}


def starting_model(run: Run) -> nn.Module:
    """The network of --arch, with the encoder of --weights."""
    args = run.args
    is_timms = args.arch.startswith("timm:")
    torch.manual_seed(args.seed)
    model: Any = build_network(vars(args), max(1, len(run.data.classes)))
    if run.device.type == "mps" and args.arch.startswith(("alexnet", "vgg")):  # MPS's pooling needs sizes that divide
        side = model.features(torch.zeros(1, 3, args.image_size, args.image_size)).shape[-1]
        if math.lcm(side, *model.avgpool.output_size) > max(side, *model.avgpool.output_size):
            raise datasets.UserError(f"MPS cannot pool {args.arch} at this size. Use --image-size 224 or --device cpu.")
    if is_timms and args.weights != "none":
        run.normalize = timm_normalization(args)  # unless the weights state their own
    tensors = read_weights(run, read_timm_weights if is_timms else read_imagenet_weights)
    is_locators = args.method == "locate" and "weights.is_lesion" in (tensors or {})  # they are an earlier locator's
    if isinstance(model, DinoV2):
        model.take_registers(run.checkpoint.get("model", {}))
        tensors = tensors and model.adapt(tensors)
    if tensors is not None and is_timms:
        say(f"Normalisation: {','.join(f'{value:g}' for value in run.normalize)} (see --normalize)")
        tensors = resize_timm_positions(args, model.encoder.state_dict(), tensors)
        removed = [name for name, layer in model.encoder.named_modules() if isinstance(layer, nn.Identity)]
        load_encoder(run, model.encoder, tensors, [x for x in removed if re.search("head|classif|fc$|last_linear", x)])
    elif tensors is not None and not is_locators:
        load_encoder(run, model, tensors, [head_name(model, args.image_size)])
    if args.method == "locate":
        model = Locator(Stages(model, args.blocks), lesion_classes(run.data))
    if tensors is not None and is_locators:
        load_encoder(run, model.encoder, tensors, ["head"])
    return model


def main(argv: list[str] | None = None) -> None:
    features: dict[str, dict[int, Tensor]] = {}  # by the encoder's source, for folds that share one
    epochs = None  # unless they are given, all folds take the first one's
    for run in start_runs(sys.argv[1:] if argv is None else argv, pooled_with_peaks):  # one, or one for each fold
        args = run.args
        args.image_size = args.image_size or (320 if run.data.kind == "RLE" else 336)
        if args.epochs is None:
            rule = locator_epochs if args.method == "locate" else strong_epochs
            args.epochs = epochs = epochs or rule(len(run.data.subset("train")))
        model = starting_model(run)
        begin_run(run, model)
        if args.pretrain_epochs and run.stage != "train":
            name, head = remove_head(model, args.image_size)
            pretrain_moco(run, model, head.weight.shape[1])
            save_encoder(run, model)
            model.set_submodule(name, head)
        if args.method == "linear":
            train_linear(run, model, features.setdefault(weights_source(args), {}))
        elif isinstance(model, Locator):
            train_locator(run, model)
            epoch = load_kept_epoch(run, model)
            hits = peaks_in_boxes(run, model)
            run.scores = peak_scores(sum(hits), len(hits))
            if hits:
                say(f"The peak lies in a box for {np.mean(hits):.3f} of the {len(hits):,} test images with boxes.")
            test_and_save(run, model, epoch, feature_summary=feature_summary(run, model))
        elif args.epochs:
            train_supervised(run, model)
            epoch = load_kept_epoch(run, model)
            if args.color_features:
                model = add_color(run, model)
            test_and_save(run, model, epoch, feature_summary=feature_summary(run, model))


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
        self.stride = stride
        self.padding = outputs - inputs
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


def three_stages(block: type[CifarBlock | WideBlock], blocks: int, widen: int, classes: int) -> nn.Module:
    """A ResNet of depth 6 * blocks + 2 or, with pre-activation, a wide one of depth 6 * blocks + 4."""
    widths = [16] + [width * widen for width in (16, 32, 64) for _ in range(blocks)]
    stages = [block(widths[i], widths[i + 1], 2 if i in (blocks, 2 * blocks) else 1) for i in range(3 * blocks)]
    width = widths[-1]
    if block is CifarBlock:
        return nn.Sequential(conv_norm(3, 16, 3), nn.ReLU(), *stages, *pooled_head(width, classes))
    return nn.Sequential(conv(3, 16, 3), *stages, nn.BatchNorm2d(width), nn.ReLU(), *pooled_head(width, classes))


class ShuffleUnit(nn.Module):
    """Zhang et al., 2018, figure 2, with three groups. A unit that widens also halves the size."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.widens = outputs > inputs
        middle = outputs // 4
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

    In class attention only the first token is a query, and only it is returned.
    """

    def __init__(self, width: int, heads: int, class_attention: bool) -> None:
        super().__init__()
        self.heads = heads
        self.querying = slice(1 if class_attention else None)
        self.scale1, self.scale2 = (nn.Parameter(torch.full((width,), 1e-5)) for _ in range(2))
        self.norm1, self.norm2 = (nn.LayerNorm(width, eps=1e-6) for _ in range(2))
        self.query, self.key, self.value, self.project = (nn.Linear(width, width) for _ in range(4))
        self.talk_before = nn.Identity() if class_attention else nn.Linear(heads, heads)
        self.talk_after = nn.Identity() if class_attention else nn.Linear(heads, heads)
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.norm1(tokens)
        projected = self.query(x[:, self.querying]), self.key(x), self.value(x)
        query, key, value = (part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in projected)
        scores = (query * query.shape[-1] ** -0.5) @ key.mT  # [N, heads, T, T]; talking heads mix dimension 1
        attention = self.talk_before(scores.movedim(1, -1)).movedim(-1, 1).softmax(-1)
        attention = self.talk_after(attention.movedim(1, -1)).movedim(-1, 1)
        tokens = tokens[:, self.querying] + self.scale1 * self.project((attention @ value).transpose(1, 2).flatten(2))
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


class DinoBlock(nn.Module):
    """A transformer block with LayerScale, on tokens [N, T, width]."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.norm1, self.norm2 = (nn.LayerNorm(width, eps=1e-6) for _ in range(2))
        self.scale1, self.scale2 = (nn.Parameter(torch.ones(width)) for _ in range(2))
        self.qkv = nn.Linear(width, 3 * width)
        self.project = nn.Linear(width, width)
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))

    def forward(self, tokens: Tensor) -> Tensor:
        qkv = self.qkv(self.norm1(tokens)).unflatten(-1, (3, self.heads, -1))
        in_fp32 = qkv.is_cpu and qkv.dtype != tokens.dtype  # in bf16, a CPU's attention is five times slower backwards
        with torch.autocast("cpu", enabled=False) if in_fp32 else nullcontext():
            query, key, value = (part.transpose(1, 2) for part in (qkv.float() if in_fp32 else qkv).unbind(2))
            attended = F.scaled_dot_product_attention(query, key, value)
        tokens = torch.addcmul(tokens, self.scale1, self.project(attended.transpose(1, 2).flatten(2)))
        return torch.addcmul(tokens, self.scale2, self.mlp(self.norm2(tokens)))


DINO_NAMES = {  # from the authors', timm's and Hugging Face's names to ours
    r"(embeddings\.)?cls_token$": "class_token",
    r"(embeddings\.)?(register_tokens|reg_token)$": "registers",
    r"(pos_embed|embeddings\.position_embeddings)$": "position",
    r"patch_embed\.proj|embeddings\.patch_embeddings\.projection": "embed",
    r"(encoder\.layer|blocks(\.\d+)?)(?=\.\d+\.)": "blocks",  # the authors' training code keeps blocks in chunks
    r"embeddings\.mask_token$": "mask_token",  # which only pretraining uses
    r"(attn\.proj|attention\.output\.dense|attention\.o_proj)": "project",
    **{rf"attention\.{part[0]}_proj": part for part in ("query", "key", "value")},
    r"(attn|attention\.attention)\.(?=qkv|query|key|value)": "",
    r"(ls|layer_scale)(\d)\.(gamma|lambda1)": r"scale\2",
    r"mlp\.fc1": "mlp.0",
    r"mlp\.fc2": "mlp.2",
    r"layernorm(?=\.)": "norm",
}


class DinoV2(nn.Module):
    """Oquab et al., 2023. The head reads the class token beside the mean patch token, and starts at zero."""

    allows_low_precision = True  # evaluation/model/contract.py uses this, `patch_tokens` and the next two methods

    def __init__(self, classes: int, image_size: int, width: int, heads: int) -> None:
        super().__init__()
        if image_size % 14:
            raise ValueError("its 14 px patches need a multiple of 14")
        self.side = image_size // 14
        self.class_token = nn.Parameter(0.02 * torch.randn(1, 1, width))
        self.position = nn.Parameter(0.02 * torch.randn(1, 1 + self.side**2, width))
        self.registers: nn.Parameter | None = None
        self.embed = nn.Conv2d(3, width, 14, 14)
        self.blocks = nn.Sequential(*(DinoBlock(width, heads) for _ in range(12)))
        self.norm = nn.LayerNorm(width, eps=1e-6)
        self.head = nn.Linear(2 * width, classes)
        self.patch_tokens = nn.Identity()
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)

    def forward(self, images: Tensor) -> Tensor:
        count = images.shape[0]
        patches = self.embed(images).flatten(2).transpose(1, 2) + self.position[:, 1:]
        leading = self.class_token + self.position[:, :1]
        if self.registers is not None:  # they get no position
            leading = torch.cat([leading, self.registers], dim=1)
        tokens = self.norm(self.blocks(torch.cat([leading.expand(count, -1, -1), patches], dim=1)))
        mean_patch = self.patch_tokens(tokens[:, leading.shape[1] :]).mean(1)
        return self.head(torch.cat([tokens[:, 0], mean_patch], dim=1))

    def resized(self, image_size: int) -> tuple[nn.Module, int]:
        """A copy with its positions interpolated for the nearest size from `image_size` up, and that size."""
        other = copy.deepcopy(self)
        other.side = math.ceil(image_size / 14)
        grid = self.position[:, 1:].unflatten(1, (self.side, self.side)).permute(0, 3, 1, 2)
        grid = F.interpolate(grid, other.side, mode="bicubic").flatten(2).transpose(1, 2)
        other.position = nn.Parameter(torch.cat([self.position[:, :1], grid], dim=1), self.position.requires_grad)
        return other, 14 * other.side

    def early_layers(self) -> nn.Module:
        """A copy that ends after three blocks. Their features tell cameras apart better than the last block's."""
        other = copy.deepcopy(self)
        del other.blocks[3:]
        other.set_submodule("head", nn.Identity())
        return other

    def take_registers(self, weights: dict[str, Tensor]) -> None:
        """Make room for as many register tokens as the weights have."""
        count = next((value.shape[1] for name, value in weights.items() if name.endswith("registers")), 0)
        self.registers = nn.Parameter(torch.zeros(1, count, self.class_token.shape[2])) if count else None

    def _load_from_state_dict(self, weights: dict[str, Tensor], prefix: str, *others: Any) -> None:
        if self.registers is None:
            self.take_registers(weights)
        super()._load_from_state_dict(weights, prefix, *others)

    def adapt(self, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        """Published weights under our names, with positions for our size. The model gets registers if they have any."""
        renamed = {}
        for name, value in tensors.items():
            for theirs, ours in DINO_NAMES.items():
                name = re.sub(rf"(?<![^.]){theirs}", ours, name)
            renamed[name] = value
        for name in [name for name in renamed if ".query." in name]:
            apart = [name.replace(".query.", f".{part}.") for part in ("query", "key", "value")]
            if all(part in renamed for part in apart):
                renamed[name.replace(".query.", ".qkv.")] = torch.cat([renamed.pop(part) for part in apart])
        self.take_registers(renamed)
        for name in [name for name, value in renamed.items() if name.endswith("position") and value.ndim == 3]:
            position = renamed[name].float()
            side = math.isqrt(position.shape[1])
            if side**2 == position.shape[1]:  # timm has added the class token's position to that token
                position = F.pad(position, (0, 0, 1, 0))
            grid = position[:, -(side**2) :].unflatten(1, (side, side)).permute(0, 3, 1, 2)
            # As in the authors' code, only the models with registers are resized with antialiasing.
            grid = F.interpolate(grid, (self.side, self.side), mode="bicubic", antialias=self.registers is not None)
            renamed[name] = torch.cat([position[:, :1], grid.flatten(2).transpose(1, 2)], dim=1)
        return renamed


WRITTEN_OUT: dict[str, Callable[[int, int], nn.Module]] = {
    "resnet32": lambda classes, size: three_stages(CifarBlock, 5, 1, classes),
    "resnet56": lambda classes, size: three_stages(CifarBlock, 9, 1, classes),
    "wrn16_2": lambda classes, size: three_stages(WideBlock, 2, 2, classes),
    "wrn40_2": lambda classes, size: three_stages(WideBlock, 6, 2, classes),
    "shufflenet_v1": lambda classes, size: shufflenet_v1(classes),
    "cait": CaiT,
    "dinov2_small": lambda classes, size: DinoV2(classes, size, width=384, heads=6),
    "dinov2_base": lambda classes, size: DinoV2(classes, size, width=768, heads=12),
}


def timm_encoder(arch: str, size: int, pretrained: bool = False, **options: Any) -> Any:
    """One of timm's classifiers without its head. Their heads differ in form, so `build_classifier` adds ours."""
    timm = import_extra("timm", "timm", f"--arch {arch}")
    name = arch.removeprefix("timm:")
    if getattr(timm.get_pretrained_cfg(name), "fixed_input_size", False):
        options["img_size"] = size
    return timm.create_model(name, pretrained, num_classes=0, **options)


def read_timm_weights(run: Run) -> tuple[dict[str, Any], Sequence[float]]:
    """timm's weights, with positions for our size, and their normalisation."""
    encoder = timm_encoder(run.args.arch, run.args.image_size, pretrained=True)
    return encoder.state_dict(), run.normalize


def timm_normalization(args: argparse.Namespace) -> Sequence[float]:
    """What timm lists for the weights of hf:timm/NAME, or else for those of --arch."""
    timm = importlib.import_module("timm")
    name = args.weights.split("/")[1] if args.weights.startswith("hf:timm/") else ""
    listed = timm.get_pretrained_cfg(name if name in timm.list_pretrained() else args.arch.removeprefix("timm:"))
    return [*listed.mean, *listed.std] if listed else IMAGENET


def resize_timm_positions(args: argparse.Namespace, own: dict[str, Tensor], tensors: dict[str, Tensor]) -> Any:
    """A file with all of timm's own names, but for another image size, is fitted as timm fits its downloads."""
    if own.keys() <= tensors.keys() and any(tensors[name].shape != own[name].shape for name in own):
        with suppress(RuntimeError, ValueError):  # it is another network, which `load_encoder` then says
            given = {"state_dict": dict(tensors)}
            return timm_encoder(args.arch, args.image_size, True, pretrained_cfg_overlay=given).state_dict()
    return tensors


def build_network(settings: dict[str, Any], classes: int) -> nn.Module:
    arch, size = settings["arch"], settings["image_size"]
    known = [*WRITTEN_OUT, *torchvision.models.list_models(torchvision.models)]
    if str(arch).startswith("timm:"):
        timm = import_extra("timm", "timm", f"--arch {arch}")
        if arch.startswith("timm:faster_vit") and importlib.util.find_spec("fastervit"):
            importlib.import_module("fastervit")  # which adds its networks to timm's
        known = [f"timm:{name}" for name in timm.list_models() + timm.list_pretrained()]
    if hub := re.fullmatch(r"(?:timm:)?hf[-_]hub:([^/]+)/(.+)", str(arch)):
        name = hub[2] if hub[1] == "timm" else "ARCHITECTURE"
        way_out = f"Give --arch timm:{name} --weights hf:{hub[1]}/{hub[2]}"
        if hub[1] != "timm":
            way_out += ", with the architecture in its config.json, and --normalize with the mean and std there"
        raise datasets.UserError(f"--arch names a network, and --weights its weights. {way_out}.")
    if arch not in known:
        nearest = difflib.get_close_matches(str(arch).lower(), known, n=4, cutoff=0)
        raise datasets.UserError(f"There is no --arch {arch}. The nearest names are {', '.join(nearest)}.")
    options = {"image_size": size} if arch.startswith("vit_") else {}
    if arch in ("googlenet", "inception_v3"):
        options = {"aux_logits": False, "init_weights": True, "transform_input": True}
    try:
        if arch in WRITTEN_OUT:
            model = WRITTEN_OUT[arch](classes, size)
        elif arch.startswith("timm:"):
            encoder = timm_encoder(arch, size).eval()
            width = encoder(torch.zeros(1, 3, size, size)).shape[1]
            model = nn.Sequential(OrderedDict(encoder=encoder, head=nn.Linear(width, classes)))
        else:
            model = torchvision.models.get_model(arch, num_classes=classes, **options)
        with torch.no_grad():
            model.eval()(torch.zeros(1, 3, size, size))
    except (RuntimeError, AssertionError, ValueError, TypeError) as error:
        way_out = "Use --image-size 224" if arch == "maxvit_t" else "Try another --image-size, such as 224"
        raise datasets.UserError(f"{arch} cannot take {size} px images ({error}). {way_out}.") from None
    if arch.startswith(("efficientnet", "mnasnet", "inception")):  # torchvision draws their heads far too large
        cast(nn.Linear, model.get_submodule(head_name(model, size))).reset_parameters()
    if arch.startswith("mnasnet"):  # its own loader refuses a plain dict, which has no version number
        vars(model)["_load_from_state_dict"] = functools.partial(nn.Module._load_from_state_dict, model)
    if arch.startswith("squeezenet") and (settings.get("method") == "linear" or settings.get("color_features")):
        model.set_submodule("classifier.2", nn.Identity())  # with this ReLU, the head would not be linear
    return model.train()


def build_classifier(settings: dict[str, Any], classes: int) -> nn.Module:
    """What model.pt holds the weights of."""
    network = build_network(settings, classes)
    if settings.get("method") == "locate":
        return Locator(Stages(network, settings["blocks"]), [True] * classes)  # its weights say which are lesions
    if settings.get("color_features"):
        return WithColor(network, settings["image_size"], settings["normalize"])
    return network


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


def sync_batchnorm(run: Run, model: nn.Module) -> nn.Module:
    """On several GPUs, BatchNorm's statistics are those of the whole batch."""
    is_wanted = WORLD > 1 and run.device.type == "cuda" and not run.args.no_sync_batchnorm
    if is_wanted and run.args.arch.startswith("timm:"):  # torch's own would drop the activations in timm's BatchNorms
        return importlib.import_module("timm.layers").convert_sync_batchnorm(model)
    return nn.SyncBatchNorm.convert_sync_batchnorm(model) if is_wanted else model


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


def embedding_spread(z: Tensor) -> Tensor:
    """Deviation of unit embeddings [N, dim] over the batch, scaled so that 1 is evenly spread and 0 is collapsed."""
    return F.normalize(z.detach().float()).std(0).mean() * math.sqrt(z.shape[1])


def knn_accuracy(run: Run, backbone: nn.Module) -> float | None:
    """Validation accuracy of a weighted k-NN on the backbone's features, at k = 20 and tau = 0.07 (Wu et al., 2018)."""
    train, val = run.splits["train"], run.splits["val"]
    if not len(val):
        return None
    bank = train[:: math.ceil(len(train) / max(256, len(run.splits["pretrain"]) // 10))]  # cheap beside an epoch
    with autocast(run):
        bank_features = infer(run, backbone, bank)
        val_features = infer(run, backbone, val)
    similarity, nearest = (F.normalize(val_features) @ F.normalize(bank_features).T).topk(min(20, len(bank)))
    votes = F.one_hot(torch.from_numpy(bank.labels))[nearest] * (similarity / 0.07).exp()[..., None]
    return float((votes.sum(1).argmax(1).numpy() == val.labels).mean())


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


# ---- Starting weights and pretraining

FREE_SETTINGS |= {"weights"}  # as they may move; settle_pretraining refuses others
# Names of the encoder not to take, where a file has two. We take the one trained by gradients or, in DINO, the teacher.
SECOND_ENCODER = re.compile(r"(?<![a-z])(encoder_k|key|momentum|student|target|ema|best|optimizer)(?![a-z])")
COLLAPSED_SPREAD = 0.1  # a sound run's `embedding_spread` is near 1


def normalization(text: str) -> list[float]:
    values = list(IMAGENET) if text == "imagenet" else [float(part) for part in text.split(",")]
    if len(values) != 6 or not all(0 <= value <= 1 for value in values) or not all(values[3:]):
        raise argparse.ArgumentTypeError("must be imagenet, or three means and three deviations between 0 and 1")
    return values


def add_pretraining_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("starting weights and pretraining").add_argument
    add("--weights", help="the start: imagenet, none, a checkpoint, a run folder, or hf:OWNER/NAME")
    add("--normalize", type=normalization, help="imagenet, or 3 means and 3 deviations; by default the weights'")
    add("--unlabeled", action=datasets.Once, help="a folder; by default the dataset's own, else the training split")
    add("--pretrain-epochs", type=datasets.number(int, 0), help="epochs without labels")
    add("--pretrain-lr", type=datasets.number(float, 0), help="SGD's peak rate, with cosine decay")
    add("--pretrain-weight-decay", type=datasets.number(float, 0), default=1e-4, help="L2 penalty on all weights")
    add("--pretrain-batch-size", type=datasets.number(int, 2), help="by default --batch-size")
    add("--no-sync-batchnorm", action="store_true", help="each GPU keeps its own BatchNorm statistics: fewer waits")


def settle_pretraining(parser: argparse.ArgumentParser, args: argparse.Namespace, stored: dict[str, Any]) -> None:
    if args.epochs == args.pretrain_epochs == 0:
        parser.error("with --epochs 0 and no pretraining, there is nothing to train")
    if args.pretrain_epochs and args.epochs != 0 and args.batch_size < 2 * WORLD:  # which would show only afterwards
        parser.error(f"--batch-size {args.batch_size} is too small for {WORLD} processes, at two images each")
    args.pretrain_batch_size = args.pretrain_batch_size or args.batch_size
    before = stored.get("weights", args.weights)
    if before != args.weights and (re.fullmatch("none|imagenet|hf:.*", before) or Path(before).expanduser().exists()):
        raise datasets.UserError(f"Cannot resume: --weights was {before}, is now {args.weights}. Undo that.")


def import_extra(module: str, extra: str, feature: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise datasets.UserError(f'{feature} needs {module}. In the clone, run: pip install ".[{extra}]"') from None


def head_name(model: nn.Module, image_size: int) -> str:
    """The linear or convolutional layer that gives the logits, found by running the network on one image."""
    names = {layer: name for name, layer in model.named_modules() if isinstance(layer, nn.Linear | nn.Conv2d)}
    calls: list[tuple[str, Tensor]] = []
    was_training = model.training
    with ExitStack() as hooks, torch.no_grad():
        for layer in names:
            hooks.enter_context(layer.register_forward_hook(lambda own, _, output: calls.append((names[own], output))))
        logits = model.eval()(next(model.parameters()).new_zeros(1, 3, image_size, image_size))
    model.train(was_training)
    # Where something follows the head, as pooling does in SqueezeNet, it is the last layer with an output a class.
    calls.sort(key=lambda call: (call[1] is logits, call[1].shape[1:2] == logits.shape[1:]))
    return calls[-1][0]


def remove_head(model: nn.Module, image_size: int) -> tuple[str, Any]:
    """Turn a classifier into a backbone. Returns what `model.set_submodule` needs to turn it back."""
    name = head_name(model, image_size)
    head = model.get_submodule(name)
    model.set_submodule(name, nn.Identity())
    return name, head


def download_weights(source: str) -> Path:
    hub = import_extra("huggingface_hub", "hub", f"--weights {source}")
    import_extra("safetensors", "hub", f"--weights {source}")
    parts = source.removeprefix("hf:").split("/", 2)
    faults = []
    for name in parts[2:] or ["model.safetensors", "pytorch_model.bin"]:
        try:
            return Path(hub.hf_hub_download("/".join(parts[:2]), name))
        except Exception as error:  # the hub and its HTTP client raise many types
            faults.append(" ".join(str(error).split())[:300])
    way_out = "Check the name and the network, name the file as hf:OWNER/NAME/FILE, or give --weights PATH"
    raise datasets.UserError(f"--weights {source} could not be downloaded ({faults[0]}). {way_out}.")


def flatten(content: Any, path: str = "") -> dict[str, Tensor]:
    """Every tensor in nested dictionaries, under its dotted path."""
    if not isinstance(content, dict):
        return {path.removesuffix("."): content} if isinstance(content, Tensor) else {}
    return {name: tensor for key, part in content.items() for name, tensor in flatten(part, f"{path}{key}.").items()}


def weights_source(args: argparse.Namespace) -> str:
    """From a folder of folds, each fold takes its own."""
    folder = Path(args.weights).expanduser()
    has_folds = args.weights not in ("none", "imagenet") and any(folder.glob("fold*/config.json"))
    return str(folder / f"fold{args.fold}") if has_folds else args.weights


def read_imagenet_weights(run: Run) -> tuple[dict[str, Any], Sequence[float]]:
    """torchvision's weights, and their normalisation."""
    choices = torchvision.models.get_model_weights(run.args.arch)
    chosen = choices.__members__.get("IMAGENET1K_V1", choices.DEFAULT)  # V1 are what the papers' era knew
    say(f"Weights: torchvision's {chosen}")
    normalize = [*chosen.transforms().mean, *chosen.transforms().std]
    return torchvision.models.get_model(run.args.arch, weights=chosen).state_dict(), normalize


def read_weights_file(run: Run) -> tuple[dict[str, Any], Sequence[float]]:
    """What the file of --weights holds, and its normalisation. The run inherits the images and groups that it saw."""
    source = weights_source(run.args)
    path = download_weights(source) if source.startswith("hf:") else Path(source).expanduser()
    if path.is_dir():
        names = ("encoder.pt", "model.pt", "model.safetensors")
        path = next((path / name for name in names if (path / name).exists()), path / "model.pt")
    if path.suffix == ".safetensors":
        reader = import_extra("safetensors.torch", "hub", f"--weights {source}")
        try:
            return reader.load_file(path), run.normalize
        except Exception as error:  # its own type, from Rust
            raise datasets.UserError(f"{path} cannot be read ({error}).") from None
    content = load_file(path)
    folder = path.resolve().parent
    if isinstance(content.get("folds"), list):
        raise datasets.UserError(f"{path} is an average of folds. Give --weights their folder: each takes its own.")
    made = content["settings"] if "preprocessing" in content else {}  # the config of the run that made the file
    if "seen_groups" not in content and (folder / "seen.npy").exists():
        run.data.seen = datasets.read_seen(folder)
        made = made or datasets.read_json(folder / "config.json")
    run.data.seen |= {key: content[key].numpy() for key in run.data.seen if key in content}
    if made and not made["classes"] and run.data.subset("test"):
        text = "--weights were pretrained without --data, so maybe on test patients' frames"
        run.data.warn("weights_unchecked", text)
    if "preprocessing" in content:
        say("Weights: only the encoder is taken. To keep the head and fit it to new labels, use evaluate.py adapt.")
    return content, made.get("normalize") or run.normalize


def read_weights(run: Run, read_imagenet: Callable[[Run], tuple[Any, Any]]) -> dict[str, Tensor] | None:
    """The tensors of --weights, unless a checkpoint has replaced them. The run takes over their normalisation."""
    args = run.args
    content = None
    normalize = run.normalize
    source = "none" if run.checkpoint.get("model") else args.weights
    if source == "imagenet":
        try:
            content, normalize = read_imagenet(run)
        except Exception as error:  # the HTTP clients raise many types
            cause = f"ImageNet weights for {args.arch} could not be downloaded ({' '.join(str(error).split())[:300]})"
            raise datasets.UserError(f"{cause}. Give --weights PATH, or start anew with --weights none.") from None
    elif source != "none":
        content, normalize = read_weights_file(run)
    run.normalize = args.normalize = args.normalize or list(normalize)
    return None if content is None else flatten(content)


def find_encoder(model: nn.Module, keys: Iterable[str], wanted: set[str]) -> tuple[str, dict[str, str]]:
    """Where a file holds the encoder: the prefix of its keys, and a map from the model's names to those keys."""
    # A network's children keep their names, or get numbers where they were wrapped in a Sequential.
    children = {str(place): name for place, (name, _) in enumerate(model.named_children())}
    children |= {name: name for name in {*children.values(), *(name.partition(".")[0] for name in wanted)}}
    encoders: dict[str, dict[str, str]] = {"": {}}
    for key in keys:
        parts = key.split(".")
        for start, part in enumerate(parts):
            if part in children:
                encoders.setdefault(".".join(parts[:start]), {})[".".join([children[part], *parts[start + 1 :]])] = key
    matches = {prefix: len(names.keys() & wanted) for prefix, names in encoders.items()}
    whole = [prefix for prefix, count in matches.items() if 2 * count > max(matches.values())] or [""]
    prefix = min(whole, key=lambda p: ("teacher" not in p, bool(SECOND_ENCODER.search(p)), -matches[p]))
    return prefix, encoders[prefix]


def misfits(wanted: dict[str, Tensor], found: dict[str, Tensor]) -> str:
    shapes = {name: (list(found[name].shape), list(wanted[name].shape)) for name in wanted.keys() & found.keys()}
    faults = {
        "missing": wanted.keys() - found.keys(),
        "extra": found.keys() - wanted.keys(),
        "of another shape": {f"{name} is {a}, not {b}" for name, (a, b) in shapes.items() if a != b},
    }
    return "; ".join(f"{len(x)} tensors are {fault}: {datasets.some(x, 2)}" for fault, x in faults.items() if x)


def load_encoder(run: Run, model: nn.Module, tensors: dict[str, Tensor], heads: Sequence[str]) -> None:
    """Fill all but the layers `heads` from the tensors that have the model's names, under whatever prefix."""
    ignored = re.compile(rf"({'|'.join(map(re.escape, heads))}|aux\d|AuxLogits)\.|.*num_batches_tracked$")
    wanted = {name: value for name, value in model.state_dict().items() if not ignored.match(name)}
    prefix, keys = find_encoder(model, tensors, set(wanted))
    found = {name: tensors[key] for name, key in keys.items() if not ignored.match(name)}
    if cause := misfits(wanted, found):
        if 10 * len(found.keys() & wanted.keys()) < len(wanted):  # under a tenth match, so it is another network
            cause = f"Its own names are like {datasets.some(tensors, 2)}, and not like {datasets.some(wanted, 2)}"
        raise datasets.UserError(f"--weights {run.args.weights} does not fit --arch {run.args.arch}. {cause}.")
    model.load_state_dict(model.state_dict() | found)
    left = [key for key in tensors.keys() - map(keys.get, found) if not key.endswith("num_batches_tracked")]
    parts_left = {".".join(key.split(".")[: len(prefix.split(".")) + key.startswith(f"{prefix}.")]) for key in left}
    taken = f"Weights: took {len(found)} tensors from {weights_source(run.args)}"
    if prefix:
        taken += f", under {prefix}"
    if left:
        taken += f"; left {datasets.some(parts_left, 5)}"
    say(taken)


def save_encoder(run: Run, backbone: nn.Module) -> None:
    if run.log[-1].get("spread", 1) < COLLAPSED_SPREAD:
        say("Warning: the embeddings have collapsed (spread near 0). Try another --pretrain-lr.")
    if RANK == 0:
        save_file(run.folder / "encoder.pt", plain_weights(backbone))
    if not run.args.epochs and not run.folds_to_come:
        folder = datasets.shell_word(
            str(run.folder.parent if run.folder.name == f"fold{run.args.fold}" else run.folder)
        )
        say(f"Next: fine-tune on labelled data with --arch {run.args.arch} --pretrain-epochs 0 --weights {folder}")


if __name__ == "__main__":
    run_as_command(main)
