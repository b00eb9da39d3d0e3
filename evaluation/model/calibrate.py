"""`calibrate`: a temperature, and the threshold for a wanted sensitivity, kept in a model."""

import argparse
import json
import math
from dataclasses import asdict
from pathlib import Path

import numpy as np

from .. import Notice, UserError, datasets
from ..console import note, owning_out
from ..inputs.frames import in_batches, read_files
from ..results.cautions import run_notices, sentences
from ..results.flags import add_normal
from ..results.normal import normal_classes
from ..results.runs import each_image_once, missing_folds, read_run
from ..results.scores import TestSet, join
from ..results.tables import Result
from .calibration import Calibration, Goal, describe, fit, measure, temperature_helps
from .flags import add_script


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("run", type=Path, metavar="RUN", help="a run folder or a folder of folds")
    add("--out", type=Path, required=True, help="the .pt file to write")
    datasets.add_overwrite(add)
    add("--sensitivity", type=datasets.number(float, 0.01, 1), default=0.95, help="default: %(default)s")
    add("--on", choices=["folds", "val"], help="the predictions to fit on; by default folds, if all are there")
    add("--json", action="store_true", help="print the figures as JSON")
    add_normal(add)
    add_script(add)


def read_validation(run: Path, script: Path | None) -> Result:
    """A run without val_predictions.csv gets them from its model, its split.csv and its images."""
    from .classifier import Classifier

    result = read_run(run, "val_predictions.csv")
    if (run / "val_predictions.csv").exists():
        return result
    model = Classifier(run, script)
    table = run / "split.csv"
    listed = [record for record in datasets.read_own_split(table) if record.split == "val"]
    files = read_files(Path(result.config["data_root"]), [record.filename for record in listed], model.framing)
    records, probabilities = [], [np.zeros((0, len(model.classes)))]
    for frames, pixels in in_batches(files, 32, len(listed)):
        records += [listed[frame.number] for frame in frames]
        probabilities.append(model.probabilities(pixels))
    p = np.concatenate(probabilities).astype(float)
    result.test = TestSet(
        labels=np.array([record.label for record in records]),
        predicted=np.take(model.classes, p.argmax(1)),
        groups=np.array([record.group for record in records]),
        probabilities=dict(zip(model.classes, p.T, strict=True)),
        filenames=np.array([record.filename for record in records]),
    )
    return result


def too_few(lesions: TestSet, sensitivity: float, on: str) -> list[Notice]:
    """Even the lowest of n independent scores gives a sensitivity s with 95% confidence only if s^n < 0.05."""
    units = len(set(lesions.units))
    if sensitivity**units <= 0.05:
        return []
    needed = f"{math.ceil(math.log(0.05) / math.log(sensitivity)):,}" if sensitivity < 1 else "endlessly many"
    within = f", in {units:,} groups" if lesions.is_grouped else ""
    kind, way_out = (
        ("", "Go by the interval") if on == "folds" else ("validation ", "Use --fold all, or go by the test figures")
    )
    text = (
        f"Too few {kind}lesions to promise a sensitivity of {sensitivity:g}: {len(lesions):,} images{within}, "
        f"where it takes {needed} independent ones. {way_out}"
    )
    return [Notice("few_lesions", text)]


def fit_calibration(tests: list[Result], validations: list[Result] | None, goal: Goal) -> Calibration:
    """On the folds' validation predictions or, without any, on their test predictions.

    Either way, a fold's test images are measured by a fit in which they had no part.
    """
    on = "folds" if validations is None else "val"
    pooled = each_image_once(validations or tests)
    if not (lesions := goal.lesions(pooled)):
        split, way_out = (
            ("validation", "Train with a larger --val-fraction") if validations else ("test", "See --normal")
        )
        raise UserError(f"The {split} images hold no lesion. {way_out}.")
    others = [join(other.test for other in tests if other is not test) for test in tests]
    fitting = [validation.test for validation in validations] if validations else others
    notices = run_notices(tests) + too_few(lesions, goal.sensitivity, on)
    trials, unfitted = [], []
    for rows, test in zip(fitting, tests, strict=True):
        if not goal.lesions(rows):
            unfitted.append(str(test.config["fold"]))
        elif test.test:
            trials.append((rows, test.test))
    if unfitted:
        text = f"Folds {', '.join(unfitted)} have no lesion to fit on, so the test figures leave them out"
        notices.append(Notice("unfitted_folds", text))
    tempered = on == "val" or temperature_helps(trials, goal)
    temperature, threshold = fit(pooled, goal, tempered)
    return Calibration(
        temperature=temperature,
        threshold=threshold,
        normal=goal.normal,
        sensitivity=goal.sensitivity,
        on=on,
        validation_images=len(pooled),
        lesion_images=len(lesions),
        lesion_groups=len(set(lesions.groups) - {""}) or None,
        test=measure(trials, goal, tempered) if trials else None,
        warnings=sentences(notices, private=True),
    )


def calibrate(
    path: Path, out: Path, sensitivity: float, on: str | None, normal: str | None, script: Path | None
) -> tuple[Calibration, int]:
    """Write the calibrated model. Returns its calibration, and how many folds it has."""
    from .classifier import Classifier
    from .sharing import write_model
    from .training_images import add_summaries

    model = Classifier(path, script)
    saved = model.saved
    goal = Goal(model.classes, normal_classes(model.classes, normal), sensitivity)
    tests = [read_run(run) for run in saved.runs]
    has_all_folds = len(tests) > 1 and not missing_folds(tests)
    if on == "folds" and not has_all_folds:
        raise UserError(
            f"--on folds needs a folder in which every fold has finished, and {path} is none. See --fold all."
        )
    on_folds = has_all_folds and on != "val"
    validations = None if on_folds else [read_validation(run, script) for run in saved.runs]
    saved.calibration = fit_calibration(tests, validations, goal)
    add_summaries(saved, script)
    write_model(out, saved, script)
    return saved.calibration, len(tests)


def run(args: argparse.Namespace) -> None:
    if args.out.suffix != ".pt":
        raise UserError(f"--out {args.out} must end in .pt.")
    if not args.run.is_dir():
        raise UserError(f"{args.run} is no folder. calibrate needs a run's folder, for its predictions.")
    with owning_out(args):
        fitted, folds = calibrate(args.run, args.out, args.sensitivity, args.on, args.normal, args.script)
    note(f"Wrote {args.out}")
    if args.json:
        print(json.dumps(asdict(fitted), indent=2))
    else:
        print(describe(fitted, folds), *(f"Warning: {text}" for text in fitted.warnings), sep="\n")
