"""C-Mixup's claim, on real capsule frames: from ImageNet weights, does pretraining stand in for labels?

    python benchmarks/claim.py [--image-size 224]

It runs label_efficiency.sh, a row on each core, and then tests every model at the other hospital too. Finished runs
are skipped and stopped ones resume. See docs/results/methods.md.
"""

import argparse
import os
import shlex
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from best import BLEEDING, quietly
from hospital import OUTSIDE
from watch import ROOT

import evaluate

METHODS = ["no-pretraining", "simsiam", "simsiam-fixed-mixup", "c-mixup"]
START = "--preset quick --weights hf:timm/resnet18.a1_in1k --augment cmixup --workers 1"
PRETRAINING = "--pretrain-epochs 10 --pretrain-lr 0.05 --pretrain-batch-size 64"
FINE_TUNING = "--epochs 10 --batch-size 16 --lr 0.0003"


def train(args: argparse.Namespace, method: str) -> None:
    flags = f"{START} {PRETRAINING} {FINE_TUNING} --image-size {args.image_size}".split()
    settings = {"ROWS": method, "RUNS": str(args.runs), "OMP_NUM_THREADS": "1"}
    settings |= {"PYTHON": sys.executable, "LAUNCH": shlex.quote(sys.executable)}
    command = ["bash", ROOT / "benchmarks/papers/label_efficiency.sh", BLEEDING, *flags]
    subprocess.run(command, env=os.environ | settings, stdout=subprocess.DEVNULL, check=True)


def tested_outside(run: Path) -> Path:
    """A copy of the run with the other hospital as its test set, so that `compare` knows its seed and its settings."""
    copy = run.parent / "outside" / run.name
    if not (copy / "metrics.json").exists():
        quietly(evaluate.main, "predict", run, OUTSIDE, "--labeled", "--out", copy / "predictions.csv", "--overwrite")
        for name in ("config.json", "metrics.json"):
            shutil.copy(run / name, copy)
    return copy


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--image-size", type=int, default=64)
    parser.add_argument("--runs", type=Path, default=Path("runs/claim"), help="where the runs go")
    args = parser.parse_args()
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(lambda method: train(args, method), reversed(METHODS)))
    for methods in (METHODS, METHODS[1:]):
        at_home = [run for method in methods for run in sorted(args.runs.glob(f"{method}-labels*-seed*"))]
        for metric, runs in {"accuracy": at_home, "auroc": list(map(tested_outside, at_home))}.items():
            print(f"\n## {runs[0].parent}, against {methods[0]}\n", flush=True)
            figures = ["--figures", runs[0].parent / f"against-{methods[0]}"]
            evaluate.main(list(map(str, ["compare", *runs, "--by", "label_fraction", "--metric", metric, *figures])))


if __name__ == "__main__":
    main()
