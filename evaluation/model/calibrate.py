"""`calibrate`: a temperature, and the threshold for a wanted sensitivity, kept in a model."""

import argparse
import math
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from .. import Notice, UserError, datasets
from ..console import owning_out
from ..inputs.frames import read_files
from ..results.cautions import run_notices, sentences
from ..results.estimates import point_scores
from ..results.flags import add_normal
from ..results.normal import finding_scores, normal_classes
from ..results.operating import operating_point
from ..results.runs import each_image_once, missing_folds, read_run
from ..results.scores import Rule, TestSet, join
from ..results.statistics import decimal, span
from ..results.tables import Result
from .calibration import Calibration, as_test_set, fit_threshold, held_out_figures, log_softmax
from .export import write_model
from .flags import BATCH_SIZE, add_out, add_script, add_sensitivity, check_suffix, say_figures
from .predict import score

TEMPERATURES = (0.02, 50.0)  # the range that is searched
GRID = 21  # temperatures in each round of the search
Trial = tuple[TestSet, TestSet]  # the images to fit on, and those to test that fit on


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("run", type=Path, metavar="RUN", help="a run folder or a folder of folds")
    add_out(add, ".pt file")
    add_sensitivity(add)
    add("--on", choices=["folds", "val"], help="the predictions to fit on; by default folds, if all are there")
    add("--json", action="store_true", help="print the figures as JSON")
    add_normal(add)
    add_script(add)


def read_validation(run: Path, script: Path | None) -> Result:
    """A run without val_predictions.csv gets them from its model, its split.csv and its images."""
    from .classifier import Classifier

    result = read_run(run, table="val_predictions.csv")
    if (run / "val_predictions.csv").exists():
        return result
    model = Classifier(run, script)
    listed = [record for record in datasets.read_own_split(run / "split.csv") if record.split == "val"]
    files = read_files(Path(result.config["data_root"]), [record.filename for record in listed], model.framing)
    scored = score(model, listed, files, BATCH_SIZE)
    result.test = as_test_set(scored.records, model.classes, scored.probabilities)
    return result


def log_tempered(probabilities: np.ndarray, temperature: float) -> np.ndarray:
    return log_softmax(np.log(probabilities.clip(min=1e-300)) / temperature)


def fit_temperature(probabilities: np.ndarray, labels: np.ndarray) -> float:
    """The one with the least cross-entropy (Guo et al., 2017). With no error to fit, that would be 0, so it stays 1."""
    if (probabilities.argmax(1) == labels).all():
        return 1.0
    low, high = TEMPERATURES
    for _ in range(5):  # the loss has one minimum, so each grid closes in on it
        grid = np.geomspace(low, high, GRID)
        best = int(np.argmax([log_tempered(probabilities, t)[np.arange(len(labels)), labels].sum() for t in grid]))
        low = grid[max(0, best - 1)]
        high = grid[min(GRID - 1, best + 1)]
    return float(grid[best])


def tempered(test: TestSet, temperature: float) -> tuple[np.ndarray, np.ndarray]:
    """The probabilities [N, classes] and the scores [N] at this temperature."""
    probabilities = np.exp(log_tempered(test.matrix(test.classes), temperature))
    return probabilities, finding_scores(probabilities, test.classes, test.rule.normal)


def fit(test: TestSet, sensitivity: float, is_tempered: bool) -> tuple[float, float]:
    """The temperature and the threshold, from images that hold a lesion."""
    labels = np.array([test.classes.index(label) for label in test.labels])
    temperature = fit_temperature(test.matrix(test.classes), labels) if is_tempered else 1.0
    scores = tempered(test, temperature)[1]
    return temperature, fit_threshold(scores[test.is_lesion], sensitivity)


def held_out(trials: list[Trial], sensitivity: float, is_tempered: bool) -> TestSet:
    """All the trials' test images, each with the probabilities and the flag that its trial's fit gives it."""
    decided = []
    for fitting, testing in trials:
        temperature, threshold = fit(fitting, sensitivity, is_tempered)
        probabilities, scores = tempered(testing, temperature)
        by_class = dict(zip(testing.classes, probabilities.T, strict=True))
        decided.append(replace(testing, probabilities=by_class, flags=scores >= threshold))
    return join(decided)


def faults(test: TestSet) -> np.ndarray:
    """The cross-entropy and the calibration error."""
    loss = -np.log(test.probability_of(test.labels).clip(min=1e-300)).mean()
    return np.array([loss, point_scores(test).calibration_error])


def too_few(lesions: TestSet, sensitivity: float, on: str) -> list[Notice]:
    """Even the lowest of n independent scores gives a sensitivity s with 95% confidence only if s^n < 0.05."""
    units = len(set(lesions.units))
    if sensitivity**units <= 0.05:
        return []
    needed = f"{math.ceil(math.log(0.05) / math.log(sensitivity)):,}" if sensitivity < 1 else "endlessly many"
    within = f", in {units:,} groups" if lesions.is_grouped else ""
    kind = "lesions" if on == "folds" else "validation lesions"
    way_out = "Go by the interval" if on == "folds" else "Use --fold all, or go by the test figures"
    text = (
        f"Too few {kind} to promise a sensitivity of {sensitivity:g}: {len(lesions):,} images{within}, "
        f"where it takes {needed} independent ones. {way_out}"
    )
    return [Notice("few_lesions", text)]


