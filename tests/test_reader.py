"""What `predict` records in its table, and that `report` and `screen` read it alike."""

import pytest
import torch
from reporting import notices, reported
from support import VIT, cli, make_table, read_csv, read_json, save_image, write_csv

import evaluate


@pytest.fixture(scope="module")
def predicted(tmp_path_factory, folds):
    """A table of new images, from a model for which `ulcer` is no finding. And that model's calibration."""
    folder = tmp_path_factory.mktemp("predicted")
    images = make_table(folder, 126, ("bleeding", "normal", "ulcer"))
    write_csv(images, [["filename", "label"], *([row["filename"], row["label"]] for row in read_csv(images)[120:])])
    evaluate.main(["calibrate", str(folds), "--out", str(folder / "m.pt"), "--normal", "normal,ulcer"])
    evaluate.main(["predict", str(folder / "m.pt"), str(images), "--labeled", "--out", str(folder / "p.csv")])
    return folder / "p.csv", torch.load(folder / "m.pt")["calibration"]


def read_by_both(capsys, table, out):
    cli(capsys, "screen", table, "--out", out)
    return reported(capsys, table)["operating_point"], read_json(out / "metrics.json")


@pytest.mark.parametrize("rows", [6, 1])
def test_report_and_screen_take_the_models_own_threshold_and_normal_classes(tmp_path, capsys, predicted, rows):
    """One row is too few to work them out from the scores."""
    table, calibration = predicted
    kept = read_csv(table)[:rows]
    table = write_csv(tmp_path / "p.csv", [list(kept[0]), *(row.values() for row in kept)])
    for read in read_by_both(capsys, table, tmp_path / "out"):
        assert (read["threshold"], read["normal"]) == (calibration["threshold"], ["normal", "ulcer"])


def test_both_work_out_the_normal_classes_of_an_earlier_releases_table(tmp_path, capsys, predicted):
    rows = read_csv(predicted[0])
    header = [key for key in rows[0] if key not in ("threshold", "normal_classes", "notices")]
    table = write_csv(tmp_path / "p.csv", [header, *([row[key] for key in header] for row in rows)])
    lowest = min(float(row["score"]) for row in rows if row["flagged"] == "1")
    for read in read_by_both(capsys, table, tmp_path / "out"):
        assert (read["threshold"], read["normal"]) == (pytest.approx(lowest), ["normal", "ulcer"])


def test_a_warning_in_predicts_table_keeps_its_kind_and_its_names_apart(tmp_path, capsys, runs):
    for name in ("a/1.png", "b/2.png", "a/secret | 1_mask.png", "a/secret | 1.png"):
        save_image(tmp_path / "data" / name, 900 + len(name))
    cli(capsys, "predict", runs[VIT], tmp_path / "data", "--labeled", "--out", tmp_path / "p.csv")
    assert notices(reported(capsys, tmp_path / "p.csv"))["masks"]["names"] == ["a/secret | 1_mask.png"]
    private = reported(capsys, tmp_path / "p.csv", "--no-images")
    assert notices(private)["masks"]["count"] == 1 and "secret" not in str(private)
