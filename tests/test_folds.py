"""--fold all and --split none, a folder of folds as one model, and its calibration."""

import json
import shutil

import numpy as np
import pytest
import torch
from kills import differences
from support import (
    BASELINES,
    CMIXUP,
    VIT,
    cli,
    make_table,
    probabilities,
    read_csv,
    read_json,
    save_image,
    stop_after,
    train,
    weights,
    write_csv,
)

import vit_pool_capsule
from datasets import UserError
from evaluation.model import calibrate


def test_all_folds_are_the_single_folds_and_resume_with_no_other_flag(tmp_path, table, runs, capsys):
    assert stop_after(22, VIT, table, tmp_path / "run", "--fold", "all") == 22
    vit_pool_capsule.main(["--run-dir", str(tmp_path / "run"), "--resume"])
    said = capsys.readouterr().out
    assert "fold1, resuming train at step 7" in said and "all 5 folds" in said and "with the folds to come" in said
    assert differences(tmp_path / "run/fold0", runs[VIT]) == []
    assert differences(tmp_path / "run/fold1", train(VIT, table, tmp_path / "one", "--fold", 1)) == []
    rows = [row for fold in range(5) for row in read_csv(tmp_path / f"run/fold{fold}/predictions.csv")]
    assert read_json(tmp_path / "run/metrics.json")["accuracy"] == sum(r["label"] == r["predicted"] for r in rows) / 60
    with pytest.raises(UserError, match="holds the folds of --fold all"):
        train(VIT, table, tmp_path / "run", "--resume", "--fold", 2)


def test_all_folds_need_folds(tmp_path):
    with pytest.raises(UserError, match="--fold all needs folds"):
        train(VIT, make_table(tmp_path, sides=["train"] * 48 + ["test"] * 12), tmp_path / "run", "--fold", "all")
    with pytest.raises(UserError, match="too few groups"):
        train(VIT, make_table(tmp_path, 24), tmp_path / "run", "--fold", "all")


def test_each_fold_takes_its_own_starting_weights(tmp_path, table):
    first = train(BASELINES, table, tmp_path / "first", "--fold", "all", "--epochs", 1)
    second = train(BASELINES, table, tmp_path / "second", "--fold", "all", "--method", "linear", "--weights", first)
    stems = [[weights(run / f"fold{fold}")["0.weight"] for fold in range(5)] for run in (first, second)]
    assert all(map(torch.equal, *stems)) and not torch.equal(*stems[0][:2])


def test_no_test_set_gives_null_scores_and_a_model_that_calibrates(tmp_path, table, capsys):
    run = train(VIT, table, tmp_path / "run", "--split", "none")
    metrics = read_json(run / "metrics.json")
    assert [metrics[key] for key in ("accuracy", "mcc", "macro_f1", "images")] == [None, None, None, 0]
    validation = [row["filename"] for row in read_csv(run / "split.csv") if row["split"] != "train"]
    assert [row["filename"] for row in read_csv(run / "val_predictions.csv")] == validation and len(validation) == 6
    assert "no test set" in cli(capsys, "report", run)
    assert (
        json.loads(cli(capsys, "calibrate", run, "--normal", "a", "--out", tmp_path / "m.pt", "--json"))["test"] is None
    )


def test_the_temperature_undoes_a_known_overconfidence():
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 2, (20_000, 3))
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(1)  # drawn from softmax(logits)
    assert calibrate.fit_temperature(torch.tensor(2.5 * logits).softmax(1).numpy(), labels) == pytest.approx(
        2.5, rel=0.03
    )


@pytest.mark.parametrize("sensitivity, wanted", [(0.95, 0.02), (0.96, 0.01), (1, 0.01), (0.5, 0.11)])
def test_the_threshold_is_the_highest_that_reaches_the_sensitivity(sensitivity, wanted):
    threshold = calibrate.fit_threshold(np.arange(1, 21) / 100, sensitivity)
    assert threshold <= wanted and threshold == pytest.approx(wanted, rel=1e-4)


