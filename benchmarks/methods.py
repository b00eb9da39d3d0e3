"""Measure the methods against each other on real capsule frames, over five folds by group.

    python benchmarks/methods.py --imagenet hf:timm/resnet18.a1_in1k [all-labels imbalance]

Runs are one-core jobs. Finished ones are skipped and stopped ones resume. See docs/results/methods.md.
"""

import argparse
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))

from real_data import REAL_DATA  # noqa: E402

import datasets  # noqa: E402

TABLE = REAL_DATA / "bleeding.csv"
RESNET = "baselines.py --epochs 6"
VIT = "vit_pool_capsule.py --epochs 30 --augment cmixup"
# An experiment's shared flags, and its rows. The first row is the control.
EXPERIMENTS = {
    "all-labels": (
        "--image-size 48",
        {
            "pooling-vit": VIT,
            "plain-vit": f"{VIT} --depths 5 --heads 3",
            "resnet18-scratch": RESNET,
            "resnet18-imagenet": f"{RESNET} --weights {{imagenet}}",
            "resnet18-scratch-random-folds": f"{RESNET} --split random",
        },
    ),
    "imbalance": (
        "--image-size 48 --epochs 12 --split {thinned}",
        {
            "balance-none": "baselines.py",
            "balance-sampler": "baselines.py --balance sampler",
            "balance-loss": "baselines.py --balance loss",
            "balanced-mixup": "baselines.py --method balanced-mixup",
        },
    ),
}


def write_thinned_split(path: Path, fold: int) -> None:
    """The fold's split by group, with one bleeding frame in twenty kept for training and validation."""
    parser = argparse.ArgumentParser()
    datasets.add_data_flags(parser)
    args = parser.parse_args(["--data", str(TABLE), "--fold", str(fold)])
    data = datasets.load(args)
    datasets.settle_copies(
        data, args, [datasets.file_digest((data.root / r.filename).read_bytes()) for r in data.records]
    )
    for side in ("train", "val"):
        for position, record in enumerate(r for r in data.subset(side) if r.label == "bleeding"):
            record.labeled = position % 20 == 0
    datasets.write_split(path, data)


def commands(experiment: str, runs: Path, imagenet: str) -> dict[Path, list[str]]:
    """Each run's folder and its arguments to python."""
    shared, rows = EXPERIMENTS[experiment]
    result = {}
    for fold in range(datasets.FOLDS):
        for name, row in rows.items():
            folder = runs / experiment / f"{name}-fold{fold}"
            values = {"imagenet": imagenet, "thinned": runs / f"thinned-{fold}.csv"}
            script, *flags = (word.format(**values) for word in f"{row} {shared}".split())
            flags += ["--data", str(TABLE), "--preset", "quick", "--fold", str(fold), "--name", name]
            result[folder] = [str(ROOT / script), *flags, "--workers", "1", "--run-dir", str(folder), "--resume"]
    return result


def train(folder: Path, command: list[str]) -> None:
    if (folder / "metrics.json").exists():
        return
    print("python", shlex.join(command), flush=True)
    one_core = os.environ | {"OMP_NUM_THREADS": "1"}
    subprocess.run([sys.executable, *command], env=one_core, stdout=subprocess.DEVNULL, check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("experiments", nargs="*", default=list(EXPERIMENTS), help="by default both")
    parser.add_argument("--imagenet", default="imagenet", help="ResNet-18's ImageNet weights, as for --weights")
    parser.add_argument("--runs", type=Path, default=Path("runs/methods"), help="where the runs go")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="runs at a time")
    args = parser.parse_args()
    if unknown := set(args.experiments) - set(EXPERIMENTS):
        parser.error(f"{datasets.some(unknown)} is not among {', '.join(EXPERIMENTS)}")
    if not TABLE.exists():
        parser.error(f"{TABLE} does not exist. Set CLEANENDO_DATA to the folder that holds it.")
    for fold in range(datasets.FOLDS):
        write_thinned_split(args.runs / f"thinned-{fold}.csv", fold)
    plans = {experiment: commands(experiment, args.runs, args.imagenet) for experiment in args.experiments}
    with ThreadPoolExecutor(args.jobs) as pool:
        for job in [pool.submit(train, *run) for plan in plans.values() for run in plan.items()]:
            job.result()
    for experiment, plan in plans.items():
        print(f"\n## {experiment}\n", flush=True)
        subprocess.run([sys.executable, ROOT / "evaluate.py", "compare", *plan], check=True)


if __name__ == "__main__":
    main()
