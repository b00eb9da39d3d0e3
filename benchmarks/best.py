"""The probe and strong presets on real data, and what their predictions are good for. See docs/results/models.md.

    python benchmarks/best.py [bleeding numbered kvasir masked suspects] [--amp bf16]

Finished runs are kept and stopped ones resume.
"""

import argparse
import contextlib
import io
import json
import shutil
import sys
from pathlib import Path
from typing import Any

import numpy as np
from real_data import REAL_DATA

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import baselines  # noqa: E402
import datasets  # noqa: E402
import evaluate  # noqa: E402

BLEEDING = REAL_DATA / "bleeding.csv"


def quietly(main: Any, *words: Any) -> str:
    with contextlib.redirect_stdout(io.StringIO()) as said:
        main(list(map(str, words)))
    return said.getvalue()


def train(args: argparse.Namespace, name: str, preset: str, data: Path, *flags: Any) -> Path:
    folder = args.runs / name
    if len(list(folder.glob("fold*/metrics.json"))) < datasets.FOLDS:
        flags += ("--amp", args.amp, "--fold", "all", "--name", name, "--run-dir", folder, "--resume")
        quietly(baselines.main, "--preset", preset, "--data", data, *flags)
    return folder


def compare(*inputs: Path) -> None:
    print(quietly(evaluate.main, "compare", *inputs, "--metric", "accuracy", "--per-fold"), flush=True)


def bleeding(args: argparse.Namespace) -> None:
    runs = [train(args, preset, preset, BLEEDING) for preset in ("probe", "strong")]
    compare(*runs)
    for run in runs:
        for on in ("val", "folds"):
            print(quietly(evaluate.main, "calibrate", run, "--on", on, "--overwrite", "--out", run.with_suffix(".pt")))


def numbered(args: argparse.Namespace) -> None:
    """The probe on class folders whose files have plain running numbers, and so tell no group."""
    folder = args.runs / "numbered-frames"
    for own in datasets.grouped(datasets.find(str(BLEEDING)).records, lambda record: record.label):
        (folder / own[0].label).mkdir(parents=True, exist_ok=True)
        for number, record in enumerate(own, 1):
            shutil.copyfile(REAL_DATA / record.filename, folder / record.label / f"{number}.jpg")
    compare(train(args, "probe", "probe", BLEEDING))
    for name, flags in {"blocks": [], "by-image": ["--split", "random"]}.items():
        compare(run := train(args, name, "probe", folder, *flags))
        print(quietly(evaluate.main, "calibrate", run, "--overwrite", "--out", run.with_suffix(".pt")))


def kvasir(args: argparse.Namespace) -> None:
    compare(*(train(args, f"kvasir-{preset}", preset, REAL_DATA / "kvasir") for preset in ("probe", "strong")))


def masked(args: argparse.Namespace) -> None:
    """Both presets, trained and tested behind a circle that hides the outline of the field of view."""
    compare(*(train(args, f"{preset}-masked", preset, BLEEDING, "--mask", "circle") for preset in ("probe", "strong")))
    for flags in ([], ["--mask", "circle"]):
        found = json.loads(quietly(evaluate.main, "audit", "--data", BLEEDING, "--json", *flags))
        print("audit", *flags, {key: value for key, value in found.items() if key.startswith(("outline", "file"))})


def suspects(args: argparse.Namespace) -> None:
    """Flip 3% of the labels, and count how many of them lead the probe's suspects.csv."""
    records = datasets.find(str(BLEEDING)).records
    flipped = {
        records[i].filename for i in np.random.default_rng(0).permutation(len(records))[: round(0.03 * len(records))]
    }
    other = {"bleeding": "normal", "normal": "bleeding"}
    rows = ([r.filename, other[r.label] if r.filename in flipped else r.label, r.group] for r in records)
    datasets.write_table(args.runs / "flipped.csv", ["filename", "label", "group"], rows)
    run = train(args, "flipped", "probe", args.runs / "flipped.csv", "--image-root", BLEEDING.parent)
    quietly(evaluate.main, "report", run, "--figures", run / "figures")
    ranked = [row["filename"] for _, row in datasets.read_table(run / "figures/suspects.csv", "filename")[1]]
    for top in (len(flipped), 100, 200):
        print(f"Of {len(flipped)} flipped labels, {len(flipped.intersection(ranked[:top]))} are among the first {top}")


def main() -> None:
    sections = {function.__name__: function for function in (bleeding, numbered, kvasir, masked, suspects)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sections", nargs="*", default=list(sections), help="by default all")
    parser.add_argument("--runs", type=Path, default=Path("runs/best"), help="where the runs go")
    parser.add_argument("--amp", default="auto", help="for the strong preset; bf16 is faster on a CPU that has it")
    args = parser.parse_args()
    if unknown := set(args.sections) - set(sections):
        parser.error(f"{datasets.some(unknown)} is not among {', '.join(sections)}")
    if not BLEEDING.exists():
        parser.error(f"{BLEEDING} does not exist. Set CLEANENDO_DATA to the folder that holds it.")
    for name in args.sections:
        print(f"\n## {name}\n", flush=True)
        sections[name](args)


if __name__ == "__main__":
    main()
