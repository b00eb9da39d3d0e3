"""Intervals, and the words beside them."""

import json

import intervals
import numpy as np
import pytest
from support import cli, write_csv

from evaluation.results import metrics as pooled
from evaluation.results import statistics
from evaluation.results.estimates import SCORES, scores_with_intervals
from evaluation.results.scores import TestSet as Joined


def report(tmp_path, capsys, rows, *flags):
    table = write_csv(tmp_path / "p.csv", [["label", "predicted", "group"][: len(rows[0])], *rows])
    said = cli(capsys, "report", table, *flags)
    return json.loads(said) if flags else said


@pytest.mark.parametrize("seed", range(10))
def test_the_scores_of_a_draw_are_those_of_metrics_json(seed):
    rng = np.random.default_rng(seed)
    counts = rng.exponential(size=(5, 5)) * (rng.random((5, 5)) < 0.6) + np.diag([1, 1, 0, 0, 0])
    counts = np.round(100 * counts)  # whole images, of which a draw takes fractions
    counts[4] = 0
    drawn = statistics.confusion_scores(counts[None] / 100, np.flatnonzero(counts.sum(1)))
    wanted = pooled.classification_metrics(counts, list("abcde"))
    assert all(drawn[key][0] == pytest.approx(wanted[key]) for key in list(SCORES)[:-1])


def test_with_a_pseudo_count_of_one_it_is_clopper_and_pearsons_interval(monkeypatch):
    beta = pytest.importorskip("scipy.stats").beta
    monkeypatch.setattr(statistics, "RESAMPLES", 20_000)
    monkeypatch.setattr(statistics, "PSEUDO_COUNT", 1)
    test = Joined(intervals.Prediction("", "a", "", "ab"[i < 3], {}, None) for i in range(20))
    bounds = statistics.interval(statistics.draw_scores(test, test.units).overall["accuracy"], 0.85)
    assert bounds == pytest.approx([beta.ppf(0.025, 17, 4), beta.ppf(0.975, 18, 3)], abs=0.006)


@pytest.mark.parametrize("frames, patients, documented", [(40, 4, 0.51), (400, 4, 0.51), (400, 40, 0.94)])
def test_the_docs_example_is_jeffreys_interval_over_patients(tmp_path, capsys, frames, patients, documented):
    rows = [["polyp", "polyp", f"g{i % patients}"] for i in range(frames)]
    low, high = report(tmp_path, capsys, rows, "--json")["per_class"]["polyp"]["recall_interval"]
    assert (round(low, 2), high) == (documented, 1)
    assert low == pytest.approx(pytest.importorskip("scipy.stats").beta.ppf(0.025, patients, 0.5), abs=0.01)


@pytest.mark.parametrize("design", intervals.DESIGNS)
def test_every_interval_holds_its_score_and_has_a_width(design):
    rng = np.random.default_rng(0)
    for _ in range(10):
        scores = scores_with_intervals(Joined(intervals.simulate(design, 6, rng)[0]))
        given = {key: bounds for key, bounds in scores.intervals.items() if bounds}
        assert given and all(low <= getattr(scores, key) <= high and low < high for key, (low, high) in given.items())


def test_intervals_over_six_groups_cover():
    assert min(held for _, held, _ in intervals.coverage("balanced", 6, 60).values()) >= 0.88


def test_a_class_in_one_group_leaves_the_means_over_classes_without_an_interval(tmp_path, capsys):
    rows = [["normal", "normal", f"g{i % 20}"] for i in range(200)] + [["polyp", "normal", "g0"]] * 10
    scores = report(tmp_path, capsys, rows, "--json")
    assert scores["balanced_accuracy"] == 0.5 and scores["intervals"]["accuracy"]
    assert scores["intervals"]["balanced_accuracy"] is scores["per_class"]["polyp"]["recall_interval"] is None


def test_the_verdict_rests_on_balanced_accuracy_and_agrees_with_its_interval(tmp_path, capsys):
    rows = (
        [["normal", "normal"]] * 855
        + [["normal", "polyp"]] * 95
        + [["polyp", "polyp"]] * 45
        + [["polyp", "normal"]] * 5
    )
    assert report(tmp_path, capsys, rows).startswith("Balanced accuracy is 90.0%: better than the 50.0%")
    assert "may be luck" in report(tmp_path, capsys, [["a", "a"], ["a", "a"], ["b", "b"], ["b", "b"], ["b", "a"]])


def test_the_majority_class_is_chosen_once(tmp_path, capsys):
    low, high = report(tmp_path, capsys, [["ab"[i % 2]] * 2 for i in range(100)], "--json")["intervals"][
        "majority_accuracy"
    ]
    assert low < 0.42 and high > 0.58


def test_one_error_in_thousands_does_not_read_as_none(tmp_path, capsys):
    rows = [["a", "a"], ["b", "b"]] * 2999 + [["a", "a"], ["b", "a"]]
    assert "Accuracy is 99.98%" in report(tmp_path, capsys, rows)
    assert "<b>0.9998</b>" in (tmp_path / "p.html").read_text("utf-8")
    shown = [statistics.decimal(value) for value in (1, 1 - 1e-16, 1 - 1 / 3e6, 0.9994, 1 / 6000, 0)]
    assert shown == ["1.000", "1.000", "0.9999997", "0.999", "0.0002", "0.000"]
    assert statistics.span([0.99961, 0.99999]) == "0.9996 to 1.000"
