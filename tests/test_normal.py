"""Which classes are no finding."""

import pytest
from support import cli, read_csv, read_json, write_csv

from datasets import UserError
from evaluation.results.normal import normal_classes


@pytest.mark.parametrize("other", ["AbNormal", "ab-normal", "Ab_Normal", "abnormal", "NonNormal", "not normal"])
@pytest.mark.parametrize("normal", ["Normal", "normal-z-line", "NormalMucosa", "Lab normal"])
def test_a_negated_normal_is_a_finding(other, normal):
    assert normal_classes([other, normal, "polyp"], None) == [normal]


@pytest.mark.parametrize(
    "normal, findings",
    [
        (
            "Normal clean mucosa,Pylorus,Reduced Mucosal View,Ampulla of vater,Ileo-cecal valve",
            "Blood - fresh,Foreign Body,Erythema",
        ),
        (
            "cecum,ileum,pylorus,z-line,retroflex-rectum,retroflex-stomach,bbps-0-1,bbps-2-3,impacted-stool",
            "polyps,esophagitis-a,barretts,dyed-resection-margins,ulcerative-colitis-grade-1",
        ),
        ("normal,bubbles,dirt,no view,reduced view,good view,small intestine,Oesophagus", "colon polyp,esophagitis"),
        ("normal", "pylorus"),
    ],
)
def test_landmarks_and_views_are_no_findings_unless_there_is_no_other(normal, findings):
    assert normal_classes(f"{findings},{normal}".split(","), None) == normal.split(",")


def test_a_landmark_does_not_stand_in_for_a_normal_class_of_another_name():
    with pytest.raises(UserError, match="--normal"):
        normal_classes(["healthy", "pylorus", "polyp"], None)


def test_a_screen_lists_and_counts_landmarks_and_views_only_if_asked_and_then_keeps_them(tmp_path, capsys):
    classes = ["Normal clean mucosa", "Pylorus", "Reduced Mucosal View", "Ulcer"]
    shown = {10: "Pylorus", 50: "Reduced Mucosal View", 90: "Ulcer"}
    rows = [[f"{n}.jpg", *(int(name == shown.get(n, classes[0])) for name in classes)] for n in range(100)]
    table = write_csv(tmp_path / "t.csv", [["filename", *(f"p_{name}" for name in classes)], *rows])
    truth = write_csv(tmp_path / "truth.csv", [["filename", "label"], *([f"{n}.jpg", shown[n]] for n in shown)])

    def found(out, *words):
        cli(capsys, "screen", *words, "--truth", truth, "--out", tmp_path / out)
        listed = [row["class"] for row in read_csv(tmp_path / out / "findings.csv")]
        assert read_json(tmp_path / out / "metrics.json")["lesions"] == len(listed)
        return listed

    assert found("a", table) == ["Ulcer"]
    assert found("b", table, "--normal", classes[0]) == found("c", tmp_path / "b/frames.csv") == classes[1:]
