"""Fitting a model to a few local labels: its scale, its biases, its threshold and, where that helps, its head."""

from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..calibration import Calibration, fit_threshold

# Each change has a normal prior about the old model, with this standard deviation, so few labels change little.
SCALE_PRIOR = 0.3  # of the logarithm of the factor on the logits
BIAS_PRIOR = 0.5
HEAD_PRIOR = 2.0  # of each weight, on features whose mean squared length is 1
FOLDS = 5
FEWEST_GROUPS = 3  # for cross-validation to judge a moved head
LOSS_GAIN = 0.05  # by which a moved head must lower the cross-entropy, as a share of it
ACCURACY_GAIN = 0.02  # and raise the balanced accuracy
HIGHEST_SENSITIVITY = 0.995  # for the prediction bound, which would be infinite at 1


@dataclass
class Labeled:
    """The local frames, as the model sees them."""

    logits: Tensor  # [N, folds, classes], before calibration
    features: Tensor | None  # [N, folds, D]: what each fold's head reads. None if the head must stay
    labels: Tensor
    groups: np.ndarray

    def __getitem__(self, rows: np.ndarray) -> "Labeled":
        features = None if self.features is None else self.features[rows]
        return Labeled(self.logits[rows], features, self.labels[rows], self.groups[rows])


@dataclass
class Adaptation:
    calibration: Calibration
    head: tuple[Tensor, Tensor] | None = None  # the weight and the bias to add to every fold's head

    def logits(self, frames: Labeled) -> Tensor:
        """Before calibration, as `Classifier.join` gives them."""
        logits = frames.logits
        if self.head and frames.features is not None:
            logits = logits + F.linear(frames.features, *self.head)
        return logits.log_softmax(2).logsumexp(1)

    def probabilities(self, frames: Labeled) -> np.ndarray:
        return self.calibration.apply(self.logits(frames)).softmax(1).numpy()


def class_weights(labels: Tensor) -> Tensor:
    """Each class that is present counts alike, whatever share of the labels it has."""
    counts = labels.bincount()
    return len(labels) / counts.count_nonzero() / counts[labels].double()


def balanced_accuracy(probabilities: np.ndarray, labels: Tensor) -> float:
    return float(np.average(probabilities.argmax(1) == labels.numpy(), weights=class_weights(labels).numpy()))


def balanced_loss(probabilities: np.ndarray, labels: Tensor) -> float:
    own = probabilities[np.arange(len(labels)), labels.numpy()]
    return float(np.average(-np.log(own.clip(min=1e-300)), weights=class_weights(labels).numpy()))


def fit_logits(frames: Labeled, old: Calibration, moves_head: bool) -> Adaptation:
    """The most probable scale, biases and change of the head, under their priors. The threshold stays."""
    classes = frames.logits.shape[2]
    logits = old.apply(Adaptation(old).logits(frames))
    mean = torch.zeros(0, dtype=torch.float64)
    x = logits[:, :0]
    if moves_head and frames.features is not None:
        mean = frames.features.mean((0, 1))
        x = frames.features.mean(1) - mean
    length = x.square().sum(1).mean().sqrt().clamp(min=1e-12)
    weights = class_weights(frames.labels)
    scale, biases, head = (logits.new_zeros(shape, requires_grad=True) for shape in (1, classes, (classes, len(mean))))
    optimizer = torch.optim.LBFGS([scale, biases, head], max_iter=200, history_size=10, line_search_fn="strong_wolfe")

    def objective() -> Tensor:
        optimizer.zero_grad()
        changed = (SCALE_PRIOR * scale).exp() * logits + BIAS_PRIOR * biases + HEAD_PRIOR * F.linear(x / length, head)
        loss = weights @ F.cross_entropy(changed, frames.labels, reduction="none")
        loss = loss + sum(change.square().sum() for change in (scale, biases, head)) / 2
        loss.backward()
        return loss.detach()

    optimizer.step(objective)
    factor = float((SCALE_PRIOR * scale.detach()).exp())
    new_biases = factor * np.array(old.biases or [0.0] * classes) + BIAS_PRIOR * biases.detach().numpy()
    calibration = replace(old, temperature=old.temperature / factor, biases=new_biases.tolist())
    if not len(mean):
        return Adaptation(calibration)
    weight = HEAD_PRIOR * head.detach() / length * calibration.temperature
    return Adaptation(calibration, (weight, -weight @ mean))


