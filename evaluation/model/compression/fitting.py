"""The steps of `compress`: one network for all folds, a cascade in front of it, and what that has cost."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from ...console import note
from .. import contract
from ..calibration import Calibration, fit_threshold
from ..classifier import Classifier
from ..history import read_history
from ..ood import SUMMARISED
from ..saved import Compression, Fold, LowResolutionStage
from ..scripts import reference_image
from ..training_images import Example, evenly, summarize
from .cascade import above_threshold, escalates, fit_correction, resized
from .classifier import Compressed
from .figures import Figures
from .precision import supported

BATCH = 32
CHECKED = 512  # frames on which the model is compared with its original
TOO_MUCH = 0.02  # of the decisions or of the flagged frames. A step after which more are lost is left out
KEPT_FLAGGED = 0.99  # of the lesions that the original flags; for fewer, the threshold is lowered
MARGIN = 1.25  # times the low-resolution stage's usual error
UNFLAGGED_MARGIN = 2.5  # the same below the threshold, at least. A small lesion fades at low resolution
SETTLED_FLAGGED = 0.005  # the most of the flagged frames that the low-resolution stage may settle as normal
WORTHWHILE = 0.8  # the most that both stages may cost together, where the full-resolution one alone costs 1


def pixels_of(examples: list[Example]) -> Tensor:
    return torch.from_numpy(np.stack([example.pixels for example in examples]))


@torch.no_grad()
def answers(work: Callable[[Tensor], tuple[Tensor, ...]], images: Tensor, model: Classifier) -> list[Tensor]:
    """What `work` gives for prepared images, such as their logits and features."""
    parts = [work(model.prepare(part.to(model.device))) for part in images.split(BATCH)]
    return [torch.cat(column).cpu() for column in zip(*parts, strict=True)]


def timed_probabilities(model: Classifier, images: Tensor) -> tuple[np.ndarray, float]:
    """With the frames per second, after a batch to warm up."""
    model.probabilities(images[:BATCH].numpy())
    began = time.perf_counter()
    probabilities = np.concatenate([model.probabilities(part.numpy()) for part in images.split(BATCH)])
    return probabilities, len(images) / (time.perf_counter() - began)


def flags(model: Classifier, probabilities: np.ndarray) -> np.ndarray:
    if not model.calibration:
        return np.zeros(len(probabilities), bool)
    return model.calibration.flags(probabilities, model.classes)


def changed(one: Classifier, before: np.ndarray, other: Classifier, after: np.ndarray) -> np.ndarray:
    """Whether each frame has another predicted class, or is on the other side of the threshold."""
    return (before.argmax(1) != after.argmax(1)) | (flags(one, before) != flags(other, after))


def agrees_with_label(model: Classifier, probabilities: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """By the threshold if there is one, else by the predicted class. A frame without a label agrees with nothing."""
    if not model.calibration:
        return np.array(model.classes)[probabilities.argmax(1)] == labels
    return (labels != "") & (flags(model, probabilities) != np.isin(labels, model.calibration.normal))


@dataclass
class Check:
    """The frames on which each step is compared with the original, and what that made of them."""

    original: Classifier
    images: Tensor
    labels: np.ndarray
    before: np.ndarray  # its probabilities
    frames_per_second: float

    @property
    def is_flagged_lesion(self) -> np.ndarray:
        normal = self.original.calibration.normal if self.original.calibration else []
        return flags(self.original, self.before) & ~np.isin(self.labels, normal)

    def figures(self, model: Compressed, joined: str) -> Figures:
        original = self.original
        model.frames = model.escalated = 0
        after, speed = timed_probabilities(model, self.images)
        is_changed = changed(original, self.before, model, after)
        was_right = agrees_with_label(original, self.before, self.labels)
        figures = Figures(
            frames=len(self.images),
            frames_per_second_before=self.frames_per_second,
            frames_per_second=speed,
            arithmetic=model.precision,
            precisions=model.compression.precisions,
            joined=joined,
            passed_on=model.escalated / model.frames if model.small else None,
            changed=int(is_changed.sum()),
            changed_to_label=int((is_changed & agrees_with_label(model, after, self.labels) & ~was_right).sum()),
            warnings=list(map(str, original.notices)),
        )
        if model.calibration:
            was_flagged = flags(original, self.before)
            is_lost = was_flagged & ~flags(model, after)
            figures.flagged = int(was_flagged.sum())
            figures.lost = int(is_lost.sum())
            figures.lost_lesions = int((is_lost & self.is_flagged_lesion).sum())
            figures.threshold = model.calibration.threshold
        return figures


def loses_too_much(figures: Figures) -> bool:
    """Changes towards the label do not count."""
    worse = figures.changed - figures.changed_to_label
    return worse > TOO_MUCH * figures.frames or (figures.lost_lesions or 0) > TOO_MUCH * (figures.flagged or 0)


def model_soup(weights: list[dict[str, Tensor]]) -> dict[str, Tensor]:
    """The mean weights. Networks tuned from one start lie in one basin of the loss (Wortsman et al., 2022)."""
    return {
        name: torch.stack([own[name] for own in weights]).double().mean(0).to(first.dtype)
        for name, first in weights[0].items()
    }


def typical_fold(check: Check) -> Fold:
    """The one whose probabilities are closest to the ensemble's."""
    original = check.original
    logits = answers(lambda x: (torch.cat([network(x) for network in original.networks], 1),), check.images, original)
    by_fold = logits[0].unflatten(1, (len(original.folds), -1)).unbind(1)
    distances = [np.abs(original.as_probabilities(own) - check.before).max(1).mean() for own in by_fold]
    return original.folds[np.argmin(distances)]


