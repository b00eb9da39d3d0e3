"""The locator beside `robust`. See docs/results/locate.md.

    python benchmarks/locate.py [models variants peaks classes findings examination]

It shares its runs with best.py. Finished runs, models and predictions are kept, and stopped runs resume.
"""

import argparse
import json
import resource
import sys
from pathlib import Path
from typing import Any

import numpy as np
from best import BLEEDING, compare, quietly, train
from compress import decoder_seconds, examination_of, lesions_hit, prepare, screen
from hospital import OUTSIDE, calibrated, compressed, predicted_outside, scored, thinned_auroc, with_interval
from real_data import REAL_DATA
from spots import own_peaks_in_boxes, write_spots
from watch import ROOT

sys.path.insert(0, str(ROOT))

import baselines  # noqa: E402
import datasets  # noqa: E402
import evaluate  # noqa: E402
from evaluation.model.loading import load_model  # noqa: E402

BOXES = REAL_DATA / "bleeding-boxes.csv"
FEW = 100  # frames with boxes
VIDEO_FOLD = 4
VARIANTS = {
    "locate-seed-1": "--seed 1",
    "locate-longer": "--epochs 13",
    "locate-104": "--image-size 104 --epochs 12",
    "locate-96": "--image-size 96 --epochs 16",
    "locate-shallow": "--blocks 1,1 --epochs 14",
}


def processor_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_SELF)
    return usage.ru_utime + usage.ru_stime


def timed_run(args: argparse.Namespace, name: str, preset: str, *flags: Any) -> Path:
    """Five folds on the bleeding frames. If it trains them here from the start, it keeps the processor's time."""
    is_new = not (args.runs / name).exists()
    began = processor_seconds()
    run = train(args, name, preset, BLEEDING, *flags)
    if is_new:
        datasets.write_json(run / "time.json", {"minutes": (processor_seconds() - began) / 60})
    return run


def few_boxes(args: argparse.Namespace) -> Path:
    """Those of FEW frames, drawn at random from the whole table. A fold trains on about 70 of them."""
    header, lines = datasets.read_table(BOXES, "filename")
    rows = [list(row.values()) for _, row in lines]
    kept = np.random.default_rng(0).choice(sorted({row[0] for row in rows}), FEW, replace=False)
    datasets.write_table(args.runs / "few-boxes.csv", header, (row for row in rows if row[0] in kept))
    return args.runs / "few-boxes.csv"


def run_of(args: argparse.Namespace, name: str) -> Path:
    if name == "robust":
        return timed_run(args, name, "robust")
    boxes = few_boxes(args) if name == "locate-few" else BOXES
    return timed_run(args, name, "locate", "--boxes", boxes, *VARIANTS.get(name, "").split())


def outside_figures(model: Path) -> list[str]:
    table = predicted_outside(model)
    point = json.loads(quietly(evaluate.main, "report", table, "--json", "--no-images"))["operating_point"]
    rates = [thinned_auroc(table), point["sensitivity"], point["specificity"]]
    return [with_interval(table, "auroc"), *(f"{rate:.3f}" for rate in rates)]


def print_models(args: argparse.Namespace, names: list[str]) -> None:
    print("model | core-minutes | at home: accuracy | sensitivity | specificity | outside: AUROC | thinned | the same")
    for name in names:
        run = run_of(args, name)
        home = evaluate.load(calibrated(args, name)).card["scores"]
        minutes = datasets.read_json(run / "time.json").get("minutes", np.nan)
        cells = [f"{minutes:.1f}", with_interval(run, "accuracy"), f"{home['sensitivity']:.3f}"]
        print(name, *cells, f"{home['specificity']:.3f}", *outside_figures(calibrated(args, name)), sep=" | ")


def models(args: argparse.Namespace) -> None:
    print_models(args, ["robust", "locate", "locate-few"])
    for name in ("robust", "locate"):
        print(f"{name}, compressed", *outside_figures(compressed(args, name)), sep=" | ", flush=True)
    tables = [predicted_outside(calibrated(args, name)) for name in ("robust", "locate")]
    print(quietly(evaluate.main, "compare", *tables, "--metric", "auroc"))
    compare(run_of(args, "robust"), run_of(args, "locate"))


