"""Lesion against normal at a threshold."""

from xml.etree import ElementTree

import numpy as np
import pytest
from reporting import compared, notices, reported
from support import cli, read_csv, write_csv

from datasets import UserError

RATES = ("sensitivity", "specificity")


def test_the_rates_are_counted_by_hand_and_their_intervals_are_over_groups(tmp_path, capsys):
    """Of 50 groups of 20 lesions of two classes, 10 are missed: 50 independent cases, not 1,000."""
    rows = [[["ulcer", "blood"][i % 2], f"g{i // 20}", int(i >= 200)] for i in range(1000)]
    rows += [[["clean", "pylorus"][i % 2], f"g{i % 50}", int(i < 7)] for i in range(100)]
    rows = [["label", "predicted", "group", "flagged"], *([row[0], *row] for row in rows)]
    point = reported(capsys, write_csv(tmp_path / "p.csv", rows), "--normal", "clean,pylorus")["operating_point"]
    assert [point[key] for key in (*RATES, "lesion_images", "normal_images")] == [0.8, 0.93, 1000, 100]
    low, high = point["sensitivity_interval"]
    assert low < 0.8 < high and high - low == pytest.approx(2 * 1.96 * np.sqrt(0.8 * 0.2 / 50), rel=0.12)


@pytest.mark.parametrize("p_polyp, specificity", [(0.1, 1), (0.9, 0)])
def test_a_class_without_images_has_no_rate(tmp_path, capsys, p_polyp, specificity):
    table = write_csv(tmp_path / "p.csv", [["label", "p_polyp", "p_normal"], *[["normal", p_polyp, 1 - p_polyp]] * 10])
    point = reported(capsys, table, "--threshold", 0.5)["operating_point"]
    assert point["sensitivity"] is point["sensitivity_interval"] is point["auroc"] is None
    assert point["specificity"] == specificity and point["specificity_interval"]


CLASSES = ["blood", "normal mucosa", "pylorus", "ulcer"]


def scored_table(path, seed=0, threshold=None, normal=("normal mucosa",)):
    """With a threshold, it has the columns of a calibrated model. Returns it, the labels and the lesion scores."""
    rng = np.random.default_rng(seed)
    labels = np.arange(400) % 4
    p = np.exp(rng.normal(0, 1, (400, 4)) + np.eye(4)[labels])
    p /= p.sum(1, keepdims=True)
    scores = 1 - p[:, np.isin(CLASSES, normal)].sum(1)
    rows = [["filename", "label", "group", *(f"p_{name}" for name in CLASSES)]]
    rows += [[f"{i}.png", CLASSES[labels[i]], f"g{i // 10}", *p[i].tolist()] for i in range(400)]
    if threshold is not None:
        more = [["score", "flagged"], *([score, int(score >= threshold)] for score in scores.tolist())]
        rows = [row + cells for row, cells in zip(rows, more, strict=True)]
    return write_csv(path, rows), ~np.isin(np.take(CLASSES, labels), normal), scores


def rates(is_lesion, scores, threshold):
    return pytest.approx([np.mean(scores[is_lesion] >= threshold), np.mean(scores[~is_lesion] < threshold)])


def test_a_threshold_decides_and_not_the_predicted_class(tmp_path, capsys):
    table, is_lesion, scores = scored_table(tmp_path / "p.csv", normal=("normal mucosa", "pylorus"))
    assert "operating_point" not in reported(capsys, table)
    point = reported(capsys, table, "--threshold", 0.3, "--normal", "Normal Mucosa, pylorus")["operating_point"]
    assert [point["sensitivity"], point["specificity"]] == rates(is_lesion, scores, 0.3) and point["threshold"] == 0.3
    assert point["specificity_interval"][0] < point["specificity"] < point["specificity_interval"][1]
    only_mucosa = reported(capsys, table, "--threshold", 0.3, "--normal", "normal mucosa")["operating_point"]
    assert only_mucosa["lesion_images"] == 300


def test_a_score_that_equals_the_threshold_is_flagged(tmp_path, capsys):
    table = write_csv(tmp_path / "p.csv", [["label", "p_polyp"], ["polyp", 0.25], ["normal", 0.125]])
    point = reported(capsys, table, "--threshold", 0.25)["operating_point"]
    assert (point["sensitivity"], point["specificity"]) == (1, 1)


def test_a_calibrated_models_table_tells_its_normal_classes_and_bounds_its_threshold(tmp_path, capsys):
    table, is_lesion, scores = scored_table(tmp_path / "p.csv", threshold=0.4, normal=("normal mucosa", "pylorus"))
    point = reported(capsys, table)["operating_point"]
    assert point["normal"] == ["normal mucosa", "pylorus"]
    assert [point["sensitivity"], point["specificity"]] == rates(is_lesion, scores, 0.4)
    assert point["threshold_between"] == [scores[scores < 0.4].max(), point["threshold"]]
    assert point["threshold"] == scores[scores >= 0.4].min()
    other = reported(capsys, table, "--threshold", 0.6)["operating_point"]
    assert [other["sensitivity"], other["specificity"]] == rates(is_lesion, scores, 0.6)


@pytest.mark.parametrize("yes, no", [(1, 0), ("TRUE", "FALSE"), ("1.0", "0.0"), ("Yes", "no")])
def test_flags_alone_give_a_point_with_no_threshold(tmp_path, capsys, yes, no):
    rows = [["polyp", "normal", yes], ["polyp", "normal", no], ["normal", "normal", no]]
    scores = reported(capsys, write_csv(tmp_path / "p.csv", [["label", "predicted", "Flagged"], *rows]))
    assert [scores["operating_point"][key] for key in ("threshold", "sensitivity", "specificity")] == [None, 0.5, 1]


