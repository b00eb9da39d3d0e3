"""Scores against scikit-learn and hand calculations, and the reading of predictions tables."""

import numpy as np
import pytest
from reporting import compared, notices, reported
from support import write_csv

import evaluate
from datasets import UserError


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("seed", range(12))
def test_every_score_matches_scikit_learn(tmp_path, capsys, seed):
    metrics = pytest.importorskip("sklearn.metrics")
    rng = np.random.default_rng(seed)
    count, classes = rng.integers(2, 200), rng.integers(3, 8)
    labels = rng.choice(rng.permutation(classes)[: rng.integers(1, classes + 1)], count)  # some classes are absent
    weights = rng.integers(1, 5, (count, classes)) + 3.0 * np.eye(classes)[labels] * (rng.random((count, 1)) < 0.5)
    weights[:, rng.integers(classes)] = 0.5  # one is never predicted; and there are many ties
    p = weights / weights.sum(1, keepdims=True)
    predicted, present = p.argmax(1), np.unique(labels)
    rows = [[f"c{label}", *row] for label, row in zip(labels, p.tolist(), strict=True)]
    ours = reported(capsys, write_csv(tmp_path / "p.csv", [["label", *(f"p_c{c}" for c in range(classes))], *rows]))

    precision, recall, f1, _ = metrics.precision_recall_fscore_support(
        labels, predicted, labels=present, zero_division=0
    )
    specificity = [metrics.recall_score(labels != c, predicted != c) if len(present) > 1 else None for c in present]
    wanted = {
        "accuracy": metrics.accuracy_score(labels, predicted),
        "balanced_accuracy": metrics.balanced_accuracy_score(labels, predicted),
        "macro_precision": precision.mean(),
        "macro_recall": recall.mean(),
        "macro_specificity": np.mean(specificity) if len(present) > 1 else None,
        "macro_f1": f1.mean(),
        "weighted_f1": metrics.f1_score(labels, predicted, average="weighted", zero_division=0),
        "mcc": metrics.matthews_corrcoef(labels, predicted),
        "majority_accuracy": np.bincount(labels).max() / count,
    }
    assert {key: ours[key] for key in wanted} == pytest.approx(wanted)
    assert ours["confusion"] == metrics.confusion_matrix(labels, predicted, labels=range(classes)).tolist()
    assert ours["untested"] == [f"c{c}" for c in range(classes) if c not in present]
    for i, c in enumerate(present):
        wanted = {"precision": precision[i], "recall": recall[i], "specificity": specificity[i], "f1": f1[i]}
        wanted["auroc"] = metrics.roc_auc_score(labels == c, p[:, c]) if len(present) > 1 else None
        wanted["average_precision"] = metrics.average_precision_score(labels == c, p[:, c])
        alarms, hits, _ = metrics.roc_curve(labels == c, p[:, c], drop_intermediate=False)
        for level in (90, 95):
            best = hits[alarms <= (100 - level) / 100].max() if len(present) > 1 else None
            wanted[f"sensitivity_at_{level}_specificity"] = best
        assert {key: ours["per_class"][f"c{c}"][key] for key in wanted} == pytest.approx(wanted)
    curve = pytest.importorskip("sklearn.calibration").calibration_curve
    accuracy, confidence = curve(labels == predicted, p.max(1), pos_label=True, n_bins=10)
    assert [b["accuracy"] for b in ours["reliability"]] == pytest.approx(accuracy)
    assert [b["confidence"] for b in ours["reliability"]] == pytest.approx(confidence)


def test_a_specificity_that_is_met_exactly_counts(tmp_path, capsys):
    """Two of twenty normal images score above the second polyp, and one above the first."""
    normal = [["normal", p] for p in [0.9, 0.7, 0.5] + [0.1] * 17]
    rows = [["label", "p_polyp"], *normal, *(["polyp", p] for p in (0.8, 0.6, 0.4, 0.3))]
    polyp = reported(capsys, write_csv(tmp_path / "p.csv", rows))["per_class"]["polyp"]
    assert (polyp["sensitivity_at_90_specificity"], polyp["sensitivity_at_95_specificity"]) == (0.5, 0.25)


def test_calibration_error_matches_a_hand_calculation(tmp_path, capsys):
    rows = [["label", "p_a"], ["a", 0.95], ["a", 0.95], ["b", 0.95], ["a", 0.55]]
    error = reported(capsys, write_csv(tmp_path / "p.csv", rows))["calibration_error"]
    assert error == pytest.approx(0.75 * (0.95 - 2 / 3) + 0.25 * 0.45)


def test_intervals_resample_groups_where_there_are_any(tmp_path, capsys):
    """Of 50 groups of 40 images, 10 are all wrong: 50 independent cases, not 2,000."""
    rows = [["ab"[i % 2], "ab"[(i + (i < 400)) % 2], f"g{i // 40}"] for i in range(2000)]
    for column, cases in [("group", 50), ("note", 2000)]:
        scores = reported(capsys, write_csv(tmp_path / "p.csv", [["label", "predicted", column], *rows]))
        low, high = scores["intervals"]["accuracy"]
        assert low < 0.8 < high and high - low == pytest.approx(2 * 1.96 * np.sqrt(0.8 * 0.2 / cases), rel=0.12)


