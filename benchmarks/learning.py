"""Train the quick presets, and each network for a few steps. See docs/results/methods.md.

python benchmarks/learning.py [quick networks]
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

from kills import launcher
from real_data import REAL_DATA
from watch import ROOT, watch

BLEEDING = REAL_DATA / "bleeding.csv"
NETWORKS = """alexnet resnet18 resnet50 mobilenet_v2 vgg19 densenet121 shufflenet_v2_x1_0 swin_t efficientnet_v2_s
convnext_tiny maxvit_t resnet32 resnet56 wrn16_2 wrn40_2 shufflenet_v1 cait""".split()  # noqa: SIM905
SIZES = {"alexnet": 64, "maxvit_t": 224}  # the others take 32 px


def quick(folder: Path) -> None:
    """The quick presets under torchrun, each with an empty cache."""
    cases = [("cmixup_simsiam.py", "generated images", ["--scheduler", "step", "--steps", 8])]
    for script in ("cmixup_simsiam.py", "vit_pool_capsule.py"):
        cases.append((script, "five folds by group", ["--preset", "quick", "--data", BLEEDING, "--fold", "all"]))
    for number, (script, title, flags) in enumerate(cases):
        run = folder / str(number)
        cost = watch(*launcher(2), ROOT / script, *flags, "--run-dir", run, "--cache-dir", run / "cache")
        scores = json.loads((run / "metrics.json").read_text())
        summary = "accuracy {accuracy:.3f}, majority class {majority_accuracy:.3f}".format(**scores)
        print(f"{script}, {title}: {cost}, {summary}", flush=True)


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
    sections = {function.__name__: function for function in (quick, networks)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sections", nargs="*", default=list(sections), help="by default both")
    args = parser.parse_args()
    if unknown := set(args.sections) - set(sections):
        parser.error(f"{', '.join(unknown)} is not among {', '.join(sections)}")
    if not BLEEDING.exists():
        parser.error(f"{BLEEDING} does not exist. Set CLEANENDO_DATA to the folder that holds it.")
    for name in args.sections:
        with tempfile.TemporaryDirectory() as folder:
            sections[name](Path(folder))


if __name__ == "__main__":
    main()
