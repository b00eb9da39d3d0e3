"""The benchmarks of findings and organs measure what they say."""

import itertools

import examinations
import numpy as np
import organs
import pytest

from evaluation.screening.truth import Lesion


@pytest.mark.parametrize("seed", range(10))
def test_the_best_possible_count_is_that_of_brute_force(seed):
    rng = np.random.default_rng(seed)
    lesions = [Lesion(first, first + rng.integers(5), "") for first in rng.integers(15, size=8)]
    for peaks in (1, 2, 3):
        choices = itertools.combinations(range(20), peaks)
        most = max(sum(any(a <= peak <= b for peak in chosen) for a, b, _ in lesions) for chosen in choices)
        assert examinations.best_possible(lesions, peaks) == most


def test_an_assembled_examination_bleeds_where_its_timeline_has_a_lesion():
    fold = {"bleeding": np.tile([0.99, 0.01], (9, 1)), "normal": np.tile([0.3, 0.7], (7, 1))}
    timeline = [Lesion(3, 199, "colon"), Lesion(10, 11, "ulcer"), Lesion(15, 15, "blood"), Lesion(90, 90, "polyp")]
    p = examinations.assemble("1", timeline, fold).probabilities
    assert len(p) == 200 and np.flatnonzero(p[:, 0] > 0.5).tolist() == [10, 11, 15, 90]
    assert [mark.peak for mark in examinations.findings_of(p, 0.2)] == [10, 90]


@pytest.mark.parametrize("neighbours_only", [False, True])
def test_the_simulated_model_is_wrong_on_a_fifth_of_the_frames(neighbours_only):
    truth = np.repeat(range(5), 20_000)
    errors = organs.simulate(truth, np.random.default_rng(0), neighbours_only).argmax(1) - truth
    assert np.mean(errors != 0) == pytest.approx(0.2, abs=0.02) and abs(errors).max() == (1 if neighbours_only else 4)
