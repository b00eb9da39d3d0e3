"""The probe and strong presets on real data, and what their predictions are good for. See docs/results.md.

    python benchmarks/best.py [bleeding kvasir masked examinations suspects] [--amp bf16]

Finished runs are kept and stopped ones resume. `examinations` uses the runs of `bleeding`.
"""

import argparse
import contextlib
import io
import json
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
from real_data import REAL_DATA

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import baselines  # noqa: E402
import datasets  # noqa: E402
import evaluate  # noqa: E402
from evaluation.model import calibrate  # noqa: E402
from evaluation.results.runs import fold_folders, read_run  # noqa: E402
from evaluation.results.tables import LabelMap, Prediction  # noqa: E402

BLEEDING = REAL_DATA / "bleeding.csv"
LENGTHS = [1, 1, 2, 4, 6, 8, 12, 20, 35, 60]  # of lesions, in frames: a fifth are one frame long, as in Galar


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
    print(quietly(evaluate.main, "calibrate", runs[1], "--out", args.runs / "strong.pt"))


def kvasir(args: argparse.Namespace) -> None:
    compare(*(train(args, f"kvasir-{preset}", preset, REAL_DATA / "kvasir") for preset in ("probe", "strong")))


def masked(args: argparse.Namespace) -> None:
    """Both presets, trained and tested behind a circle that hides the outline of the field of view."""
    compare(*(train(args, f"{preset}-masked", preset, BLEEDING, "--mask", "circle") for preset in ("probe", "strong")))
    for flags in ([], ["--mask", "circle"]):
        found = json.loads(quietly(evaluate.main, "audit", "--data", BLEEDING, "--json", *flags))
        print("audit", *flags, {key: value for key, value in found.items() if key.startswith(("outline", "file"))})


def assemble(rows: list[Prediction], rng: np.random.Generator) -> list[Prediction]:
    """A fold's normal frames in order, with a stretch of its bleeding frames set in after about every fifty."""
    normal, lesions = ([row for row in rows if row.label == label] for label in ("normal", "bleeding"))
    exam = []
    for start in range(0, len(normal), 50):
        length = rng.choice(LENGTHS)
        first = rng.integers(len(lesions) - length + 1)
        exam += normal[start : start + 25] + lesions[first : first + length] + normal[start + 25 : start + 50]
    return exam


def screened(exam: list[Prediction], threshold: float) -> dict[str, int]:
    with tempfile.TemporaryDirectory() as scratch:
        table, out = Path(scratch, "exam.csv"), Path(scratch, "out")
        rows = ([f"{place}.jpg", row.label, row.probabilities["bleeding"]] for place, row in enumerate(exam))
        datasets.write_table(table, ["filename", "label", "p_bleeding"], rows)
        quietly(evaluate.main, "screen", table, "--out", out, "--truth", table, "--threshold", threshold)
        metrics = json.loads((out / "metrics.json").read_text())
    return {key: value for key, value in metrics.items() if type(value) is int}


def examinations(args: argparse.Namespace, each: int = 20) -> None:
    """ASSEMBLED from each fold's test groups, and scored by that fold's model."""
    for preset, choice in [(preset, choice) for preset in ("probe", "strong") for choice in (0.5, 0.1, "calibrated")]:
        total: Counter = Counter()
        for number, fold in enumerate(fold_folders(args.runs / preset)):
            test, val = (read_run(fold, LabelMap(), f"{side}predictions.csv") for side in ("", "val_"))
            # With two classes a temperature keeps the frames' order, so this flags what `calibrate` would.
            lesion_scores = np.array([row.probabilities["bleeding"] for row in val.rows if row.label == "bleeding"])
            threshold = calibrate.fit_threshold(lesion_scores, 0.95) if choice == "calibrated" else choice
            rng, normal = np.random.default_rng(number), [row for row in test.rows if row.label == "normal"]
            for exam in (assemble(test.rows, rng) for _ in range(each)):
                total.update(screened(exam, threshold) | {"normal": len(normal), "examinations": 1})
                padded = [normal[0], *exam, normal[0]]
                lone = [
                    b
                    for a, b, c in zip(padded, exam, padded[2:], strict=False)
                    if a.label == c.label == "normal" != b.label
                ]
                total.update(
                    lone=len(lone), lone_flagged=sum(row.probabilities["bleeding"] >= threshold for row in lone)
                )
            total.update(false_without_lesions=each * screened(normal, threshold)["findings"])
        false, alone = (1000 * total[key] / total["normal"] for key in ("false_findings", "false_without_lesions"))
        found, shown = (total[f"lesions_{key}"] / total["lesions"] for key in ("found", "shown"))
        print(
            f"{preset}, threshold {choice}: of {total['lesions']} lesions {found:.1%} found and {shown:.1%} shown; "
            f"{total['lone_flagged']} of {total['lone']} one-frame ones flagged; false findings per 1,000 normal "
            f"frames {false:.1f}, or {alone:.1f} with no lesions set in; "
            f"{total['frames'] / total['examinations']:.0f} frames an examination"
        )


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
    sections = {function.__name__: function for function in (bleeding, kvasir, masked, examinations, suspects)}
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
