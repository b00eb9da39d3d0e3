"""Which classes are no finding."""

import pytest

from evaluation.results.normal import normal_classes


@pytest.mark.parametrize("other", ["AbNormal", "ab-normal", "Ab_Normal", "abnormal", "NonNormal", "not normal"])
@pytest.mark.parametrize("normal", ["Normal", "normal-z-line", "NormalMucosa", "Lab normal"])
def test_a_negated_normal_is_a_finding(other, normal):
    assert normal_classes([other, normal, "polyp"], None) == [normal]
