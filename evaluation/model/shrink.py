"""The steps of `compress`: one large network for all folds, a small one in front of it, and what that has cost."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from .. import datasets
from ..console import note
from ..results.normal import finding_scores
from .cascade import certainty, resized, small_network
from .classifier import Classifier
from .compressed import Compressed
from .distil import BATCH, prepare_lessons, teach
from .familiar import SUMMARISED
from .networks import is_dino, probe_image, set_weights
from .threshold import fit_threshold
from .training import Example, evenly, stored_summary

CHECKED = 512  # frames on which the model is compared with its original
VIEWS, LEAST_VIEWS = 3, 1600  # for a network to learn from: of each frame, and in all
AVERAGE_MAY_CHANGE = 0.02  # of the decisions. Past that, the folds have drifted too far apart to be averaged
SMALL_MAY_CHANGE = 0.005  # of the decisions on the groups that the small network has not learned from
HELD_BACK = 1 / 6  # the share of those groups
LEAST_MARGIN = 1.0  # in log-odds, as a few groups may hold no hard frame
KEPT_FLAGGED = 0.99  # of the original's flagged frames; for fewer, the threshold is lowered
WORTHWHILE = 0.8  # the most that both networks may cost together, where the large one alone costs 1


def pixels_of(examples: list[Example]) -> Tensor:
    return torch.from_numpy(np.stack([example.pixels for example in examples]))


def in_parts(work: Callable[[Tensor], Tensor], images: Tensor, device: torch.device) -> Tensor:
    with torch.no_grad():
        return torch.cat([work(part.to(device)).cpu() for part in images.split(BATCH)])


def timed_probabilities(model: Classifier, images: Tensor) -> tuple[np.ndarray, float]:
    """With the frames a second, after a batch to warm up."""
    model.probabilities(images[:BATCH].numpy())
    began = time.perf_counter()
    probabilities = np.concatenate([model.probabilities(part.numpy()) for part in images.split(BATCH)])
    return probabilities, len(images) / (time.perf_counter() - began)


def flags(model: Classifier, probabilities: np.ndarray) -> np.ndarray:
    if not model.calibration:
        return np.zeros(len(probabilities), bool)
    return finding_scores(probabilities, model.classes, model.calibration["normal"]) >= model.calibration["threshold"]


def changed(one: Classifier, before: np.ndarray, other: Classifier, after: np.ndarray) -> np.ndarray:
    """Whether each frame has another likeliest class, or is on the other side of the threshold."""
    return (before.argmax(1) != after.argmax(1)) | (flags(one, before) != flags(other, after))


def averaged(weights: list[dict[str, Tensor]]) -> dict[str, Tensor]:
    """Networks that were tuned from one start lie in one basin of the loss (Wortsman et al., 2022)."""
    return {
        name: torch.stack([own[name] for own in weights]).double().mean(0).to(first.dtype)
        for name, first in weights[0].items()
    }


def teacher_of(model: Classifier) -> Callable[[Tensor], tuple[Tensor, Tensor]]:
    def answer(images: Tensor) -> tuple[Tensor, Tensor]:
        logits, features = model.run(images)
        return logits, features[0]

    return answer


def join_folds(original: Classifier, model: Compressed, examples: list[Example], before: np.ndarray) -> str:
    """`model` comes with the folds' mean weights. If those answer otherwise, the first fold learns from all."""
    if len(original.folds) == 1:
        return "unchanged"
    after = timed_probabilities(model, pixels_of(evenly(examples, CHECKED)))[0]
    if len(original.networks) == 1 or np.mean(before.argmax(1) != after.argmax(1)) <= AVERAGE_MAY_CHANGE:
        return "averaged"
    note("The folds' weights lie too far apart to be averaged, so one network learns from them all.")
    count, device = max(LEAST_VIEWS, VIEWS * len(examples)), model.mean.device
    lessons = prepare_lessons(teacher_of(original), pixels_of(examples), count, model.size, device)
    set_weights(model.networks[0], original.folds[0]["weights"])
    teach(model.networks[0], lessons, model.prepare, epochs=2, lr=1e-4)
    model.fast.clear()
    return "distilled"


def hold_threshold(original: Classifier, model: Compressed, images: Tensor, before: np.ndarray) -> None:
    """It is never raised: the frames at hand are ones that the model knows, and new lesions score lower."""
    if (flagged := flags(original, before)).any():
        after = timed_probabilities(model, images[flagged])[0]
        scores = finding_scores(after, model.classes, model.calibration["normal"])
        model.calibration["threshold"] = min(model.calibration["threshold"], fit_threshold(scores, KEPT_FLAGGED))


