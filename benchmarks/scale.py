"""Time and memory on large inputs, all of them generated. See docs/results/speed.md.

python benchmarks/scale.py [listing report]
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
from watch import ROOT, watch

sys.path.insert(0, str(ROOT))

import datasets  # noqa: E402

EVALUATE = (sys.executable, ROOT / "evaluate.py")
FRAMES = 50_000
SAMPLE = """
import sys; sys.path.insert(0, sys.argv[1])
import numpy as np, datasets, vit_pool_capsule as script
data = datasets.load(script.parse_args(["--data", sys.argv[2], "--split", sys.argv[3]]))
labels = np.array([data.classes.index(record.label) for record in data.subset("train")])
for balanced in (False, True):
    script.epoch_order(labels, balanced, np.random.default_rng(0))
"""


def listing(folder: Path) -> None:
    """In a process that has imported torch, as a training script has."""
    for count in (10_000, 100_000, 1_000_000):
        rows = ((f"video{i // 500}/frame_{i:07}.jpg", f"class{i % 23}", f"video{i // 500}") for i in range(count))
        datasets.write_table(folder / "labels.csv", ["filename", "label", "group"], rows)
        for split in ("group", "random"):
            cost = watch(sys.executable, "-c", SAMPLE, ROOT, folder / "labels.csv", split)
            print(f"List, split ({split}) and sample {count:,} images: {cost}", flush=True)


def report(folder: Path) -> None:
    rng, classes = np.random.default_rng(0), [f"class{number}" for number in range(23)]
    header = ["filename", "label", *(f"p_{name}" for name in classes)]
    guesses = ([f"{i}.jpg", classes[i % 23], *rng.dirichlet(np.ones(23)).tolist()] for i in range(FRAMES))
    datasets.write_table(folder / "many.csv", header, guesses)
    print(f"report, {FRAMES:,} predictions of 23 classes: {watch(*EVALUATE, 'report', folder / 'many.csv')}")


def main() -> None:
    sections = {function.__name__: function for function in (listing, report)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sections", nargs="*", default=list(sections), help="by default all")
    chosen = parser.parse_args().sections
    if unknown := set(chosen) - set(sections):
        parser.error(f"{datasets.some(unknown)} is not among {', '.join(sections)}")
    for name in chosen:
        with tempfile.TemporaryDirectory() as folder:
            sections[name](Path(folder))


if __name__ == "__main__":
    main()
