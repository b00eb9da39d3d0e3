"""Lesion against normal at a threshold."""

import numpy as np
import pytest

from evaluation.results.operating import format_operating_point, operating_point
from evaluation.results.tables import Prediction


def test_the_rates_are_counted_by_hand_and_their_intervals_are_over_groups():
    """Of 50 groups of 20 lesions of two classes, 10 are missed: 50 independent cases, not 1,000."""
    rows = [Prediction(f"{i}", ["ulcer", "blood"][i % 2], f"g{i // 20}", "", {}, None) for i in range(1000)]
    rows += [Prediction(f"n{i}", ["clean", "pylorus"][i % 2], f"g{i % 50}", "", {}, None) for i in range(100)]
    point = operating_point(
        rows, [i >= 200 for i in range(1000)] + [True] * 7 + [False] * 93, ["clean", "pylorus"], 0.3
    )
    assert (point["threshold"], point["sensitivity"], point["specificity"]) == (0.3, 0.8, 0.93)
    low, high = point["sensitivity_interval"]
    assert low < 0.8 < high and high - low == pytest.approx(2 * 1.96 * np.sqrt(0.8 * 0.2 / 50), rel=0.12)
    said = format_operating_point(point)
    assert "800 of 1,000 lesion images are flagged" in said and "93 of 100 normal images are not flagged" in said


def test_a_side_without_images_has_no_rate():
    rows = [Prediction(f"{i}", "normal", "", "", {}, None) for i in range(10)]
    for flagged, specificity in [([False] * 10, 1), ([True] * 10, 0)]:
        point = operating_point(rows, flagged, ["normal"], 0.5)
        assert point["sensitivity"] is point["sensitivity_interval"] is None and point["specificity"] == specificity
        assert point["specificity_interval"] and "there is no lesion image" in format_operating_point(point)