def variants(args: argparse.Namespace) -> None:
    print_models(args, ["locate", *VARIANTS])


def peaks(args: argparse.Namespace) -> None:
    """The polyps have Kvasir's normal images as their other class. Those are of other organs, so only peaks count."""
    boxes = REAL_DATA / "polyp-boxes.csv"
    rows = {(row["filename"], "polyp") for _, row in datasets.read_table(boxes, "filename")[1]}
    rows |= {(path.relative_to(REAL_DATA).as_posix(), "normal") for path in REAL_DATA.glob("kvasir/normal*/*")}
    datasets.write_table(table := args.runs / "polyps.csv", ["filename", "label"], sorted(rows))
    polyps = train(args, "polyps", "locate", table, "--image-root", REAL_DATA, "--boxes", boxes)
    for run in (run_of(args, "locate"), polyps):
        shares = [datasets.read_json(path)["peak_in_box"] for path in sorted(run.glob("**/metrics.json"))]
        print(run.name, "by fold and pooled:", *(f"{share:.3f}" for share in shares), flush=True)


def classes(args: argparse.Namespace) -> None:
    run = args.runs / "spots"
    flags = ["--data", write_spots(args.runs / "spots-known", 600), "--run-dir", run, "--resume"]
    quietly(baselines.main, "--preset", "locate", *flags)
    shares = own_peaks_in_boxes(evaluate.load(run), write_spots(args.runs / "spots-new", 300, first=1000))
    print("GENERATED: a class's peak lies in its own box, by the lesions in the frame:", shares)
    compare(*(train(args, f"kvasir-{preset}", preset, REAL_DATA / "kvasir") for preset in args.presets))


def fold_of(args: argparse.Namespace, name: str, number: int) -> Any:
    """That fold, compressed alone and with the calibration of all five."""
    run_of(args, name)
    return prepare(argparse.Namespace(**vars(args), preset=name), number)


def findings(args: argparse.Namespace) -> None:
    print("model | lesions in 60 assembled examinations | hit | hit by the top 100 | of one frame, hit")
    for name in args.presets:
        scores = []
        for fold in (fold_of(args, name, number) for number in range(datasets.FOLDS)):
            model = load_model(fold.fast)
            scores.append({label: scored(model, fold.records(label)) for label in model.classes})
        is_hit, is_listed, is_single = lesions_hit(scores, evaluate.load(calibrated(args, name)).threshold)
        print(name, len(is_hit), is_hit.sum(), is_listed.sum(), is_hit[is_single].sum(), sep=" | ", flush=True)


def examination(args: argparse.Namespace) -> None:
    for name in args.presets:
        fold = fold_of(args, name, VIDEO_FOLD)
        video = examination_of(args, VIDEO_FOLD, fold)
        decoding = decoder_seconds(video)
        cost, found = screen(fold.fast, video)
        ratio = f"{cost.seconds / decoding:.1f} times the decoder's {decoding:.0f} s"
        print(f"{name}: {cost}, {ratio}. {found}", flush=True)


def main() -> None:
    sections = {function.__name__: function for function in (models, variants, peaks, classes, findings, examination)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sections", nargs="*", default=list(sections), help="by default all")
    parser.add_argument("--runs", type=Path, default=Path("runs/best"), help="where the runs and models go")
    parser.add_argument("--presets", nargs="+", default=["robust", "locate"], help="for classes and examination")
    args = parser.parse_args(namespace=argparse.Namespace(amp="auto"))
    if unknown := set(args.sections) - set(sections):
        parser.error(f"{datasets.some(unknown)} is not among {', '.join(sections)}")
    if not OUTSIDE.exists():
        parser.error(f"{OUTSIDE} does not exist. Set CLEANENDO_DATA to the folder that holds it.")
    args.runs.mkdir(parents=True, exist_ok=True)
    for name in args.sections:
        print(f"\n## {name}\n", flush=True)
        sections[name](args)


if __name__ == "__main__":
    main()
