"""The rule that turns scores into findings."""

import numpy as np
import pytest

from evaluation.screening.examination import Examination, FrameTable
from evaluation.screening.findings import extract_findings


def found(scores, threshold=0.5, kinds=None, gap=20, numbers=None, normal=None):
    """Each frame's score lies in the one of ten classes that `kinds` gives it."""
    scores = np.asarray(scores, float)
    kinds = np.zeros(len(scores), int) if kinds is None else kinds
    numbers = np.arange(len(scores)) if numbers is None else numbers
    probabilities = np.column_stack([np.eye(10)[kinds] * scores[:, None], 1 - scores if normal is None else normal])
    frames = FrameTable([], numbers, numbers, probabilities)
    return extract_findings(Examination(frames, [*"abcdefghij", "normal"], ["normal"], "", threshold), gap)


def spans(*given, **options):
    return [(finding.first, finding.last, finding.peak) for finding in found(*given, **options)]


@pytest.mark.parametrize("seed", range(10))
def test_eight_lesions_on_a_background_above_the_threshold_are_eight_findings(seed):
    rng = np.random.default_rng(seed)
    wandering = np.sin(np.arange(289) / rng.uniform(2, 8) + rng.uniform(0, 7)) if seed % 2 else rng.uniform(-1, 1, 289)
    scores, starts = 0.35 + 0.25 * wandering, range(35, 275, 30)
    for start in starts:
        scores[start : start + rng.integers(1, 9)] = 0.99
    assert [peak for _, _, peak in spans(scores, 0.15)] == list(starts)


@pytest.mark.parametrize(
    "peak, dip, length, threshold, wanted",
    [
        (0.99, 0.1, 20, 0.5, 1),  # too short for a dip
        (0.99, 0.1, 21, 0.5, 2),
        (0.51, 0.49, 21, 0.5, 2),  # below the threshold, any dip is one
        (0.99, 0.7, 21, 0.5, 2),
        (0.9, 0.6, 21, 0.5, 1),  # odds of 9 and 1.5
        (0.999999, 0.9, 21, 0.5, 1),  # the model is sure throughout
        (0.999999, 0.9, 21, 0.85, 2),
        (1.0, 0.9999, 21, 1.0, 2),
        (0.5, 0.0, 21, 0.0, 2),
    ],
)
def test_what_is_a_dip(peak, dip, length, threshold, wanted):
    assert len(found([peak, *[dip] * length, peak], threshold)) == wanted


def peaks_by_definition(numbers, scores, threshold, gap):
    """The frames that a dip parts from every higher one. No scores are equal."""
    odds = np.zeros(numbers[-1] + 1)
    odds[numbers] = np.where(scores >= threshold, scores / (1 - scores), 0)
    sure = 2.5 * max(1, threshold / (1 - threshold))

    def has_dip(frame, other):
        first, last = sorted((frame, other))
        windows = (odds[start : start + gap + 1] for start in range(first + 1, last - gap))
        return any(window.max() <= min(odds[frame] / 10, sure) for window in windows)

    return [n for n in np.flatnonzero(odds) if all(has_dip(n, other) for other in np.flatnonzero(odds > odds[n]))]


@pytest.mark.parametrize("seed", range(40))
def test_the_findings_are_those_of_the_definition_and_share_out_the_suspicious_frames(seed):
    rng = np.random.default_rng(seed)
    scores, numbers = 1 / (1 + np.exp(rng.normal(0, 3, 60))), np.cumsum(rng.choice([1, 1, 1, 2, 5], 60))
    threshold, gap = rng.choice([0.01, 0.15, 0.5, 0.8]), rng.integers(4)
    findings = found(scores, threshold, gap=gap, numbers=numbers)
    peaks = [finding.peak for finding in findings]
    assert sorted(numbers[peaks]) == peaks_by_definition(numbers, scores, threshold, gap)
    assert sorted(row for finding in findings for row in finding.rows) == np.flatnonzero(scores >= threshold).tolist()
    assert (np.diff(scores[peaks]) < 0).all()


@pytest.mark.parametrize("seed", range(10))
def test_one_frame_survives_and_a_flickering_stretch_is_one_finding_or_two(seed):
    rng = np.random.default_rng(seed)
    scores = rng.uniform(0, 0.3, 3000)
    scores[1000:1900] = rng.uniform(0.6, 0.9, 900) * (rng.random(900) > 0.3)
    for start in range(1030, 1880, 80):
        scores[start : start + 10] = 0.1
    scores[[500, 2500]] = 0.95, 0.51
    first, *stretch, last = spans(scores)
    assert (first, last) == ((500, 500, 500), (2500, 2500, 2500)) and len(stretch) in (1, 2)
    assert stretch[0][2] == 1000 + scores[1000:1900].argmax()


def test_one_long_bleed_is_one_finding_however_its_log_odds_swing():
    log_odds = 9 + 8 * np.sin(np.arange(11_000) / 15)
    assert len(found(1 / (1 + np.exp(-log_odds)))) == 1


def test_saturated_scores_are_ranked_by_their_log_odds():
    normal = np.ones(200)
    normal[[10, 11, 60, 120, 180]] = 1e-20, 1e-25, 1e-30, 1e-18, 0
    assert set(1 - normal) == {0, 1}
    assert [finding.peak for finding in found(1 - normal, normal=normal)] == [180, 60, 11, 120]


def test_close_lesions_of_different_classes_stay_apart_and_strays_are_one_finding():
    scores, kinds = np.zeros(1000), np.zeros(1000, int)
    scores[10:25], kinds[15:20], kinds[20:25], scores[100:900], kinds[500] = 0.9, 1, 2, 0.8, 1
    assert [span[:2] for span in spans(scores, kinds=kinds)] == [(10, 14), (15, 19), (20, 24), (100, 899), (500, 500)]
    kinds[150:850:50], kinds[223:227] = 1, 2
    assert [span[:2] for span in spans(scores, kinds=kinds)][3:] == [(100, 899), (150, 800), (223, 226)]


@pytest.mark.parametrize("classes, others", [(3, 0.15), (10, 0.15), (3, 0.67)])
def test_a_stretch_that_wavers_among_many_classes_is_two_findings_at_most(classes, others):
    rng = np.random.default_rng(0)
    kinds = rng.integers(1, classes, 900) * (rng.random(900) < others)
    assert len(found(0.9 * (rng.random(900) > 0.4), kinds=kinds)) <= 2