def single_networks(check: Check) -> Iterator[tuple[str, Fold]]:
    """What may stand for an ensemble, the better one first."""
    folds = check.original.folds
    weights = model_soup([fold.weights for fold in folds])
    yield "averaged", replace(folds[0], weights=weights, reference_logits=None, feature_summary=None)
    yield "one fold", typical_fold(check)


def with_folds(original: Classifier, folds: list[Fold], script: Path | None) -> Compressed:
    saved = replace(
        original.saved,
        folds=[replace(fold) for fold in folds],
        calibration=replace(original.calibration) if original.calibration else None,
        compression=Compression(len(original.folds), warnings=list(map(str, original.notices))),
        runs=[],
        history=read_history(original.saved),
    )
    return Compressed(original.path, script, saved).to(original.device)


def join_folds(check: Check, script: Path | None) -> tuple[Compressed, str]:
    """The first single network that does not lose too much, or else the folds as they are."""
    original = check.original
    if len(original.folds) == 1:
        return with_folds(original, original.folds, script), "unchanged"
    for joined, fold in single_networks(check):
        model = with_folds(original, [fold], script)
        if model.calibration and check.is_flagged_lesion.any():
            model.calibration.threshold = held_threshold(
                model, model.calibration, check.images[check.is_flagged_lesion]
            )
        if not loses_too_much(check.figures(model, joined)):
            return model, joined
    return with_folds(original, original.folds, script), "all folds"


def held_threshold(model: Compressed, calibration: Calibration, lesions: Tensor) -> float:
    """It is never raised: the frames at hand are ones that the model knows, and new lesions score lower."""
    scores = calibration.scores(timed_probabilities(model, lesions)[0], model.classes)
    return min(calibration.threshold, fit_threshold(scores, KEPT_FLAGGED))


def operations(network: nn.Module, size: int, device: torch.device) -> int:
    with FlopCounterMode(display=False) as counter:
        network(torch.zeros(1, 3, size, size, device=device))
    return counter.get_total_flops()


def out_of_fold(features: Tensor, logits: Tensor, wanted: Tensor, parts: Tensor) -> Tensor:
    """The low-resolution logits, where each part is corrected by the others' fit."""
    errors = wanted - logits
    corrected = logits.clone()
    for part in parts.unique():
        weight, bias = fit_correction(features[parts != part], errors[parts != part])
        corrected[parts == part] += features[parts == part] @ weight.T + bias
    return corrected


def usual_error(logits: Tensor, wanted: Tensor) -> float:
    """The root mean square error in the lead of the wanted class."""
    first, second = (wanted - logits).gather(1, wanted.topk(2).indices).unbind(1)
    return (first - second).square().mean().sqrt().item()


