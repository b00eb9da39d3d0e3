"""Time the scripts' own code against the stock way, taking turns in one run. See docs/results/speed.md.

    python benchmarks/speed.py [views pretraining overhead vit dinov2 probe networks]
    python benchmarks/speed.py gpu

It needs the `dev` and `all` extras. Without the real polyp images, it generates JPEGs of their size.
"""

import argparse
import contextlib
import io
import os
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest import mock

import numpy as np
import peers
import timm
import torch
from PIL import Image
from real_data import REAL_DATA
from watch import ROOT, watch

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import baselines  # noqa: E402
import cmixup_simsiam  # noqa: E402
import datasets  # noqa: E402
import vit_pool_capsule  # noqa: E402
from evaluation.model.classifier import Classifier  # noqa: E402

Work = Callable[[], int]  # does some work, and returns how many images that was
Rates = dict[str, list[float]]  # images a second in each repeat; "ours" and the peers
POLYPS = sorted((REAL_DATA / "polyps").glob("*.jpg"))
NETWORKS = ["resnet32", "resnet56", "vgg19", "wrn16_2", "wrn40_2", "mobilenet_v2", "shufflenet_v1"]
NETWORKS += ["shufflenet_v2_x1_0", "swin_t", "cait", "pooling ViT"]


def frames(args: argparse.Namespace, count: int) -> list[Path]:
    """A new folder of JPEGs in two classes: the polyps, or generated stand-ins, repeated as needed."""
    folder, sources = Path(tempfile.mkdtemp(dir=args.scratch)), list(POLYPS)
    for index in range(0 if POLYPS else 32):
        large = np.asarray(Image.fromarray(datasets.demo_image(index)[0]).resize((620, 530)))
        grain = np.random.default_rng(index).normal(0, 3, large.shape)
        sources.append(args.scratch / f"generated-{index}.jpg")
        Image.fromarray((large + grain).clip(0, 255).astype(np.uint8)).save(sources[-1], quality=80)
    for label in "ab":
        (folder / label).mkdir()
    paths = [folder / "ab"[index % 2] / f"{index}.jpg" for index in range(count)]
    for index, path in enumerate(paths):  # a number after its end keeps a file from being left out as a copy
        path.write_bytes(sources[index % len(sources)].read_bytes() + b"%d" % index)
    return paths


def clock() -> float:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def rate(work: Work) -> float:
    began = clock()
    return work() / (clock() - began)


def race(contestants: dict[str, Work], repeats: int) -> Rates:
    """The first turn warms up, and is not counted."""
    turns = [{name: rate(work) for name, work in contestants.items()} for _ in range(repeats + 1)]
    return {name: [turn[name] for turn in turns[1:]] for name in contestants}


def race_script(
    args: argparse.Namespace, script: ModuleType, flags: list[Any], others: dict[str, Work], bare: bool = False
) -> Rates:
    """A real run of the script's first stage, timed from one epoch's start to the next. The others go in between.

    With `bare`, the script's own loop is one of them: it repeats its last batch, with no loading and no housekeeping.
    """
    rates, batches, began, last = defaultdict(list), script.batches, 0.0, None

    def timed_batches(run: Any, *kinds: str) -> Iterator[Any]:
        nonlocal began, last
        images = run.steps_per_epoch * run.batch_size
        if last:
            rates["ours"].append(images / (clock() - began))
            for name, work in others.items():
                rates[name].append(rate(work))
        if last and bare:
            with mock.patch.object(script, "end_step", lambda run, **values: None):
                began = clock()
                yield from [last] * run.steps_per_epoch
                rates["its bare step"].append(images / (clock() - began))
        began = clock()
        for last in batches(run, *kinds):  # noqa: UP028
            yield last

    flags = [*flags, "--preset", "quick", "--device", args.device.type, "--cache-dir", args.scratch / "cache"]
    flags += ["--run-dir", tempfile.mkdtemp(dir=args.scratch), *["--compile"] * args.compile]
    with mock.patch.object(script, "batches", timed_batches), contextlib.redirect_stdout(io.StringIO()):
        script.main(list(map(str, flags)))
    return {name: values[1:] for name, values in rates.items()}


