"""A folder of folds as one model, and its calibration."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from support import CMIXUP, ROOT, cli, probabilities, read_csv, save_image, train, write_csv

import datasets
from datasets import UserError
from evaluation.model import calibrate, calibration
from evaluation.results import scores as scoring
from evaluation.results.tables import Result


def test_the_temperature_undoes_a_known_overconfidence():
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 2, (20_000, 3))
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(1)  # drawn from softmax(logits)
    assert calibrate.fit_temperature(torch.tensor(2.5 * logits).softmax(1).numpy(), labels) == pytest.approx(
        2.5, rel=0.03
    )


@pytest.mark.parametrize("sensitivity, wanted", [(0.95, 0.02), (0.96, 0.01), (1, 0.01), (0.5, 0.11)])
def test_the_threshold_is_the_highest_that_reaches_the_sensitivity(sensitivity, wanted):
    fitted = calibration.fit_threshold(np.arange(1, 21) / 100, sensitivity)
    assert fitted <= wanted and fitted == pytest.approx(wanted, rel=1e-4)


def test_on_val_a_calibration_rests_on_validation_alone_and_each_fold_is_tested_by_its_own(tmp_path, folds, capsys):
    def fitted(run):
        flags = ["--overwrite", "--out", tmp_path / "m.pt", "--sensitivity", 0.8, "--on", "val", "--json"]
        return json.loads(cli(capsys, "calibrate", run, *flags))

    whole, parts = fitted(folds), [fitted(folds / f"fold{fold}")["test"] for fold in range(5)]
    assert whole["test"]["sensitivity"] == pytest.approx(np.mean([part["sensitivity"] for part in parts]))
    names = [row["filename"] for fold in folds.glob("fold*") for row in read_csv(fold / "val_predictions.csv")]
    assert whole["validation_images"] == len(set(names)) < len(names)
    assert len(whole["warnings"]) == 1  # that twenty groups are too few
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
    after = json.loads(
        cli(capsys, "calibrate", run, "--overwrite", "--out", tmp_path / "m.pt", "--sensitivity", 0.75, "--json")
    )
    assert after["threshold"] == pytest.approx(before["threshold"], rel=1e-3)
    with pytest.raises(UserError, match="--overwrite"):
        cli(capsys, "calibrate", run, "--out", run / "model.pt")


def test_the_averaged_folds_are_never_scored_on_their_own_images(tmp_path, folds, capsys):
    cli(capsys, "calibrate", folds, "--out", tmp_path / "m.pt")
    table, out = folds.parent / "data/labels.csv", tmp_path / "out.csv"
    assert "Accuracy" not in cli(capsys, "predict", tmp_path / "m.pt", table, "--labeled", "--out", out)
    assert [json.loads(row["notices"])[0]["kind"] for row in read_csv(out)] == ["seen_image"] * 120
    with pytest.raises(UserError, match="an average of folds"):
        train(CMIXUP, table, tmp_path / "run", "--weights", tmp_path / "m.pt")


@pytest.mark.parametrize("suffix", ["pt2", "onnx"])
def test_an_export_of_masked_calibrated_folds_gives_predicts_probabilities(tmp_path, folds, capsys, suffix):
    runtime = pytest.importorskip("onnxruntime") if suffix == "onnx" and pytest.importorskip("onnxscript") else None
    folds = shutil.copytree(folds, tmp_path / "two", ignore=shutil.ignore_patterns("fold[234]"))
    cli(capsys, "calibrate", folds, "--out", tmp_path / "m.pt")
    saved = torch.load(tmp_path / "m.pt")
    saved["calibration"]["temperature"] = 3.0
    saved["folds"][0]["preprocessing"]["mask"] = torch.arange(16).expand(16, 16) > 0
    torch.save(saved, tmp_path / "m.pt")
    image, exported = save_image(tmp_path / "one.png", 5), tmp_path / f"m.{suffix}"
    cli(capsys, "export", tmp_path / "m.pt", "--out", exported)
    assert not any(bytes(folder) in exported.read_bytes() for folder in (ROOT, Path(torch.__file__).parent))
    pixels = np.stack([datasets.decode(image, 16)] * 3)
    masked = pixels[0].transpose(1, 2, 0).copy()
    masked[:, 0] = 0
    Image.fromarray(masked).save(image)  # for the folds, which have no mask
    if runtime:
        nodes = pytest.importorskip("onnx").load(exported).graph.node
        readers = {node.op_type for node in nodes if "images" in node.input}
        assert readers - {"Shape"} == {"Cast"}  # older runtimes have no arithmetic on uint8
        session = runtime.InferenceSession(exported)
        about, ours = session.get_modelmeta().custom_metadata_map, session.run(None, {"images": pixels})[0]
    else:
        about = {"cleanendo.json": ""}
        ours = torch.export.load(exported, extra_files=about).module()(torch.from_numpy(pixels)).numpy()
    assert json.loads(about["cleanendo.json"])["calibration"]["threshold"] == saved["calibration"]["threshold"]
    each = []
    for model in (tmp_path / "m.pt", *folds.glob("fold*")):
        cli(capsys, "predict", model, image, "--overwrite", "--out", tmp_path / "out.csv")
        each.append(probabilities(tmp_path / "out.csv")["one.png"])
    by_hand = np.mean(each[1:], axis=0) ** (1 / 3)
    np.testing.assert_allclose([*ours, each[0]], [by_hand / by_hand.sum()] * 4, atol=1e-5)


def scored_folds(*folds):
    """Each fold is its lesions' scores, and its normal frames' scores."""
    results = []
    for number, (lesions, normal) in enumerate(folds):
        labels = np.repeat(["lesion", "normal"], [len(lesions), len(normal)])
        p = np.append(lesions, normal)
        names = np.array([f"{number}-{i}" for i in range(len(p))])
        groups = np.array([f"{number}-{i % 4}" for i in range(len(p))])
        predicted = np.where(p >= 0.5, "lesion", "normal")
        rows = scoring.TestSet(labels, predicted, groups, {"lesion": p, "normal": 1 - p}, names)
        results.append(Result(Path(), rows, {"fold": number, "folds": len(folds), "name": "x"}))
    return results


def test_no_image_is_scored_by_a_threshold_that_it_helped_to_set():
    folds = scored_folds(([0.6, 0.9], [0.1, 0.4]), ([0.7, 0.8], [0.2, 0.65]), ([0.95, 0.99], [0.3, 0.55]))
    fitted = calibrate.fit_calibration(folds, None, ["normal"], 1)
    # The other folds give 0.7, 0.6 and 0.6. So 0.6 is missed and 0.65 flagged, though the saved 0.6 misses nothing.
    assert (fitted.test["sensitivity"], fitted.test["specificity"]) == pytest.approx((5 / 6, 5 / 6))
    odds = (0.6 / 0.4) ** (1 / fitted.temperature)
    assert fitted.threshold == pytest.approx(odds / (1 + odds), rel=1e-4)


@pytest.mark.parametrize("overconfidence, wanted", [((3, 3, 3), 3), ((0.3, 3), 1)])
def test_a_temperature_is_kept_only_if_it_helps_the_other_folds(overconfidence, wanted):
    rng, folds = np.random.default_rng(0), []
    for factor in overconfidence:
        logits = rng.normal(0, 2, 2000)
        is_lesion, p = logits + rng.logistic(size=2000) > 0, 1 / (1 + np.exp(-factor * logits))
        folds.append((p[is_lesion], p[~is_lesion]))
    fitted = calibrate.fit_calibration(scored_folds(*folds), None, ["normal"], 0.9)
    assert fitted.temperature == pytest.approx(wanted, rel=0.06)
    assert fitted.test["calibration_error"] <= fitted.test["calibration_error_before"] + 1e-12


def test_all_folds_are_fitted_on_out_of_fold_and_fewer_on_validation(tmp_path, folds, capsys):
    fitted = json.loads(cli(capsys, "calibrate", folds, "--out", tmp_path / "m.pt", "--json"))
    assert [fitted[key] for key in ("on", "sensitivity", "lesion_images", "lesion_groups")] == ["folds", 0.95, 80, 20]
    card = json.loads(cli(capsys, "describe", tmp_path / "m.pt", "--json"))
    assert len(card["warnings"]) == 1  # of too few groups
    some = shutil.copytree(folds, tmp_path / "some", ignore=shutil.ignore_patterns("fold[234]"))
    assert (
        json.loads(cli(capsys, "calibrate", some, "--overwrite", "--out", tmp_path / "m.pt", "--json"))["on"] == "val"
    )
    with pytest.raises(UserError, match="every fold has finished"):
        cli(capsys, "calibrate", some, "--overwrite", "--out", tmp_path / "m.pt", "--on", "folds")


def test_folds_with_enough_groups_are_calibrated_without_a_warning(tmp_path, folds, capsys):
    fitted = json.loads(cli(capsys, "calibrate", folds, "--out", tmp_path / "m.pt", "--sensitivity", 0.8, "--json"))
    assert fitted["warnings"] == []


def test_predict_gives_the_saved_thresholds_sensitivity_and_specificity(tmp_path, folds, capsys):
    for index in range(12):  # every fourth lesion looks normal
        label, channel = ("normal", 1) if index < 4 else ("bleeding", 0 if index % 4 else 1)
        save_image(tmp_path / f"outside/{label}/{index}.png", 3000 + index, channel=channel)
    cli(capsys, "calibrate", folds, "--out", tmp_path / "m.pt")
    said = cli(capsys, "predict", tmp_path / "m.pt", tmp_path / "outside", "--labeled", "--out", tmp_path / "out.csv")
    flags = [(row["label"], row["flagged"]) for row in read_csv(tmp_path / "out.csv")]
    assert 0 < flags.count(("bleeding", "1")) < 8
    assert f"sensitivity {flags.count(('bleeding', '1')) / 8:.3f} (" in said
    assert f"specificity {flags.count(('normal', '0')) / 4:.3f} (" in said