def operations(network: nn.Module, size: int, device: torch.device) -> int:
    with FlopCounterMode(display=False) as counter:
        network(torch.zeros(1, 3, size, size, device=device))
    return counter.get_total_flops()


def fit_margin(sureness: np.ndarray, is_wrong: np.ndarray) -> float:
    """The least certainty up to which frames must be passed on, so that few enough wrong ones remain."""
    wrong = np.sort(sureness[is_wrong])[::-1][int(SMALL_MAY_CHANGE * len(sureness)) :]
    return float(wrong.max(initial=LEAST_MARGIN))


def add_small_network(model: Compressed, examples: list[Example]) -> list[Example]:
    """If it pays. Returns the examples that the network in front has learned from."""
    large, device = model.networks[0], model.mean.device
    small, size = small_network(large, len(model.classes))
    cost = operations(small.to(device), size, device) / operations(large, model.size, device)
    parts = datasets.deal([example.record for example in examples], True, [HELD_BACK], 0)
    held, taught = ([e for e, part in zip(examples, parts, strict=True) if part == side] for side in (0, 1))
    if cost > WORTHWHILE / 2 or not (held and taught):
        return examples
    note(f"Teaching a small network on {len(taught):,} frames, with {len(held):,} of other groups held back.")
    count = max(LEAST_VIEWS, VIEWS * len(taught))
    lessons = prepare_lessons(teacher_of(model), pixels_of(taught), count, size, device)
    epochs, lr = (4, 2e-4) if is_dino(small) else (8, 1e-3)  # the ViT starts from nothing
    teach(small, lessons, model.normalize, epochs, lr)

    images = pixels_of(held)
    logits = in_parts(lambda part: model.quickly(small, resized(model.prepare(part), size))[0], images, device)
    own, wanted = model.tempered(logits).double().softmax(1).numpy(), timed_probabilities(model, images)[0]
    sureness = certainty(logits, model.classes, model.calibration).numpy()
    margin = fit_margin(sureness, changed(model, wanted, model, own))
    if cost + np.mean(sureness <= margin) > WORTHWHILE:
        note("The small network is sure of too few frames to save time, so it is left out.")
        return examples
    model.small, model.small_size, model.compression["margin"] = small, size, margin
    return taught


def plain(network: nn.Module) -> dict[str, Tensor]:
    return {name: value.to("cpu", copy=True) for name, value in network.state_dict().items()}


def shrink(original: Classifier, examples: list[Example], script: Path | None) -> tuple[dict[str, Any], dict[str, Any]]:
    """What the file holds, and the figures."""
    torch.manual_seed(0)
    device, images = original.mean.device, pixels_of(evenly(examples, CHECKED))
    note(f"Running the original on {len(images):,} frames.")
    before, speed_before = timed_probabilities(original, images)
    content = {key: original.folds[0][key] for key in ("settings", "classes", "preprocessing")}
    content["weights"] = averaged([fold["weights"] for fold in original.folds])
    content["compression"] = {"folds": len(original.folds), "small": None, "margin": 0.0}
    content |= {"calibration": dict(original.calibration)} if original.calibration else {}
    model = Compressed(original.path, script, content).to(device)
    joined = join_folds(original, model, examples, before)
    hold_threshold(original, model, images, before)
    known = evenly(add_small_network(model, examples), SUMMARISED)

    after, speed_after = timed_probabilities(model, images)
    passed_on = model.passed_on / model.frames if model.small else None
    if len(known) > 1:
        features = in_parts(lambda part: model.run(part)[1][0], pixels_of(known), device).numpy()
        content["feature_summary"] = stored_summary(features, [example.record.group for example in known])
    was_flagged, is_flagged = flags(original, before), flags(model, after)
    figures = {
        "frames": len(images),
        "frames_per_second_before": speed_before,
        "frames_per_second": speed_after,
        "arithmetic": model.arithmetic(),
        "joined": joined,
        "passed_on": passed_on,
        "changed": int(changed(original, before, model, after).sum()),
        "flagged": int(was_flagged.sum()) if model.calibration else None,
        "lost": int((was_flagged & ~is_flagged).sum()) if model.calibration else None,
        "threshold": model.calibration.get("threshold"),
    }
    large = model.cpu().networks[0]
    content |= {"weights": plain(large), "probe": large(model.normalize(probe_image(model.size)))}
    content["compression"]["small"] = plain(model.small) if model.small else None
    return content, figures
