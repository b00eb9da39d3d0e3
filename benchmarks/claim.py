"""C-Mixup's claim, on real capsule frames: from ImageNet weights and with few labels, does the curriculum help?

    python benchmarks/claim.py --imagenet hf:timm/resnet18.a1_in1k [--seeds 3] [--image-size 224]

Each encoder is pretrained once for each fold and seed, and is then both fine-tuned and probed with a tenth of the
labels. Finished runs are skipped and stopped ones resume. See docs/results/methods.md.
"""

import argparse
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from real_data import REAL_DATA
from watch import ROOT

PRETRAINING = "--epochs 0 --pretrain-epochs 8 --pretrain-lr 0.05 --batch-size 64 --augment cmixup"
ENCODERS = {
    "no-pretraining": None,
    "simsiam": "--no-mixup",
    "fixed-mixup": "--scheduler constant",
    "c-mixup": "--scheduler step --steps 8",
}
USES = {"fine-tuned": "--epochs 20 --batch-size 32 --lr 0.0003 --keep last", "probed": "--method linear"}


def commands(args: argparse.Namespace, encoder: str, seed: int) -> dict[Path, list[str]]:
    """Each run's folder and its arguments to python, in the order in which they must run."""
    shared = ["--data", REAL_DATA / "bleeding.csv", "--preset", "quick", "--arch", "resnet18", "--fold", "all"]
    shared += ["--image-size", args.image_size, "--seed", seed, "--name", encoder, "--workers", 1, "--resume"]
    runs, weights = {}, args.imagenet
    if mixing := ENCODERS[encoder]:
        folder = args.runs / f"encoders/{encoder}-seed{seed}"
        runs[folder] = [ROOT / "cmixup_simsiam.py", "--weights", weights, *f"{PRETRAINING} {mixing}".split()]
        weights = folder
    for use, flags in USES.items():
        words = [ROOT / "baselines.py", "--weights", weights, "--label-fraction", 0.1, *flags.split()]
        runs[args.runs / f"{use}/{encoder}-seed{seed}"] = words
    return {folder: list(map(str, [*words, *shared, "--run-dir", folder])) for folder, words in runs.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--imagenet", default="imagenet", help="ResNet-18's ImageNet weights, as for --weights")
    parser.add_argument("--seeds", type=int, default=1, help="how many")
    parser.add_argument("--image-size", type=int, default=32)
    parser.add_argument("--runs", type=Path, default=Path("runs/claim"), help="where the runs go")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="one-core runs at a time")
    args = parser.parse_args()

    def train(encoder: str, seed: int) -> None:
        for command in commands(args, encoder, seed).values():
            print("python", shlex.join(command), flush=True)
            one_core = os.environ | {"OMP_NUM_THREADS": "1"}
            subprocess.run([sys.executable, *command], env=one_core, stdout=subprocess.DEVNULL, check=True)

    with ThreadPoolExecutor(args.jobs) as pool:
        for job in [pool.submit(train, encoder, seed) for seed in range(args.seeds) for encoder in reversed(ENCODERS)]:
            job.result()
    for use in USES:
        for names in (list(ENCODERS), list(ENCODERS)[1:]):
            print(f"\n## {use}, against {names[0]}\n", flush=True)
            runs = [args.runs / f"{use}/{name}-seed{seed}" for name in names for seed in range(args.seeds)]
            subprocess.run([sys.executable, ROOT / "evaluate.py", "compare", *runs], check=True)


if __name__ == "__main__":
    main()
