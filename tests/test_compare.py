import csv
import io
import json
import shutil

import numpy as np
import pytest
from reporting import facts, reported
from support import ROOT, VIT, cli, read_json, write_csv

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


def test_folds_that_every_row_lacks_are_named_once(make_run, capsys):
    _, remarks = compare(capsys, *(make_run(name, seed, 0, []) for name in "ab" for seed in (0, 1)))
    assert [facts(line) for line in remarks.splitlines() if "folds" in line] == [["1"]]


def test_missing_folds_and_unfinished_runs_are_named(make_run, capsys):
    unfinished = make_run("a", 0, 1, [])
    (unfinished / "metrics.json").unlink()
    _, remarks = compare(capsys, make_run("a", 0, 0, []), make_run("a", 1, 0, []), unfinished)
    seeds_and_folds = [facts(line) for line in remarks.splitlines()]
    assert ["0", "1"] in seeds_and_folds and ["1", "1"] in seeds_and_folds and str(unfinished) in remarks


def test_real_runs_of_all_three_scripts_compare(runs, capsys):
    rows, _ = compare(capsys, *runs.values())
    assert [float(row["mcc"]) for row in rows] == [read_json(run / "metrics.json")["mcc"] for run in runs.values()]
    assert int(rows[0]["parameters"]) == 11_176_512 + 513 * 3  # ResNet-18 and its head
    evaluate.main(["compare", *map(str, runs.values())])
    assert [line.count("|") for line in capsys.readouterr().out.splitlines()[:5]] == [10] * 5


@pytest.mark.parametrize("seed", [0, 2])
@pytest.mark.parametrize(
    "ours, theirs, words",
    [
        ({"script": "stock"}, {"script": "mine"}, "script=mine"),
        ({"weights": "none"}, {"weights": "runs/encoder"}, "weights=runs/encoder"),
        ({}, {"label_fraction": 0.1, "data_digest": "other"}, "label_fraction=0.1"),
        ({}, {"data_digest": "other"}, "images of {}"),
        ({}, {"versions": {"script": "edited"}}, "code of {}"),
        ({}, {"mask": "circle", "mask_digest": 1}, "mask of {}"),
    ],
)
def test_runs_that_differ_in_more_than_their_seed_get_rows_that_say_how(make_run, capsys, ours, theirs, words, seed):
    control = [make_run("a", number, 0, [], **ours) for number in (0, 1)]
    other = make_run("a", seed, 0, range(50), **theirs)
    rows, _ = compare(capsys, control[0], make_run("b", 0, 0, range(10)), other, control[1])
    assert [(row["seeds"], row["accuracy"]) for row in rows] == [("2", "1.0"), ("1", "0.9"), ("1", "0.5")]
    assert [row["name"] for row in rows[1:]] == ["b", f"a ({words.format(other)})"]


def test_folds_and_seeds_may_differ_in_what_follows_from_them_and_in_their_machines(make_run, capsys):
    folders = []
    for seed, fold in [(0, 0), (0, 1), (1, 0), (1, 1)]:
        own = {"weights": f"runs/encoder-fold{fold}-seed{seed}", "epochs": 4 + fold, "data_digest": str(fold)}
        machine = {"precision": ["off", "bf16"][seed], "data": f"/disk{seed}/labels.csv"}
        folders.append(make_run("a", seed, fold, [], command="vit_pool_capsule.py --data x", **own, **machine))
    (row,), _ = compare(capsys, *folders)
    assert (row["name"], row["seeds"], row["images"]) == ("a", "2", "200")


def test_an_earlier_releases_runs_are_averaged_by_the_same_rule(tmp_path, capsys):
    stored = ROOT / "tests/format-1/finished"
    config = read_json(stored / "config.json")
    later = {"keep": "best", "crop": None, "versions": {"script": "of a later release"}}
    cropped = later | {"crop": [0, 0, 1, 0.5], "command": f"{config['command']} --crop 0,0,1,0.5"}
    folders = []
    for seed, own in enumerate([later, {"label_fraction": 0.5}, cropped], 1):
        folders.append(shutil.copytree(stored, tmp_path / str(seed)))
        (folders[-1] / "config.json").write_text(json.dumps(config | own | {"seed": seed}))
    assert [len(compare(capsys, stored, folder)[0]) for folder in folders] == [1, 2, 2]


