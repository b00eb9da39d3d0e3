"""A model from Python, its card, and a copy to give away."""

import json
import shutil
import zipfile

import numpy as np
import pytest
import torch
from PIL import Image
from support import BASELINES, ROOT, VIT, cli, make_table, probabilities, read_csv, save_image, train, write_csv

import datasets
import evaluate
from datasets import UserError


@pytest.fixture(scope="module")
def calibrated(tmp_path_factory, folds):
    path = tmp_path_factory.mktemp("load") / "m.pt"
    evaluate.main(["calibrate", str(folds), "--out", str(path)])
    return path


def test_paths_pillow_images_and_arrays_give_the_commands_very_numbers(tmp_path, calibrated, capsys):
    paths = [save_image(tmp_path / f"in/{number}.png", 900 + number, (31, 20), number) for number in range(40)]
    exif = Image.Exif()
    exif[274] = 6
    Image.open(paths[0]).save(paths[0], exif=exif)
    cli(capsys, "predict", calibrated, tmp_path / "in", "--out", tmp_path / "p.csv")
    cli(capsys, "embed", calibrated, tmp_path / "in", "--out", tmp_path / "e.npz")
    rows = read_csv(tmp_path / "p.csv")
    arrays = [np.rot90(np.array(Image.open(paths[0])), -1), *(np.array(Image.open(path)) for path in paths[1:])]
    model = evaluate.load(str(calibrated))
    for images in (paths, map(str, paths), map(Image.open, paths), arrays):
        result = model.predict(images)
        assert result.probabilities.tolist() == list(probabilities(tmp_path / "p.csv").values())
        assert result.score.tolist() == [float(row["score"]) for row in rows]
        assert result.flagged.tolist() == [row["flagged"] == "1" for row in rows]
    np.testing.assert_array_equal(model.embed(paths), np.load(tmp_path / "e.npz")["embedding"])
    assert (model.classes, model.threshold) == (["bleeding", "normal", "ulcer"], float(rows[0]["threshold"]))
    for one in (paths[1], str(paths[1]), Image.open(paths[1]), arrays[1], arrays[1][None]):
        np.testing.assert_allclose(model.predict(one).probabilities, result.probabilities[1:2], atol=1e-5)
    assert model.predict([]).probabilities.shape == (0, 3) and len(model.embed([])) == 0


def test_loading_and_predicting_leave_the_calling_program_alone(runs, capsys):
    image, state = np.zeros((9, 9, 3), np.uint8), torch.get_rng_state()
    model = evaluate.load(runs[VIT], device="cpu")
    result = model.predict(image)
    with torch.autocast("cpu"):
        np.testing.assert_array_equal(model.predict(image).probabilities, result.probabilities)
    assert torch.equal(state, torch.get_rng_state()) and tuple(capsys.readouterr()) == ("", "")
    assert (result.score, result.flagged, model.threshold) == (None, None, None)


@pytest.mark.parametrize(
    "image, words",
    [
        (np.zeros((3, 9, 9), np.uint8), r"\[height, width, 3\], not uint8 \[3, 9, 9\]"),
        (np.zeros((9, 9, 3)), "not float64"),
        (np.zeros((9, 9), np.uint8), "must be uint8 RGB"),
        (torch.zeros(9, 9, 3), "not a Tensor"),
        (["gone.jpg"], "gone.jpg cannot be read"),
        (None, "not a NoneType"),
    ],
)
def test_what_is_no_image_is_refused(runs, image, words):
    with pytest.raises(UserError, match=words):
        evaluate.load(runs[VIT]).predict(image)


def test_the_card_has_the_folds_scores_and_the_thresholds_rule(folds, calibrated, capsys):
    card = json.loads(cli(capsys, "describe", calibrated, "--json"))
    rows = [row for table in folds.glob("*/predictions.csv") for row in read_csv(table)]
    assert card["scores"]["accuracy"] == pytest.approx(np.mean([row["label"] == row["predicted"] for row in rows]))
    assert card["scores"]["sensitivity"] == torch.load(calibrated)["calibration"]["test"]["sensitivity"]
    assert [card[key] for key in ("images", "groups", "normal", "version")] == [120, 20, ["normal"], datasets.VERSION]
    assert card == evaluate.load(calibrated).card and card["network"]["folds"] == 5
    said = cli(capsys, "describe", calibrated)
    assert f"p(bleeding) + p(ulcer) is at least the threshold, {card['threshold']:.6g}" in said
    assert "not for diagnosis" in said and "Sensitivity at the threshold" in said


@pytest.mark.parametrize("path", ["format-1/finished", "format-1/finished/model.pt", "third-release/compressed.pt"])
def test_earlier_releases_models_have_a_card_and_can_be_given_away(tmp_path, capsys, path):
    card = json.loads(cli(capsys, "describe", ROOT / "tests" / path, "--json"))
    assert card["version"] == "0.3 or earlier" and card["images"] in (48, 120) and card["scores"]
    if "format-1" in path:
        cli(capsys, "export", ROOT / "tests" / path, "--out", tmp_path / "shared.pt")
        assert evaluate.load(tmp_path / "shared.pt").card == card


@pytest.mark.parametrize("suffix", ["pt", "pt2"])
def test_a_copy_gives_the_same_numbers_and_nothing_of_its_maker(tmp_path, capsys, suffix):
    rows = read_csv(make_table(tmp_path / "secret-data", 60, ("bleeding", "normal")))
    (tmp_path / "secret-data/frames").rename(tmp_path / "secret-data/secret")
    rows = [[row["filename"].replace("frames", "secret"), row["label"], f"secret{row['group']}"] for row in rows]
    rows[0][2] = "secretvideo00"  # a warning that names the groups
    table = write_csv(tmp_path / "secret-data/secret.csv", [["filename", "label", "secret id"], *rows])
    flags = ["--method", "linear", "--fold", "all", "--name", "secret", "--group-column", "secret id"]
    run = train(BASELINES, table, tmp_path / "secret-run", *flags)
    cli(capsys, "calibrate", run, "--out", tmp_path / "secret.pt")
    assert "secretvideo00" in (run / "fold0/config.json").read_text()

    out = tmp_path / f"copy.{suffix}"
    assert "is at least the threshold" in cli(capsys, "export", tmp_path / "secret.pt", "--out", out, "--note", "Hi")
    with zipfile.ZipFile(out) as archive:
        content = b"".join(name.encode() + archive.read(name) for name in archive.namelist())
    assert not any(text in content.lower() for text in (b"secret", bytes(tmp_path.parent).lower(), bytes(ROOT)))
    assert datasets.group_digests([rows[-1][2]]).tobytes() not in content
    original = evaluate.load(tmp_path / "secret.pt")
    card = original.card | {"note": "Hi"}
    if suffix == "pt2":
        about = {"cleanendo.json": ""}
        torch.export.load(out, extra_files=about)
        assert json.loads(about["cleanendo.json"])["card"] == card
        return
    image = shutil.copy(table.parent / rows[0][0], tmp_path / "one.bmp")
    shutil.rmtree(run), shutil.rmtree(table.parent)
    copy = evaluate.load(out)
    np.testing.assert_array_equal(copy.predict(image).probabilities, original.predict(image).probabilities)
    assert copy.card == card and out.stat().st_size <= (tmp_path / "secret.pt").stat().st_size
    cli(capsys, "predict", out, image, "--out", tmp_path / "p.csv")
    assert "learned from" in read_csv(tmp_path / "p.csv")[0]["warning"]
    with pytest.raises(UserError, match="only a model that export wrote"):
        cli(capsys, "export", out, "--out", tmp_path / "secret.pt")