def test_a_calibration_rests_on_validation_alone_and_each_fold_is_tested_by_its_own(tmp_path, folds, capsys):
    def fitted(run):
        return json.loads(cli(capsys, "calibrate", run, "--out", tmp_path / "m.pt", "--sensitivity", 0.8, "--json"))

    whole, parts = fitted(folds), [fitted(folds / f"fold{fold}")["test"] for fold in range(5)]
    assert whole["test"]["sensitivity"] == pytest.approx(np.mean([part["sensitivity"] for part in parts]))
    names = [row["filename"] for fold in folds.glob("fold*") for row in read_csv(fold / "val_predictions.csv")]
    assert whole["validation_images"] == len(set(names)) < len(names)
    assert all(words in " ".join(whole["warnings"]) for words in ("unmeasured for the average", "Too few validation"))
    spoiled = shutil.copytree(folds, tmp_path / "spoiled")
    for table in spoiled.glob("*/predictions.csv"):
        rows = read_csv(table)
        write_csv(table, [rows[0], *((row | {"label": "normal"}).values() for row in rows)])
    assert [fitted(spoiled)[key] for key in ("temperature", "threshold")] == [whole["temperature"], whole["threshold"]]


def test_a_calibrated_model_flags_the_wanted_share_of_its_validation_lesions(tmp_path, folds, capsys):
    run = shutil.copytree(folds / "fold0", tmp_path / "run")
    before = json.loads(cli(capsys, "calibrate", run, "--out", tmp_path / "m.pt", "--sensitivity", 0.75, "--json"))
    cli(capsys, "predict", tmp_path / "m.pt", run / "val_predictions.csv", "--labeled", "--out", tmp_path / "out.csv")
    rows = read_csv(tmp_path / "out.csv")
    assert np.mean([int(row["flagged"]) for row in rows if row["label"] != "normal"]) == 0.75
    assert all(float(row["score"]) == pytest.approx(1 - float(row["p_normal"])) for row in rows)
    (run / "val_predictions.csv").unlink()  # as in a run of the first release
    after = json.loads(cli(capsys, "calibrate", run, "--out", tmp_path / "m.pt", "--sensitivity", 0.75, "--json"))
    assert after["threshold"] == pytest.approx(before["threshold"], rel=1e-3)
    with pytest.raises(UserError, match="only a calibrated model"):
        cli(capsys, "calibrate", run, "--out", run / "model.pt")


def test_the_averaged_folds_are_never_scored_on_their_own_images(tmp_path, folds, capsys):
    cli(capsys, "calibrate", folds, "--out", tmp_path / "m.pt")
    table, out = folds.parent / "data/labels.csv", tmp_path / "out.csv"
    said = cli(capsys, "predict", tmp_path / "m.pt", table, "--labeled", "--out", out)
    assert "learned from 120 of these" in said and "Accuracy" not in said
    moved = shutil.copy(out, tmp_path / "moved.csv")
    assert all("no outside test" in cli(capsys, command, moved) for command in ("report", "compare"))
    with pytest.raises(UserError, match="an average of folds"):
        train(CMIXUP, table, tmp_path / "run", "--weights", tmp_path / "m.pt")


@pytest.mark.parametrize("suffix", ["pt2", "onnx"])
def test_an_export_of_calibrated_folds_gives_predicts_probabilities(tmp_path, folds, capsys, suffix):
    runtime = pytest.importorskip("onnxruntime") if suffix == "onnx" and pytest.importorskip("onnxscript") else None
    cli(capsys, "calibrate", folds, "--out", tmp_path / "m.pt")
    saved = torch.load(tmp_path / "m.pt")
    saved["calibration"]["temperature"] = 3.0
    torch.save(saved, tmp_path / "m.pt")
    image, exported = save_image(tmp_path / "one.png", 5), tmp_path / f"m.{suffix}"
    cli(capsys, "export", tmp_path / "m.pt", "--out", exported)
    pixels = np.stack([vit_pool_capsule.datasets.decode(image, 16)] * 3)
    if runtime:
        session = runtime.InferenceSession(exported)
        about, ours = session.get_modelmeta().custom_metadata_map, session.run(None, {"images": pixels})[0]
    else:
        about = {"cleanendo.json": ""}
        ours = torch.export.load(exported, extra_files=about).module()(torch.from_numpy(pixels)).numpy()
    assert json.loads(about["cleanendo.json"])["calibration"]["threshold"] == saved["calibration"]["threshold"]
    each = []
    for model in (tmp_path / "m.pt", *folds.glob("fold*")):
        cli(capsys, "predict", model, image, "--out", tmp_path / "out.csv")
        each.append(probabilities(tmp_path / "out.csv")["one.png"])
    by_hand = np.mean(each[1:], axis=0) ** (1 / 3)
    np.testing.assert_allclose([*ours, each[0]], [by_hand / by_hand.sum()] * 4, atol=1e-5)
