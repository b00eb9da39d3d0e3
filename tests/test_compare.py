import csv
import io
import json

import numpy as np
import pytest
from support import VIT, read_json, write_csv

import evaluate
from datasets import UserError


@pytest.fixture
def make_run(tmp_path, runs):
    """A run of two folds of 100 images, in which the images numbered in `wrong` are misclassified."""

    def make(name, seed, fold, wrong, **settings):
        folder = tmp_path / f"run{len(list(tmp_path.iterdir()))}"
        folder.mkdir()
        config = read_json(runs[VIT] / "config.json") | {"name": name, "seed": seed, "fold": fold, "folds": 2}
        (folder / "config.json").write_text(json.dumps(config | settings))
        (folder / "metrics.json").write_text("{}")
        rows = [[f"{i}.png", "ab"[i % 2], "ab"[(i + (i in wrong)) % 2]] for i in range(100 * fold, 100 * fold + 100)]
        write_csv(folder / "predictions.csv", [["filename", "label", "predicted"], *rows])
        return folder

    return make


def compare(capsys, *words):
    capsys.readouterr()
    evaluate.main(["compare", *map(str, words), "--format", "csv"])
    said = capsys.readouterr()
    return list(csv.DictReader(io.StringIO(said.out))), said.err


def test_folds_are_joined_the_spread_is_over_seeds_and_differences_are_paired(make_run, capsys):
    errors = {("control", 0): range(80), ("control", 1): range(100), ("new", 0): range(70), ("new", 1): range(90)}
    folders = [make_run(*key, fold, wrong) for key, wrong in errors.items() for fold in (0, 1)]
    (control, new), _ = compare(capsys, *folders, "--metric", "accuracy")
    assert (control["name"], control["seeds"], control["images"], control["difference"]) == ("control", "2", "200", "")
    assert [float(control[key]) for key in ("accuracy", "accuracy_sd")] == pytest.approx([0.55, np.sqrt(0.005)])
    assert float(new["difference"]) == pytest.approx(0.05)
    # Twenty images gain in one seed of two, so the standard error is 0.5 * sqrt(0.1 * 0.9 / 200). Unpaired, it is 0.05.
    half = 1.96 * 0.5 * np.sqrt(0.1 * 0.9 / 200)
    assert [float(new["difference_low"]), float(new["difference_high"])] == pytest.approx(
        [0.05 - half, 0.05 + half], abs=0.004
    )


def test_other_test_sets_are_refused_with_the_reason(make_run, capsys):
    with pytest.raises(UserError, match="(?s)test sets differ.*200 images.*100 are in both.*b, seed 0, lacks folds 1"):
        compare(capsys, make_run("a", 0, 0, []), make_run("a", 0, 1, []), make_run("b", 0, 0, []))


def test_two_runs_of_one_name_seed_and_fold_are_an_error(make_run, capsys):
    with pytest.raises(UserError, match="both a, seed 0, fold 0"):
        compare(capsys, make_run("a", 0, 0, []), make_run("a", 0, 0, []))


def test_missing_folds_unfinished_runs_and_mixed_settings_are_named(make_run, capsys):
    unfinished = make_run("a", 0, 1, [])
    (unfinished / "metrics.json").unlink()
    _, remarks = compare(capsys, make_run("a", 0, 0, []), make_run("a", 1, 0, [], lr=7), unfinished)
    assert "lacks folds 1" in remarks and f"{unfinished} has no test scores" in remarks and "differ in lr." in remarks


def test_real_runs_of_all_three_scripts_compare(runs, capsys):
    rows, _ = compare(capsys, *runs.values())
    assert [float(row["mcc"]) for row in rows] == [read_json(run / "metrics.json")["mcc"] for run in runs.values()]
    assert int(rows[0]["parameters"]) == 11_176_512 + 513 * 3  # ResNet-18 and its head
    evaluate.main(["compare", *map(str, runs.values())])
    assert [line.count("|") for line in capsys.readouterr().out.splitlines()[:5]] == [10] * 5


def test_a_changed_copys_run_is_no_second_seed_of_the_stock_method(make_run, capsys):
    stock = [make_run("a", seed, 0, [], script="stock") for seed in (0, 1)]
    rows, remarks = compare(capsys, *stock, make_run("a", 2, 0, range(50), script="mine"), make_run("b", 0, 0, []))
    assert [(row["name"], row["seeds"], row["accuracy"]) for row in rows] == [
        ("a (stock)", "2", "1.0"),
        ("a (mine)", "1", "0.5"),
        ("b", "1", "1.0"),
    ]
    assert "differ in" not in remarks


def test_tables_of_one_name_are_told_apart_by_their_folders(make_run, capsys):
    folders = [make_run("a", 0, 0, []), make_run("a", 0, 0, [])]
    rows, _ = compare(capsys, *(folder / "predictions.csv" for folder in folders))
    assert [row["name"] for row in rows] == [f"predictions ({folder})" for folder in folders]