def show(title: str, rates: Rates) -> float:
    """Print ours against the fastest peer, and return the median ratio."""
    medians = {name: statistics.median(values) for name, values in rates.items()}
    peer = max(medians.keys() - {"ours"}, key=medians.__getitem__)
    ratios = [a / b for a, b in zip(rates["ours"], rates[peer], strict=True)]
    speeds = "; ".join(f"{name} {value:,.1f}" for name, value in medians.items())
    ratio = statistics.median(ratios)
    print(f"{title}: {ratio:.2f}x ({min(ratios):.2f} to {max(ratios):.2f}). Images a second: {speeds}", flush=True)
    return ratio


def views(args: argparse.Namespace, size: int, cached: bool, images: int = 200) -> float:
    files, rng = frames(args, images), np.random.default_rng(0)
    cache_dir = args.scratch / "cache" if cached else None
    pixels = datasets.Images(Path(), list(map(str, files)), datasets.Framing(size), cache_dir, say=lambda text: None)

    def ours() -> int:
        for start in range(0, images, args.batch_size):
            batch = torch.from_numpy(pixels.read(range(images)[start : start + args.batch_size]))
            _ = [cmixup_simsiam.augment(batch, "cmixup", rng) for _ in "ij"]
        return images

    stock = {
        f"torchvision on {kind}": peers.views_epoch(peers.TwoViews(files, size, kind == "tensors"), args.batch_size)
        for kind in ("tensors", "Pillow images")
    }
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    rates = race({"ours": ours} | stock, args.repeats)
    torch.set_num_threads(threads)
    return show(f"Two views at {size} px, {'from the cache' if cached else '--no-cache'}, one core", rates)


def pretraining(args: argparse.Namespace, arch: str, size: int, images: int) -> float:
    files, cores, stock = frames(args, images), os.cpu_count() or 1, {}
    for kind in ("tensors", "Pillow images"):
        for workers in [cores] if args.device.type == "cuda" else [0, cores]:
            dataset = peers.TwoViews(files, size, kind == "tensors")
            epoch = peers.simsiam_epoch(dataset, arch, args.batch_size, workers, args.device)
            stock[f"lightly on {kind}, {workers} workers"] = epoch
    flags = ["--unlabeled", files[0].parents[1], "--epochs", 0, "--pretrain-epochs", args.repeats + 2, "--arch", arch]
    flags += ["--image-size", size, "--batch-size", args.batch_size, "--pretrain-lr", 0.01, "--augment", "cmixup"]
    return show(f"Pretraining {arch} at {size} px", race_script(args, cmixup_simsiam, flags, stock))


def overhead(args: argparse.Namespace, script: ModuleType, images: int = 2000) -> float:
    """An epoch with its loading, validation and saving, against its steps alone."""
    stage = ["--epochs", 0, "--pretrain-epochs"] if script is cmixup_simsiam else ["--epochs"]
    flags = ["--data", frames(args, images)[0].parents[1], "--batch-size", args.batch_size, *stage, args.repeats + 2]
    return show(f"{script.SCRIPT} end to end", race_script(args, script, flags, {}, bare=True))


def model_work(args: argparse.Namespace, model: torch.nn.Module, size: int, training: bool) -> Work:
    """Steps on images that are on the device already, in the scripts' layout and default precision."""
    gpu = args.device.type == "cuda"
    run = baselines.Run(baselines.parse_args(["--image-size", str(size)]), baselines.choose_device(args.device.type))
    net = baselines.distribute(run, model).train(training)
    images = torch.randn(128 if gpu else 8, 3, size, size, device=args.device)
    optimizer, steps = baselines.make_optimizer([{"params": model.parameters()}], "adam", 1e-3, 0), 5 if gpu else 1

    def work() -> int:
        for _ in range(steps):
            with torch.set_grad_enabled(training), baselines.autocast(run):
                logits = net(images)
            if training:
                logits.float().square().mean().backward()
                optimizer.step()
                optimizer.zero_grad()
        return steps * len(images)

    return work


def vit(args: argparse.Namespace, training: bool) -> float:
    ours = vit_pool_capsule.PoolingViT(1000, 224, **vit_pool_capsule.SHAPES["pit_ti"])
    models = {"ours": ours, "timm": timm.create_model("pit_ti_224")}
    rates = race({name: model_work(args, model, 224, training) for name, model in models.items()}, 4 * args.repeats)
    return show(f"PiT-Ti, {'training' if training else 'inference'}", rates)