def test_a_report_joins_folds_whatever_their_names_unless_their_settings_differ(make_run, tmp_path, capsys):
    first = make_run("a", 0, 0, [])
    scores = reported(capsys, first, make_run("b", 0, 1, []))
    assert scores["images"] == 200
    for own in ({"lr": 7}, {"epochs": 9}, {"weights": "runs/encoder"}, {"versions": {"script": "edited"}}):
        with pytest.raises(UserError, match="not folds of one run"):
            cli(capsys, "report", first, make_run("a", 0, 1, [], **own))


def test_folds_that_were_resumed_by_a_later_release_are_one_run(make_run, tmp_path, capsys):
    later = {"versions": {"script": "later"}, "reading_rules": 99, "weights": "moved", "amp": "off", "new_flag": 1}
    for fold, own in enumerate([{}, later]):
        shutil.move(make_run("a", 0, fold, [], **own), tmp_path / f"fold{fold}")
    assert reported(capsys, tmp_path)["images"] == 200
    assert [row["images"] for row in compare(capsys, tmp_path)[0]] == ["200"]


def test_tables_of_one_name_are_told_apart_by_their_paths(make_run, capsys):
    tables = [make_run("a", 0, 0, []) / "predictions.csv" for _ in range(2)]
    rows, _ = compare(capsys, *tables)
    assert [row["name"] for row in rows] == [f"predictions ({table})" for table in tables]


@pytest.fixture
def outside(tmp_path):
    """Ten patients. At the threshold 0.3, 8 of 10 bleeding images are flagged, and 6 of 30 normal ones."""
    cells = [["bleeding", 0.4]] * 8 + [["bleeding", 0.2]] * 2 + [["normal", 0.6]] * 6 + [["normal", 0.1]] * 24
    rows = [[f"x{i}.png", f"p{i % 10}", *own] for i, own in enumerate(cells)]
    return write_csv(tmp_path / "=out_side.csv", [["filename", "group", "label", "p_bleeding"], *rows])


def test_cohorts_stand_side_by_side_as_report_scores_each(folds, outside, tmp_path, capsys):
    with pytest.raises(UserError, match="test sets differ.*--cohorts"):
        compare(capsys, folds, outside)
    rows, remarks = compare(capsys, folds, outside, "--cohorts", "--threshold", 0.3)
    by_hand = {"images": 40, "groups": 10, "prevalence": 0.25, "sensitivity": 0.8, "ppv": 8 / 14, "npv": 24 / 26}
    assert {key: float(rows[1][key]) for key in by_hand} == pytest.approx(by_hand)
    assert not any("difference" in key for key in rows[0]) and "hold different classes" in remarks
    for row, source in zip(rows, (folds, outside), strict=True):
        flags = ["--threshold", 0.3, "--json", "--no-images", "--out", tmp_path / "page.html"]
        scores = json.loads(cli(capsys, "report", source, *flags))
        wanted = {key: scores["intervals"][key] for key in ("auroc", "balanced_accuracy")}
        wanted |= {key: scores["operating_point"][f"{key}_interval"] for key in ("specificity", "npv")}
        for key, bounds in wanted.items():
            assert [float(row[f"{key}_low"]), float(row[f"{key}_high"])] == pytest.approx(bounds)


@pytest.mark.parametrize(
    "form, start", [("markdown", r"| \=out_side | 40 | 10 | 25.0% | "), ("latex", r"=out\_side & 40 & 10 & ")]
)
def test_cohorts_have_intervals_and_no_differences_in_every_format(folds, outside, capsys, form, start):
    said = cli(capsys, "compare", folds, outside, "--cohorts", "--threshold", 0.3, "--format", form)
    assert f"{start}0.800 (0." in said and "ifference" not in said
    assert "Sensitivity" not in cli(capsys, "compare", folds, outside, "--cohorts", "--format", form)


def test_the_seeds_of_one_cohort_must_share_its_images(make_run, outside, capsys):
    with pytest.raises(UserError, match="test sets differ"):
        compare(capsys, make_run("a", 0, 0, []), make_run("a", 1, 1, []), outside, "--cohorts")
