"""Train each network for a few steps. See docs/results/methods.md.

python benchmarks/learning.py
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

from real_data import REAL_DATA
from watch import ROOT, watch

BLEEDING = REAL_DATA / "bleeding.csv"
NETWORKS = """alexnet resnet18 resnet50 mobilenet_v2 vgg19 densenet121 shufflenet_v2_x1_0 swin_t efficientnet_v2_s
convnext_tiny maxvit_t resnet32 resnet56 wrn16_2 wrn40_2 shufflenet_v1 cait""".split()  # noqa: SIM905
SIZES = {"alexnet": 64, "maxvit_t": 224}  # the others take 32 px


def networks(folder: Path) -> None:
    """From scratch, on a part of the labels. Only the training loss is looked at."""
    cases = [f"--arch {name} --image-size {SIZES.get(name, 32)}" for name in NETWORKS]
    cases += ["--method balanced-mixup", "--method moco --pretrain-epochs 5 --pretrain-batch-size 64"]
    for case in cases:
        fraction = 0.04 if "maxvit_t" in case else 0.15
        flags = ["--preset", "quick", "--epochs", 5, "--lr", 2e-4, "--batch-size", 16, "--label-fraction", fraction]
        flags += ["--val-fraction", 0, "--data", BLEEDING, *case.split()]
        with tempfile.TemporaryDirectory(dir=folder) as run:
            watch(sys.executable, ROOT / "baselines.py", *flags, "--run-dir", run, "--cache-dir", folder / "cache")
            log = [json.loads(line) for line in Path(run, "log.jsonl").read_text().splitlines()]
        for stage in dict.fromkeys(line["stage"] for line in log):
            losses = " ".join(f"{line['loss']:.3f}" for line in log if line["stage"] == stage)
            print(f"{case}, {stage} loss by epoch: {losses}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.parse_args()
    if not BLEEDING.exists():
        parser.error(f"{BLEEDING} does not exist. Set CLEANENDO_DATA to the folder that holds it.")
    with tempfile.TemporaryDirectory() as folder:
        networks(Path(folder))


if __name__ == "__main__":
    main()
