"""The adapted model, and its figures by cross-validation."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from ... import Notice, datasets
from ...results.cautions import sentences
from ...results.scores import calibration_error
from ..calibration import Calibration, Measured
from ..classifier import Classifier
from ..history import read_history
from ..saved import Fold, SavedModel, union
from ..scripts import reference_image
from .figures import FROM_A_REVIEW, AdaptFigures, performance
from .fitting import Adaptation, adapt, fold_of_each
from .labels import Local

EVEN_ODDS = 0.5  # the threshold of a model that has none, as in `screen`


def old_calibration(model: Classifier, normal: list[str], sensitivity: float) -> Calibration:
    """The model's own, with the wanted sensitivity. A threshold for other normal classes is of no use."""
    old = Calibration(1.0, EVEN_ODDS, normal, sensitivity, on="local")
    if own := model.calibration:
        old.temperature = own.temperature
        old.biases = own.biases
        old.threshold = own.threshold if own.normal == normal else EVEN_ODDS
    return old


def is_from_a_review(local: Local) -> bool:
    lesions = [record for record in local.records if record.label not in local.normal]
    return 2 * sum(bool(datasets.REVIEWED_FRAME.search(record.filename)) for record in lesions) >= len(lesions)


def cross_validate(local: Local, old: Calibration, classes: list[str]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each frame's probabilities, flag and score, by a whole adaptation to the other folds.

    The score is on the old scale: each fold has biases of its own, which would spoil a ranking of all frames together.
    """
    frames = local.frames
    folds = fold_of_each(frames.groups)
    probabilities = np.zeros((len(folds), len(classes)))
    flagged = np.zeros(len(folds), bool)
    scores = np.zeros(len(folds))
    for fold in np.unique(folds):
        tested = folds == fold
        fitted = adapt(frames[~tested], old, classes, is_from_a_review(local))
        probabilities[tested] = fitted.probabilities(frames[tested])
        flagged[tested] = fitted.calibration.flags(probabilities[tested], classes)
        scores[tested] = old.scores(Adaptation(old, fitted.head).probabilities(frames[tested]), classes)
    return probabilities, flagged, scores


def label_notices(model: Classifier, local: Local, figures: AdaptFigures) -> list[Notice]:
    notices = model.notices + local.notices + figures.too_few()
    if is_from_a_review(local):
        notices.append(FROM_A_REVIEW)
    if (figures.groups or 0) < 2:
        text = "The frames are of one patient, or have no ids, so these figures may not hold for other patients"
        notices.append(Notice("ungrouped", text))
    if unlabeled := set(model.classes) - {record.label for record in local.records}:
        notices.append(Notice("untested", f"No local frame tests the classes {datasets.some(unlabeled, 30)}"))
    return notices


def moved_folds(model: Classifier, fitted: Adaptation, script: Path | None) -> list[Fold]:
    if not fitted.head:
        return [replace(fold) for fold in model.folds]
    folds = []
    for fold in model.folds:
        names = (f"{model.head}.weight", f"{model.head}.bias")
        head = {name: fold.weights[name] + change.float() for name, change in zip(names, fitted.head, strict=True)}
        moved = replace(fold, weights=fold.weights | head, reference_logits=None)
        alone = Classifier(model.path, script, SavedModel([moved], union([]), union([])))
        moved.reference_logits = alone.networks[0](alone.normalize(reference_image(model.size)))
        folds.append(moved)
    return folds


def add_neighbors(fold: Fold, early_features: np.ndarray) -> None:
    """So that an examination like the local frames is no longer distant."""
    if (summary := fold.feature_summary) and "neighbors" in summary:
        local = torch.from_numpy(early_features) / summary["scale"]
        fold.feature_summary = summary | {"neighbors": torch.cat([summary["neighbors"], local])}


def adapt_model(
    model: Classifier, local: Local, sensitivity: float, script: Path | None
) -> tuple[SavedModel, AdaptFigures]:
    classes = model.classes
    records = local.records
    old = old_calibration(model, local.normal, sensitivity)
    fitted = adapt(local.frames, old, classes, is_from_a_review(local))
    before = Adaptation(old).probabilities(local.frames)
    after, flagged, scores = cross_validate(local, old, classes)
    predicted_before, predicted_after = (np.array(classes)[p.argmax(1)].tolist() for p in (before, after))
    lesions = [record for record in records if record.label not in local.normal]
    figures = AdaptFigures(
        images=len(records),
        lesion_images=len(lesions),
        groups=len({datasets.id_key(record.group) for record in records if record.group}) or None,
        head_moved=bool(fitted.head),
        sensitivity=sensitivity,
        threshold=fitted.calibration.threshold,
        before=performance(
            records, predicted_before, old.flags(before, classes), old.scores(before, classes), old.normal
        ),
        after=performance(records, predicted_after, flagged, scores, old.normal),
    )
    if is_from_a_review(local):  # the lesions that the model missed are not among these frames
        for own in (figures.before, figures.after):
            own.sensitivity = own.sensitivity_interval = own.sensitivity_by_class = None
    notices = label_notices(model, local, figures)
    figures.warnings = sentences(notices)

    labels = local.frames.labels.numpy()
    calibration = replace(
        fitted.calibration,
        validation_images=len(records),
        lesion_images=len(lesions),
        lesion_groups=len({record.group for record in lesions} - {""}) or None,
        test=Measured(
            images=len(records),
            sensitivity=figures.after.sensitivity,
            sensitivity_interval=figures.after.sensitivity_interval,
            specificity=figures.after.specificity,
            specificity_interval=figures.after.specificity_interval,
            calibration_error_before=calibration_error(before.max(1), before.argmax(1) == labels),
            calibration_error=calibration_error(after.max(1), after.argmax(1) == labels),
        ),
        warnings=sentences(notices, private=True),
    )
    seen = union([model.saved.seen, local.digests])
    seen_groups = union([model.saved.seen_groups, datasets.group_digests(datasets.group_names(records))])
    history = replace(
        read_history(model.saved),
        scored_on=f"the {len(records):,} local images that it was adapted to, by cross-validation",
        scores={key: value for key, value in vars(figures.after).items() if key.startswith("balanced_accuracy")},
    )
    history.images += len(records)
    history.groups = (history.groups or 0) + (figures.groups or 0) or None
    folds = moved_folds(model, fitted, script)
    add_neighbors(folds[0], local.early_features)
    saved = replace(model.saved, folds=folds, seen=seen, seen_groups=seen_groups)
    return replace(saved, calibration=calibration, history=history), figures
