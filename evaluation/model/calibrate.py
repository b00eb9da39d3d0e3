"""`calibrate`: a temperature, and the threshold for a wanted sensitivity, from validation predictions alone."""

import argparse
import json
import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from .. import UserError, datasets
from ..console import note
from ..results.cautions import run_warnings
from ..results.flags import add_normal
from ..results.normal import finding_scores, normal_classes
from ..results.runs import FORMAT_VERSION, each_image_once, fold_folders, read_run
from ..results.scores import TestSet
from ..results.statistics import calibration, decimal, figures, span
from ..results.tables import LabelMap, Prediction, Result
from .flags import add_script
from .frames import in_batches, read_files


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("run", type=Path, metavar="RUN", help="a run folder or a folder of folds")
    add("--out", type=Path, required=True, help="the .pt file to write")
    add("--sensitivity", type=datasets.number(float, 0.01, 1), default=0.95, help="default: %(default)s")
    add("--json", action="store_true", help="print the figures as JSON")
    add_normal(add)
    add_script(add)


def log_tempered(probabilities: np.ndarray, temperature: float) -> np.ndarray:
    logits = np.log(probabilities.clip(min=1e-300)) / temperature
    return logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)


def fit_temperature(probabilities: np.ndarray, labels: np.ndarray) -> float:
    """The one with the least cross-entropy (Guo et al., 2017). With no error to fit, that would be 0, so it stays 1."""
    if (probabilities.argmax(1) == labels).all():
        return 1.0
    low, high = 0.02, 50.0
    for _ in range(5):  # the loss has one minimum, so each grid closes in on it
        grid = np.geomspace(low, high, 21)
        best = int(np.argmax([log_tempered(probabilities, t)[np.arange(len(labels)), labels].sum() for t in grid]))
        low, high = grid[max(0, best - 1)], grid[min(20, best + 1)]
    return float(grid[best])


def fit_threshold(lesion_scores: np.ndarray, sensitivity: float) -> float:
    """The highest that flags this share of the lesions, less a margin for another machine's rounding."""
    needed = max(1, math.ceil(sensitivity * len(lesion_scores) - 1e-9))
    return float(np.sort(lesion_scores)[-needed]) * (1 - 1e-5)


def arrays(rows: list[Prediction], classes: list[str]) -> tuple[np.ndarray, np.ndarray]:
    probabilities = np.array([[row.probabilities[name] for name in classes] for row in rows])
    return probabilities, np.array([classes.index(row.label) for row in rows])


def fit(rows: list[Prediction], classes: list[str], normal: list[str], sensitivity: float) -> dict[str, Any]:
    """Empty if the rows hold no lesion."""
    is_lesion = [row.label not in normal for row in rows]
    if not any(is_lesion):
        return {}
    probabilities, labels = arrays(rows, classes)
    temperature = fit_temperature(probabilities, labels)
    scores = finding_scores(np.exp(log_tempered(probabilities, temperature)), classes, normal)
    return {"temperature": temperature, "threshold": fit_threshold(scores[is_lesion], sensitivity)}


def read_validation(run: Path, script: Path | None) -> Result:
    """A run without val_predictions.csv gets them from its model, its split.csv and its images."""
    result = read_run(run, LabelMap(), "val_predictions.csv")
    if (run / "val_predictions.csv").exists():
        return result
    from .classifier import Classifier

    model, table = Classifier(run, script), run / "split.csv"
    listed = [record for record in datasets.read_own_split(table) if record.split == "val"]
    files = read_files(Path(result.config["data_root"]), [record.filename for record in listed], model.framing, [])
    for frames, pixels in in_batches(files, 32, len(listed)):
        for frame, p in zip(frames, model.probabilities(pixels), strict=True):
            record, by_class = listed[frame.number], dict(zip(model.classes, p.tolist(), strict=True))
            predicted = model.classes[p.argmax()]
            result.rows.append(Prediction(frame.name, record.label, record.group, predicted, by_class, table))
    return result