def dinov2(args: argparse.Namespace, training: bool) -> float:
    size = 224 if args.device.type == "cuda" else 112
    ours = baselines.build_classifier({"arch": "dinov2_small", "image_size": size}, 2)
    torch.nn.init.normal_(ours.head.weight, std=0.02)  # from zero, no gradient would reach the blocks
    models = {
        "ours": ours,
        "timm": timm.create_model("vit_small_patch14_dinov2", img_size=size, num_classes=2, init_values=1.0),
    }
    rates = race({name: model_work(args, model, size, training) for name, model in models.items()}, 2 * args.repeats)
    return show(f"DINOv2-S at {size} px, {'training' if training else 'inference'}", rates)


def bare_network(model: Classifier, images: int) -> Work:
    """The network alone, in fp32, on a batch that is on its device already."""
    batch = torch.randn(32, 3, model.size, model.size, device=model.device)
    return lambda: sum(len(model.networks[0](batch)) for _ in range(max(1, images // 32)))


def run_probe(args: argparse.Namespace, data: Path, *flags: Any) -> list[str]:
    where = ["--run-dir", args.scratch / "probe", "--cache-dir", args.scratch / "cache", "--device", args.device.type]
    return list(map(str, ["--preset", "probe", "--data", data, "--fold", "all", *where, *flags]))


def probe(args: argparse.Namespace) -> None:
    """The whole command, with Python's start and an empty cache, against one pass of its encoder over the images."""
    data = REAL_DATA / "bleeding.csv" if POLYPS else datasets.write_demo(args.scratch)
    cost = watch(sys.executable, ROOT / "baselines.py", *run_probe(args, data))
    images, model = len(datasets.find(str(data)).records), Classifier(args.scratch / "probe").to(args.device)
    one_pass = images / rate(bare_network(model, images))
    print(
        f"Five folds of the probe on {images:,} images: {cost}; {cost.seconds / one_pass:.2f} times one pass",
        flush=True,
    )


def networks(args: argparse.Namespace, size: int = 336) -> None:
    for name in NETWORKS:
        if name == "pooling ViT":
            model = vit_pool_capsule.PoolingViT(11, size, **vit_pool_capsule.SHAPES["paper"])
        else:
            model = baselines.build_classifier({"arch": name, "image_size": size}, 11)
        speed = statistics.median(race({name: model_work(args, model, size, False)}, args.repeats)[name])
        millions = sum(parameter.numel() for parameter in model.parameters()) / 1e6
        print(f"{name} at {size} px, {millions:.2f} M parameters: {1000 / speed:.3g} ms an image", flush=True)


SECTIONS: dict[str, Callable[[argparse.Namespace], object]] = {
    "views": lambda args: [views(args, 224, True), views(args, 512, True), views(args, 224, False)],
    "pretraining": lambda args: pretraining(args, "resnet18", 64, 384),
    "overhead": lambda args: [overhead(args, script) for script in (cmixup_simsiam, vit_pool_capsule, baselines)],
    "vit": lambda args: [vit(args, True), vit(args, False)],
    "dinov2": lambda args: [dinov2(args, True), dinov2(args, False)],
    "probe": probe,
    "networks": networks,
    "gpu": lambda args: [
        pretraining(args, "resnet50", 224, 6400),
        pretraining(args, "resnet50", 512, 2048),
        networks(args),
        dinov2(args, True),
        dinov2(args, False),
    ],
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sections", nargs="*", default=list(SECTIONS)[:-1], help="by default all but gpu")
    parser.add_argument("--repeats", type=datasets.number(int, 1), default=5)
    parser.add_argument("--batch-size", type=datasets.number(int, 2), default=64)
    parser.add_argument("--device", type=torch.device, default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--compile", action="store_true", help="pass --compile to the scripts")
    args = parser.parse_args()
    if unknown := set(args.sections) - set(SECTIONS):
        parser.error(f"{datasets.some(unknown)} is not among {', '.join(SECTIONS)}")
    if "gpu" in args.sections and args.device.type != "cuda":
        parser.error("gpu needs a CUDA device")
    device = torch.cuda.get_device_name() if args.device.type == "cuda" else "CPU"
    print(f"torch {torch.__version__}, {device}, {os.cpu_count()} cores, {'real' if POLYPS else 'GENERATED'} images")
    for section in args.sections:
        with tempfile.TemporaryDirectory() as scratch:
            args.scratch = Path(scratch)
            SECTIONS[section](args)


if __name__ == "__main__":
    main()
