"""Fitting a model to a few local labels: a factor on its logits, a bias for each class, and its threshold."""

from dataclasses import dataclass, replace

import numpy as np

from .calibration import Calibration, fit_threshold, fold_of_each, log_softmax

# Each change has a normal prior about the old model, with this standard deviation, so few labels change little.
SCALE_PRIOR = 0.3  # of the logarithm of the factor on the logits
BIAS_PRIOR = 0.5
HIGHEST_SENSITIVITY = 0.995  # for the prediction bound, which would be infinite at 1
EVEN_ODDS = 0.5  # the threshold of a model that has none, as in `screen`


@dataclass
class Labeled:
    """The local frames, as the model sees them."""

    classes: list[str]
    logits: np.ndarray  # [N, classes], before calibration
    labels: np.ndarray  # [N]: places in `classes`
    groups: np.ndarray

    def __getitem__(self, rows: np.ndarray) -> "Labeled":
        return Labeled(self.classes, self.logits[rows], self.labels[rows], self.groups[rows])


def calibrated(logits: np.ndarray, calibration: Calibration) -> np.ndarray:
    """The probabilities."""
    return np.exp(log_softmax(logits / calibration.temperature + np.array(calibration.biases or 0.0)))


def old_calibration(own: Calibration | None, normal: list[str], sensitivity: float) -> Calibration:
    """The model's own, with the wanted sensitivity. A threshold for other normal classes is of no use."""
    old = Calibration(1.0, EVEN_ODDS, normal, sensitivity, on="local")
    if own:
        old.temperature = own.temperature
        old.biases = own.biases
        old.threshold = own.threshold if own.normal == normal else EVEN_ODDS
    return old


def fit_logits(frames: Labeled, old: Calibration) -> Calibration:
    """The most probable factor and biases under their priors. Each class counts alike, whatever its share."""
    import torch

    logits = old.apply(torch.from_numpy(frames.logits))
    labels = torch.from_numpy(frames.labels)
    counts = labels.bincount()
    weights = len(labels) / counts.count_nonzero() / counts[labels].double()
    scale = logits.new_zeros(1, requires_grad=True)
    biases = logits.new_zeros(len(frames.classes), requires_grad=True)
    optimizer = torch.optim.LBFGS([scale, biases], max_iter=200, history_size=10, line_search_fn="strong_wolfe")

    def objective() -> torch.Tensor:
        optimizer.zero_grad()
        changed = (SCALE_PRIOR * scale).exp() * logits + BIAS_PRIOR * biases
        loss = weights @ torch.nn.functional.cross_entropy(changed, labels, reduction="none")
        loss = loss + (scale.square().sum() + biases.square().sum()) / 2
        loss.backward()
        return loss.detach()

    optimizer.step(objective)
    factor = float((SCALE_PRIOR * scale.detach()).exp())
    new_biases = factor * np.array(old.biases or 0.0) + BIAS_PRIOR * biases.detach().numpy()
    return replace(old, temperature=old.temperature / factor, biases=new_biases.tolist())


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


def carried_threshold(frames: Labeled, old: Calibration, new: Calibration) -> float:
    """The new score of a frame that just reached the old threshold, with the classes in their usual proportions."""
    usual = calibrated(frames.logits, old).mean(0).clip(min=1e-300)
    is_normal = np.isin(frames.classes, old.normal)
    shares = np.where(is_normal, (1 - old.threshold) / usual[is_normal].sum(), old.threshold / usual[~is_normal].sum())
    logits = (np.log((usual * shares).clip(min=1e-300)) - np.array(old.biases or 0.0)) * old.temperature
    return float(new.scores(calibrated(logits, new), frames.classes))


def adapt(frames: Labeled, old: Calibration, keeps_flags: bool) -> Calibration:
    """`old` has the wanted sensitivity. With `keeps_flags`, the threshold may fall but not rise."""
    new = fit_logits(frames, old)
    new.threshold = carried = carried_threshold(frames, old, new)
    lesions = frames[~np.isin(frames.classes, old.normal)[frames.labels]]
    if len(lesions.labels):
        scores = new.scores(calibrated(lesions.logits, new), frames.classes)
        new.threshold = threshold_for_new_patients(scores, lesions.labels, lesions.groups, old.sensitivity)
    if keeps_flags:
        new.threshold = min(new.threshold, carried)
    return new


def cross_validate(frames: Labeled, old: Calibration, keeps_flags: bool) -> tuple[np.ndarray, np.ndarray]:
    """Each frame's probabilities and flag, by a whole adaptation to the other folds."""
    folds = fold_of_each(frames.groups)
    probabilities = np.zeros(frames.logits.shape)
    flags = np.zeros(len(folds), bool)
    for fold in np.unique(folds):
        is_tested = folds == fold
        fitted = adapt(frames[~is_tested], old, keeps_flags)
        probabilities[is_tested] = calibrated(frames.logits[is_tested], fitted)
        flags[is_tested] = fitted.flags(probabilities[is_tested], frames.classes)
    return probabilities, flags