def fold_of_each(groups: np.ndarray) -> np.ndarray:
    return np.unique(groups, return_inverse=True)[1] % FOLDS


def out_of_fold(frames: Labeled, old: Calibration, moves_head: bool) -> np.ndarray:
    """Each frame's probabilities, by a fit to the other folds' groups."""
    folds = fold_of_each(frames.groups)
    probabilities = np.zeros((len(folds), frames.logits.shape[2]))
    for fold in np.unique(folds):
        fitted = fit_logits(frames[folds != fold], old, moves_head)
        probabilities[folds == fold] = fitted.probabilities(frames[folds == fold])
    return probabilities


def head_helps(frames: Labeled, old: Calibration) -> bool:
    if frames.features is None or len(set(frames.groups)) < FEWEST_GROUPS:
        return False
    kept, moved = (out_of_fold(frames, old, moves_head) for moves_head in (False, True))
    lowers_loss = balanced_loss(moved, frames.labels) < (1 - LOSS_GAIN) * balanced_loss(kept, frames.labels)
    gain = balanced_accuracy(moved, frames.labels) - balanced_accuracy(kept, frames.labels)
    return lowers_loss and gain >= ACCURACY_GAIN


def t_quantile(share: float, degrees: int) -> float:
    """Of Student's distribution. With t = sqrt(degrees) * tan(angle), its density is cos(angle) ** (degrees - 1)."""
    angles = np.linspace(-np.pi / 2, np.pi / 2, 100_001)
    cumulative = np.cumsum(np.cos(angles) ** (degrees - 1))
    return float(np.sqrt(degrees) * np.tan(np.interp(share, cumulative / cumulative[-1], angles)))


def threshold_for_new_patients(scores: np.ndarray, labels: np.ndarray, groups: np.ndarray, sensitivity: float) -> float:
    """One patient's lesions are alike, so a threshold that just flags those of a few patients misses the next one's.

    It is lowered to a prediction bound for a new lesion of the lowest-scoring class, in log-odds.
    """
    threshold = fit_threshold(scores, sensitivity)
    _, classes, counts = np.unique(labels, return_inverse=True, return_counts=True)
    if not (degrees := len(scores) - len(counts)):
        return threshold
    scores = scores.clip(1e-300, 1 - 1e-15)
    log_odds = np.log(scores) - np.log1p(-scores)
    means = np.bincount(classes, log_odds) / counts
    variance = np.square(log_odds - means[classes]).sum() / degrees
    spread = np.sqrt(variance * (1 + 1 / len(set(groups))))  # the mean is only as certain as the groups are many
    bound = means.min() - t_quantile(min(sensitivity, HIGHEST_SENSITIVITY), degrees) * spread
    return min(threshold, float(np.exp(-np.logaddexp(0, -bound))))


def carried_threshold(before: np.ndarray, old: Calibration, new: Calibration, classes: list[str]) -> float:
    """The new score of a frame that just reached the old threshold, with the classes in their usual proportions."""
    usual = before.mean(0).clip(min=1e-300)
    is_normal = np.isin(classes, old.normal)
    shares = np.where(is_normal, (1 - old.threshold) / usual[is_normal].sum(), old.threshold / usual[~is_normal].sum())
    logits = (torch.from_numpy(usual * shares).log() - torch.tensor(old.biases or 0.0)) * old.temperature
    return float(new.scores(new.apply(logits).softmax(0).numpy(), classes))


def adapt(frames: Labeled, old: Calibration, classes: list[str], keeps_flags: bool) -> Adaptation:
    """`old` has the wanted sensitivity. With `keeps_flags`, the threshold may fall but not rise."""
    moves_head = head_helps(frames, old)
    fitted = fit_logits(frames, old, moves_head)
    new = fitted.calibration
    # A moved head is too sure of the frames that it was fitted on.
    probabilities = out_of_fold(frames, old, moves_head) if moves_head else fitted.probabilities(frames)
    is_lesion = ~np.isin(np.array(classes)[frames.labels], old.normal)
    carried = carried_threshold(Adaptation(old).probabilities(frames), old, new, classes)
    new.threshold = carried
    if is_lesion.any():
        scores = new.scores(probabilities[is_lesion], classes)
        lesions = frames[is_lesion]
        new.threshold = threshold_for_new_patients(scores, lesions.labels.numpy(), lesions.groups, old.sensitivity)
    if keeps_flags:
        new.threshold = min(new.threshold, carried)
    return fitted
