"""How many frames a capsule model finds unfamiliar. See docs/results/models.md.

    python benchmarks/familiar.py runs/probe runs/strong

Each MODEL is a folder of folds on bleeding.csv. Every fold judges its own test frames, and Kvasir's colonoscopy frames.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
from real_data import REAL_DATA

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import datasets  # noqa: E402
from evaluation.model.classifier import Classifier, batches  # noqa: E402
from evaluation.model.loading import load_model  # noqa: E402
from evaluation.model.training_images import add_summaries, evenly  # noqa: E402
from evaluation.results.runs import fold_folders  # noqa: E402

UPPER_TRACT = {"esophagitis", "normal-pylorus", "normal-z-line"}


def share(model: Classifier, paths: list[Path]) -> float:
    pixels = np.stack([model.framing.apply(datasets.open_image(path)) for path in paths])
    is_ood = [model.assess(batch, np.zeros(len(batch), bool)).is_ood for batch in batches(pixels)]
    return float(np.concatenate(is_ood).mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="+", type=Path, metavar="MODEL")
    parser.add_argument("--frames", type=int, default=100, help="of each fold's test frames, evenly spaced")
    args = parser.parse_args()
    colonoscopy = [path for path in sorted(REAL_DATA.glob("kvasir/*/*.jpg")) if path.parent.name not in UPPER_TRACT]
    for folder in args.models:
        own, other = [], []
        for run in fold_folders(folder):
            model = load_model(run, device="auto")
            add_summaries(model.saved, None)
            tested = [REAL_DATA / r.filename for r in datasets.read_own_split(run / "split.csv") if r.split == "test"]
            own.append(share(model, evenly(tested, args.frames)))
            other.append(share(model, colonoscopy))
        for title, shares in {"its own test frames": own, f"{len(colonoscopy)} colonoscopy frames": other}.items():
            print(f"{folder.name}, {title}: " + ", ".join(f"{value:.0%}" for value in shares), flush=True)


if __name__ == "__main__":
    main()
