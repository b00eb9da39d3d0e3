"""How often the 95% intervals hold a known truth, in simulated test sets.

    python benchmarks/intervals.py [--trials 400]

Groups vary in size and in how hard they are: a model that is right on about 85% of images misses some groups wholly.
The truth is the score on thousands of such groups pooled.
"""

import argparse
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from evaluation.results.comparison import mean_draws, seed_scores  # noqa: E402
from evaluation.results.estimates import point_scores, scores_with_intervals  # noqa: E402
from evaluation.results.operating import CLINICAL, count_flags, draw_clinical, flag  # noqa: E402
from evaluation.results.scores import TestSet, join  # noqa: E402
from evaluation.results.statistics import PAIRED_SCALE, Interval, difference_draws, interval  # noqa: E402

DESIGNS = {"balanced": 2, "95% normal": 2, "classes in 1 to 3 groups": 4}  # with their numbers of classes
NORMAL = ("0",)
THRESHOLD = 0.3
PREVALENCE = 0.02  # for assumed_ppv and assumed_npv
KEYS = ["accuracy", "balanced_accuracy", "macro_f1", "mcc", "auroc", "average_precision"]


def simulate(design: str, groups: int, rng: np.random.Generator) -> list[TestSet]:
    """One test set's predictions by two models, of which the second is a little better."""

    def size(typical: int) -> int:
        return 1 + int(rng.lognormal(np.log(typical), 0.6))

    classes = DESIGNS[design]
    if design == "balanced":
        cells = [(group, group % 2, size(20)) for group in range(groups)]
    else:
        cells = [(group, 0, size(30)) for group in range(groups)]
        for label in range(1, classes):
            carriers = max(2, groups // 3) if classes == 2 else rng.integers(1, 4)
            cells += [(group, label, size(4 if classes == 2 else 8)) for group in rng.permutation(groups)[:carriers]]
    models: list[list[np.ndarray]] = [[], []]
    for _, label, count in cells:
        ease = rng.normal(0, 1.3)
        noise = rng.normal(0, 0.9, (count, classes))
        for skill, parts in zip((2.0, 2.4), models, strict=True):
            logits = noise + rng.normal(0, 0.4, noise.shape)
            logits += (skill + ease + rng.normal(0, 0.6)) * np.eye(classes)[label]
            parts.append(np.exp(logits) / np.exp(logits).sum(1, keepdims=True))
    names = [str(label) for label in range(classes)]
    owners, labels, counts = np.array(cells).T
    ids = np.array([f"g{group}" for group in owners]).repeat(counts)
    tests = []
    for p in map(np.vstack, models):
        by_class = dict(zip(names, p.T, strict=True))
        test = TestSet(np.take(names, labels).repeat(counts), np.take(names, p.argmax(1)), ids, by_class)
        tests.append(flag(test, NORMAL, THRESHOLD))
    return tests


def paired_intervals(pair: list[TestSet]) -> dict[str, Interval | None]:
    """Of the second model's scores less the first's, from the draws that `compare` makes."""
    first, second = map(seed_scores, pair)
    first_draws, second_draws = (mean_draws([test], test.groups, False, PAIRED_SCALE) for test in pair)
    return {
        name: interval(difference_draws(second_draws.get(key), first_draws.get(key)), second[key] - first[key])
        for name, key in {"difference": "balanced_accuracy", "sensitivity_difference": "sensitivity"}.items()
    }


def true_scores(design: str, groups: int, rng: np.random.Generator) -> dict[str, float]:
    pool = [simulate(design, groups, rng) for _ in range(max(6000 // groups, 0 if DESIGNS[design] == 2 else 300))]
    pair = [join(drawn[model] for drawn in pool) for model in (0, 1)]
    scores, better_scores = map(point_scores, pair)
    point, better_point = map(count_flags, pair)
    truth = {key: getattr(scores, key) for key in KEYS}
    truth |= {rate: getattr(point, rate) for rate in CLINICAL}
    assumed = count_flags(pair[0], PREVALENCE)
    truth |= {"assumed_ppv": assumed.ppv, "assumed_npv": assumed.npv}
    truth["recall"] = scores.per_class["1"].recall
    truth["difference"] = better_scores.balanced_accuracy - scores.balanced_accuracy
    truth["sensitivity_difference"] = better_point.sensitivity - truth["sensitivity"]
    return truth


def coverage(design: str, groups: int, trials: int) -> dict[str, tuple[float, float, float]]:
    """For each score: the share of trials that gave an interval, the share of those that held the truth, its width."""
    rng = np.random.default_rng(groups)
    truth = true_scores(design, groups, rng)
    found = defaultdict(list)
    for _ in range(trials):
        pair = simulate(design, groups, rng)
        scores = scores_with_intervals(pair[0])
        for key in KEYS:
            found[key].append(scores.intervals[key])
        found["recall"].append(scores.per_class["1"].recall_interval)
        for rate in CLINICAL:
            found[rate].append(scores.operating_point.estimate(rate)[1])
        assumed = count_flags(pair[0], PREVALENCE)
        draws = draw_clinical(pair[0], prevalence=PREVALENCE)
        for key in ("ppv", "npv"):
            found[f"assumed_{key}"].append(interval(draws.get(key), getattr(assumed, key)))
        for key, bounds in paired_intervals(pair).items():
            found[key].append(bounds)
    result = {}
    for key, intervals in found.items():
        low, high = np.array([bounds for bounds in intervals if bounds]).T
        result[key] = len(low) / trials, np.mean((low <= truth[key]) & (truth[key] <= high)), np.mean(high - low)
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--trials", type=int, default=400)
    trials = parser.parse_args().trials
    print("Coverage (mean width), and the share of trials with an interval where that is not all")
    for design in DESIGNS:
        for groups in (6, 20, 100):
            cells = [
                f"{key} {held:.0%} ({width:.2f})" + (f" in {given:.0%}" if given < 1 else "")
                for key, (given, held, width) in coverage(design, groups, trials).items()
            ]
            print(f"{design}, {groups} groups: {'; '.join(cells)}", flush=True)


if __name__ == "__main__":
    main()