def test_a_column_of_few_patients_gives_the_groups(tmp_path, capsys):
    """Patients 2 and 3 share a video, so they count as one."""
    rows = [[f"{i}.png", "ab"[i % 2], "a", f"p{i // 4}", f"v{min(i // 2, 5)}"] for i in range(16)]
    table = write_csv(tmp_path / "p.csv", [["filename", "label", "predicted", "patient", "video"], *rows])
    assert reported(capsys, table)["groups"] == 3
    assert reported(capsys, table, "--group-column", "patient")["groups"] == 4
    assert compared(capsys, table, "--cohorts")[0]["groups"] == "3"


def test_one_group_gives_no_interval(tmp_path, capsys):
    rows = [["label", "predicted", "group"], ["a", "a", "g"], ["b", "b", "g"]]
    assert reported(capsys, write_csv(tmp_path / "p.csv", rows))["intervals"]["accuracy"] is None


CLEAN = "filename,label,p_bleeding,p_normal\n1,bleeding,0.75,0.25\n2,normal,0.5625,0.4375\n3,normal,0.125,0.875\n"


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t").replace(".", ","),
        "\ufeffResults, fold 1\r\n\r\n" + CLEAN.replace("\n", "\r\n\r\n"),
        CLEAN.replace("filename,label,p_bleeding,p_normal", "FILENAME,Label,P_BLEEDING, P_Normal"),
        CLEAN.replace("0.75,0.25", "75%,2.5E-01"),
        CLEAN + "3,normal,0.125,0.875\n",
        CLEAN.replace("p_normal", "other"),
    ],
)
def test_a_predictions_table_reads_the_same_however_it_was_saved(tmp_path, capsys, text):
    (tmp_path / "clean.csv").write_text(CLEAN)
    (tmp_path / "saved.csv").write_bytes(text.encode())
    wanted = reported(capsys, tmp_path / "clean.csv")
    assert wanted["confusion"] == [[1, 0], [1, 1]] and reported(capsys, tmp_path / "saved.csv") == wanted


@pytest.mark.parametrize(
    "text, message",
    [
        (CLEAN.replace("0.75", "2.3"), "line 2: probabilities must be numbers from 0 to 1"),
        (CLEAN.replace("0.75", "nan"), "line 2: probabilities"),
        (CLEAN.replace("0.75", ""), "line 2: probabilities"),
        (CLEAN.replace("0.75", "0.25"), "line 2: the probabilities add up to 0.500"),
        (CLEAN.replace(".", ","), "line 2: more cells"),
        (CLEAN + "3,bleeding,0.125,0.875\n", "3 stands twice"),
        (CLEAN + "4,polyp,0.5,0.5\n", "no column p_<class> for polyp"),
        (CLEAN + "4,Normal,0.5,0.5\n", "Normal / normal"),
        (CLEAN + "4,,0.5,0.5\n", "line 5: label is blank"),
        ("label,predicted\nb,b\na\0,b\n", "line 3: label ends in a NUL"),
        (CLEAN.replace("p_", "score_"), "needs rows with a column predicted"),
        ("label,predicted\n" + "".join(f"a,0.{i}\n" for i in range(600)), "limit of 500 classes"),
        ("label,predicted\nbleeding,0\nnormal,1\n", "have no class in common"),
    ],
)
def test_a_doubtful_predictions_table_gets_a_message(tmp_path, capsys, text, message):
    (tmp_path / "p.csv").write_text(text)
    with pytest.raises(UserError, match=message):
        reported(capsys, tmp_path / "p.csv")


@pytest.mark.parametrize("columns, read", [(["P A", "P B"], True), (["prob_a", "prob_b"], False)])
def test_probabilities_under_other_headers_are_read_or_said_to_be_missing(tmp_path, capsys, columns, read):
    rows = [["label", "predicted", *columns], ["a", "a", 0.8, 0.2], ["b", "b", 0.2, 0.8]]
    scores = reported(capsys, write_csv(tmp_path / "p.csv", rows))
    assert scores["calibration_error"] == (pytest.approx(0.2) if read else None)
    assert ("unranked" in notices(scores)) != read


@pytest.mark.parametrize("command", ["report", "compare"])
@pytest.mark.parametrize("name", ["model.pt", "model.pt2", "MODEL.ONNX"])
def test_a_model_in_place_of_a_table_points_to_describe(tmp_path, command, name):
    (tmp_path / name).write_bytes(b"PK\x03\x04\xff\xfe")
    with pytest.raises(UserError, match="is a model.*evaluate.py describe"):
        evaluate.main([command, str(tmp_path / name)])