def fading(logits: Tensor, wanted: Tensor, classes: list[str], calibration: Calibration | None) -> float:
    """How far below the threshold the flagged frames fall at low resolution, but for the `SETTLED_FLAGGED` lowest."""
    if not calibration:
        return 0.0
    is_flagged = above_threshold(wanted, classes, calibration) >= 0
    heights = above_threshold(logits, classes, calibration)[is_flagged]
    return -heights.quantile(SETTLED_FLAGGED, interpolation="lower").item() if len(heights) else 0.0


def add_cascade(model: Compressed, examples: list[Example]) -> None:
    """If the network takes a smaller size, and that saves time."""
    network = model.networks[0]
    images = pixels_of(examples)
    parts = torch.from_numpy(np.unique([e.record.group for e in examples], return_inverse=True)[1] % 5)
    smaller = contract.resized(network, model.size // 2)
    if not smaller or not isinstance(network.get_submodule(model.head), nn.Linear) or len(parts.unique()) < 2:
        return
    small, size = smaller
    note(f"Fitting a low-resolution stage at {size} px on {len(images):,} frames.")
    wanted = answers(lambda x: model.quickly(network, x), images, model)[0]
    logits, features = answers(lambda x: model.quickly(small, resized(x, size)), images, model)
    weight, bias = fit_correction(features, wanted - logits)
    held_out = out_of_fold(features, logits, wanted, parts)
    error = usual_error(held_out, wanted)
    unflagged_margin = max(UNFLAGGED_MARGIN * error, fading(held_out, wanted, model.classes, model.calibration))
    stage = LowResolutionStage(size, weight, bias, MARGIN * error, unflagged_margin)
    is_escalated = escalates(logits + features @ weight.T + bias, stage, model.classes, model.calibration)
    if model.calibration and (is_normal := above_threshold(wanted, model.classes, model.calibration) < 0).any():
        is_escalated = is_escalated[is_normal]  # as nearly all of an examination is
    cost = operations(small, size, model.device) / operations(network, model.size, model.device)
    if cost + is_escalated.float().mean() > WORTHWHILE:
        note("The low-resolution stage would escalate too many frames to save time, so there is no cascade.")
    else:
        model.set_stage(stage)


def faithful_precisions(model: Compressed, images: Tensor, script: Path | None) -> list[str]:
    """Those of this processor that change no decision of the model in fp32, whatever device it was fitted on."""
    if not contract.low_precision_part(model.networks[0]):
        return []
    trial = Compressed(model.path, script, model.saved)
    exact = timed_probabilities(model, images)[0]
    faithful = []
    for kind in supported(trial.device):
        trial.precision = kind
        if count := changed(model, exact, trial, timed_probabilities(trial, images)[0]).sum():
            note(f"{kind} would change {count:,} of {len(images):,} decisions, so it is not used.")
        else:
            faithful.append(kind)
    return faithful


def finish_fold(model: Compressed, examples: list[Example]) -> None:
    """Give the first fold the summary of its training features and, if it is the only one, its reference logits."""
    fold = model.folds[0]
    if len(known := evenly(examples, SUMMARISED)) > 1:
        fold.feature_summary = summarize(model, [e.pixels for e in known], [e.record.group for e in known])
    if len(model.folds) == 1:
        fold.reference_logits = model.cpu().networks[0](model.normalize(reference_image(model.size)))


def fit_compressed(original: Classifier, examples: list[Example], script: Path | None) -> tuple[Compressed, Figures]:
    checked = evenly(examples, CHECKED)
    images = pixels_of(checked)
    labels = np.array([example.record.label for example in checked])
    note(f"Running the original on {len(images):,} frames.")
    check = Check(original, images, labels, *timed_probabilities(original, images))

    model, joined = join_folds(check, script)
    if len(model.folds) == 1:
        add_cascade(model, examples)
    if model.small and loses_too_much(check.figures(model, joined)):
        note(f"A cascade would lose over {TOO_MUCH:.0%} of the decisions or of the flagged frames, so there is none.")
        model.small = model.compression.stage = None
    model.compression.precisions = faithful_precisions(model, images, script)
    model.precision = model.own_precision()
    figures = check.figures(model, joined)
    finish_fold(model, examples)
    return model, figures