def test_figures(folds: list[tuple[Result, dict[str, Any]]], classes: list[str], normal: list[str]) -> dict[str, Any]:
    """Each fold's test images, by its own model under its own calibration."""
    decisions, before, after, right = [], [], [], []
    for test, own in folds:
        probabilities, labels = arrays(test.rows, classes)
        tempered = np.exp(log_tempered(probabilities, own["temperature"]))
        flagged = finding_scores(tempered, classes, normal) >= own["threshold"]
        for row, flag in zip(test.rows, flagged, strict=True):
            truth, answer = ("lesion" if is_lesion else "normal" for is_lesion in (row.label not in normal, flag))
            decisions.append(replace(row, label=truth, predicted=answer, probabilities={}))
        before += probabilities.max(1).tolist()
        after += tempered.max(1).tolist()
        right += (probabilities.argmax(1) == labels).tolist()
    per_class, result = figures(TestSet(decisions))["per_class"], {"images": len(decisions)}
    for key, name in {"sensitivity": "lesion", "specificity": "normal"}.items():
        own = per_class.get(name, {})
        result |= {key: own.get("recall"), f"{key}_interval": own.get("recall_interval")}
    for key, confidence in {"calibration_error_before": before, "calibration_error": after}.items():
        result[key] = calibration(np.array(confidence), np.array(right))["calibration_error"]
    return result


def too_few(rows: list[Prediction], normal: list[str], sensitivity: float) -> list[str]:
    """Even the lowest of n independent scores gives a sensitivity s with 95% confidence only if s^n < 0.05."""
    lesions = [row for row in rows if row.label not in normal]
    units = len({row.group or row.filename for row in lesions})
    if sensitivity**units <= 0.05:
        return []
    needed = f"{math.ceil(math.log(0.05) / math.log(sensitivity)):,}" if sensitivity < 1 else "endlessly many"
    within = f", in {units:,} groups" if lesions[0].group else ""
    return [
        f"Too few validation lesions to promise a sensitivity of {sensitivity:g}: {len(lesions):,} images{within}, "
        f"where it takes {needed} independent ones. Raise --val-fraction, or go by the test figures."
    ]


def run(args: argparse.Namespace) -> None:
    import torch

    from .classifier import Classifier
    from .files import load_file, save_file

    if args.out.suffix != ".pt" or (args.out.exists() and "calibration" not in load_file(args.out)):
        raise UserError(f"--out {args.out} must end in .pt, and can replace only a calibrated model.")
    if not args.run.is_dir():
        raise UserError(f"{args.run} is no folder. calibrate needs a run's folder, for its validation predictions.")
    model = Classifier(args.run, args.script)
    classes, normal = model.classes, normal_classes(model.classes, args.normal)
    runs = [run for run in fold_folders(args.run) or [args.run] if (run / "model.pt").exists()]
    validations, tests = (
        [read_validation(run, args.script) for run in runs],
        [read_run(run, LabelMap()) for run in runs],
    )
    pooled = each_image_once(validations)
    fitted = fit(pooled, classes, normal, args.sensitivity)
    if not fitted:
        raise UserError(f"The validation images of {args.run} hold no lesion. Train with a larger --val-fraction.")
    warnings = run_warnings(tests, private=True) + too_few(pooled, normal, args.sensitivity)
    folds = [
        (test, fit(val.rows, classes, normal, args.sensitivity)) for val, test in zip(validations, tests, strict=True)
    ]
    if unfitted := [str(test.config["fold"]) for test, own in folds if not own]:
        warnings.append(f"Folds {', '.join(unfitted)} have no validation lesion, so the test figures leave them out.")
    if len(runs) > 1:
        warnings.append("The saved calibration is unmeasured for the average of the folds, which has seen every image.")
    folds = [(test, own) for test, own in folds if own and test.rows]
    measured = test_figures(folds, classes, normal) if folds else None
    fitted |= {"normal": normal, "sensitivity": args.sensitivity, "validation_images": len(pooled)}
    fitted |= {"test": measured, "warnings": warnings}

    content = model.folds[0] if len(runs) == 1 else {"folds": model.folds, "classes": classes}
    stored = {"calibration": json.loads(json.dumps(fitted)), "format_version": FORMAT_VERSION}
    save_file(args.out, content | stored | {"seen": torch.from_numpy(model.seen())})
    note(f"Wrote {args.out}")
    if args.json:
        print(json.dumps(fitted, indent=2))
        return
    print(f"From {len(pooled):,} validation images, with {', '.join(normal)} as no finding:")
    print(f"  temperature {fitted['temperature']:.3f}, threshold {fitted['threshold']:.4g}")
    if measured:
        each = ", each fold by its own model and its own calibration" * (len(runs) > 1)
        print(f"On {measured['images']:,} test images{each}, with 95% intervals:")
        for key in ("sensitivity", "specificity"):
            print(f"  {key} {decimal(measured[key])} ({span(measured[f'{key}_interval'])})")
        print("  calibration error {calibration_error:.3f}, from {calibration_error_before:.3f}".format(**measured))
    print(*(f"Warning: {text}" for text in warnings), sep="\n")