def test_flags_that_no_threshold_gives_have_none(tmp_path, capsys):
    rows = [["label", "predicted", "score", "flagged"], ["polyp", "polyp", 0.2, 1], ["normal", "normal", 0.3, 0]]
    assert reported(capsys, write_csv(tmp_path / "p.csv", rows))["operating_point"]["threshold"] is None


@pytest.mark.parametrize(
    "labels, flags, kind", [("ab", "10", "no_normal"), (["a", "normal"], ["1", "?"], "flags_unread")]
)
def test_a_column_flagged_that_cannot_be_scored_is_said_to_be_so(tmp_path, capsys, labels, flags, kind):
    table = write_csv(tmp_path / "p.csv", [["label", "predicted", "flagged"], *zip(labels, labels, flags, strict=True)])
    scores = reported(capsys, table)
    assert scores["accuracy"] == 1 and "operating_point" not in scores and kind in notices(scores)


@pytest.mark.parametrize("command", ["report", "compare"])
@pytest.mark.parametrize(
    "flags, message",
    [
        ("--threshold 0.5", "No class is a normal one"),
        ("--threshold 0.5 --normal a", "needs probabilities"),
        ("--threshold 0.5 --normal c", "--normal names c"),
        ("--normal a", "--normal needs --threshold"),
    ],
)
def test_a_threshold_that_cannot_be_used_is_refused(tmp_path, capsys, command, flags, message):
    table = write_csv(tmp_path / "p.csv", [["filename", "label", "predicted"], "1aa", "2bb"])
    with pytest.raises(UserError, match=message):
        cli(capsys, command, table, *flags.split())


def test_the_point_is_marked_on_the_curve_of_lesion_against_normal(tmp_path, capsys):
    table, is_lesion, scores = scored_table(tmp_path / "p.csv", threshold=0.7)
    point = reported(capsys, table, "--figures", tmp_path)["operating_point"]
    alarms, hits, _ = pytest.importorskip("sklearn.metrics").roc_curve(is_lesion, scores, drop_intermediate=False)
    drawn = [
        [float(row["false_positive_rate"]), float(row["sensitivity"])] for row in read_csv(tmp_path / "roc_lesion.csv")
    ]
    np.testing.assert_allclose(drawn, np.column_stack([alarms, hits]))
    svg = ElementTree.parse(tmp_path / "roc_lesion.svg").getroot()
    ring = next(mark for mark in svg if mark.get("class") == "mark")
    zero, one = ([mark for mark in svg if mark.text == tick] for tick in "01")  # along the bottom, and then the side
    specificity = np.interp(float(ring.get("cx")), [float(one[0].get("x")), float(zero[0].get("x"))], [1, 0])
    sensitivity = np.interp(float(ring.get("cy")) + 3.5, [float(one[1].get("y")), float(zero[1].get("y"))], [1, 0])
    assert [sensitivity, specificity] == pytest.approx([point["sensitivity"], point["specificity"]], abs=0.001)
    assert "specificity" in svg.itertext() and 'class="mark"' in (tmp_path / "p.html").read_text("utf-8")


@pytest.mark.parametrize("metric", ["sensitivity", "specificity"])
def test_compare_ranks_each_table_at_its_own_flags_as_report_scores_it(tmp_path, capsys, metric):
    tables = [scored_table(tmp_path / f"{t}.csv", threshold=t)[0] for t in (0.5, 0.7)]
    rows, points = (
        compared(capsys, *tables, "--metric", metric),
        [reported(capsys, t)["operating_point"] for t in tables],
    )
    for row, point in zip(rows, points, strict=True):
        assert [float(row[key]) for key in ("threshold", *RATES)] == [point[key] for key in ("threshold", *RATES)]
        for key in ("metric", metric):
            assert [float(row[f"{key}_low"]), float(row[f"{key}_high"])] == pytest.approx(point[f"{metric}_interval"])
    low, difference, high = (float(rows[1][f"difference{end}"]) for end in ("_low", "", "_high"))
    assert difference == pytest.approx(points[1][metric] - points[0][metric]) and low < difference < high
    assert high < 0 if metric == "sensitivity" else low > 0  # a higher threshold can only flag fewer


def test_compare_names_a_row_without_an_operating_point(tmp_path, capsys):
    plain, flagged = scored_table(tmp_path / "plain.csv")[0], scored_table(tmp_path / "flagged.csv", threshold=0.5)[0]
    assert [bool(row["sensitivity"]) for row in compared(capsys, plain, flagged)] == [False, True]
    with pytest.raises(UserError, match="plain has no sensitivity. That needs --threshold"):
        compared(capsys, plain, flagged, "--metric", "sensitivity")
    other = scored_table(tmp_path / "other.csv", threshold=0.5, normal=["pylorus"])[0]
    with pytest.raises(UserError, match="other classes as normal"):
        compared(capsys, flagged, other, "--metric", "sensitivity")


def test_compare_gives_a_rate_in_each_fold(folds, capsys):
    (row,) = compared(capsys, folds, "--threshold", 0.7, "--metric", "specificity", "--per-fold")
    for fold in range(5):
        normal = [r for r in read_csv(folds / f"fold{fold}/predictions.csv") if r["label"] == "normal"]
        assert float(row[f"fold{fold}"]) == pytest.approx(np.mean([float(r["p_normal"]) > 0.3 for r in normal]))