def fit_calibration(
    runs: list[Result], validations: list[Result] | None, normal: list[str], sensitivity: float
) -> Calibration:
    """On the folds' validation predictions or, without any, on their test predictions.

    Either way, a fold's test images are measured by a fit in which they had no part.
    """
    on = "val" if validations else "folds"
    rule = Rule(tuple(normal))
    pooled = replace(each_image_once(validations or runs), rule=rule)
    if not (lesions := pooled[pooled.is_lesion]):
        if validations:
            raise UserError("The validation images hold no lesion. Train with a larger --val-fraction.")
        raise UserError("The test images hold no lesion. See --normal.")
    notices = run_notices(runs) + too_few(lesions, sensitivity, on)
    trials, unfitted = [], []
    for number, own in enumerate(runs):
        fitting = validations[number].test if validations else join(run.test for run in runs if run is not own)
        fitting = replace(fitting, rule=rule)
        if not fitting.is_lesion.any():
            unfitted.append(str(own.config["fold"]))
        elif own.test:
            trials.append((fitting, replace(own.test, rule=rule)))
    if unfitted:
        text = f"Folds {', '.join(unfitted)} have no lesion to fit on, so the test figures leave them out"
        notices.append(Notice("unfitted_folds", text))

    is_tempered = on == "val"
    figures = None
    if trials:
        plain = held_out(trials, sensitivity, is_tempered=False)
        scaled = held_out(trials, sensitivity, is_tempered=True)
        is_tempered = is_tempered or bool((faults(scaled) <= faults(plain)).all())
        after = scaled if is_tempered else plain
        figures = held_out_figures(vars(operating_point(after)), plain, after)
    temperature, threshold = fit(pooled, sensitivity, is_tempered)
    return Calibration(
        temperature=temperature,
        threshold=threshold,
        normal=normal,
        sensitivity=sensitivity,
        on=on,
        validation_images=len(pooled),
        lesion_images=len(lesions),
        lesion_groups=len(set(lesions.groups) - {""}) or None,
        test=figures,
        warnings=sentences(notices, private=True),
    )


def describe(fitted: Calibration, folds: int) -> str:
    """What the saved threshold rests on, and what was measured, for a reader who trains no models."""
    groups = f" of {fitted.lesion_groups:,} groups (patients or videos)" if fitted.lesion_groups else ""
    if fitted.on == "folds":
        source = "Each of those frames was scored by the fold that had not learned from it."
        check = f"To check it, it was set again without each of the {folds} folds in turn, and tried on that fold"
    else:
        source = "Those are validation frames, which were kept out of training."
        check = "It was then tried on the test frames"
        if folds > 1:
            check = (
                "It could not be tried itself. Each fold's own threshold, set likewise, was tried on its test frames"
            )
    lines = [
        f"A frame is flagged when the probability of anything but {', '.join(fitted.normal)} "
        f"reaches the threshold, {fitted.threshold:.4g}.",
        f"That is the highest that flags {100 * fitted.sensitivity:g}% of {fitted.lesion_images:,} lesion "
        f"frames{groups}.",
        source,
    ]
    if test := fitted.test:
        lines.append(f"{check} ({test['images']:,} frames; 95% intervals):")
        for key, fate in {"sensitivity": "lesion frames flagged", "specificity": "normal frames not flagged"}.items():
            if test[key] is not None:
                lines.append(f"  {key} {decimal(test[key])} ({span(test[f'{key}_interval'])}): the share of {fate}")
        lines.append(
            f"  calibration error {test['calibration_error']:.3f} ({test['calibration_error_before']:.3f} without a "
            "temperature): how far its confidence is off, on average"
        )
    if fitted.temperature == 1:
        lines.append("The probabilities stay as they are, since a temperature would not improve them.")
    else:
        lines.append(f"The probabilities are adjusted by a temperature of {fitted.temperature:.3f}.")
    return "\n".join(lines)


def run(args: argparse.Namespace) -> None:
    check_suffix(args.out, ".pt")
    if not args.run.is_dir():
        raise UserError(f"{args.run} is no folder. calibrate needs a run's folder, for its predictions.")
    with owning_out(args):
        from .classifier import Classifier
        from .training_images import add_summaries

        model = Classifier(args.run, args.script)
        saved = model.saved
        normal = normal_classes(model.classes, args.normal)
        runs = [read_run(folder) for folder in saved.runs]
        has_all_folds = len(runs) > 1 and not missing_folds(runs)
        if args.on == "folds" and not has_all_folds:
            cause = f"--on folds needs a folder in which every fold has finished, and {args.run} is none."
            raise UserError(f"{cause} See --fold all.")
        on_folds = has_all_folds and args.on != "val"
        validations = None if on_folds else [read_validation(folder, args.script) for folder in saved.runs]
        saved.calibration = fit_calibration(runs, validations, normal, args.sensitivity)
        add_summaries(saved, args.script)
        write_model(args.out, saved, args.script)
    say_figures(args, asdict(saved.calibration), describe(saved.calibration, len(runs)))
