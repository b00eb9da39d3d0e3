"""--crop when a model is used: frames with black bars give what the frames without them give."""

import json
import re

import pytest
from PIL import Image, ImageOps
from support import VIT, cli, make_examination, probabilities, read_csv, read_json, save_image, train

from datasets import UserError
from evaluation.model.classifier import Classifier

CROP = ["--crop", "0.25,0,0.75,1"]


@pytest.fixture(scope="module")
def exams(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bars")
    (folder / "bars").mkdir()
    make_examination(folder / "plain")
    for number in range(85, 100):  # so that a model of organs has a border to place
        save_image(folder / f"plain/f{number}.png", number, (64, 48), channel=2)
    for path in (folder / "plain").iterdir():
        ImageOps.expand(Image.open(path), (32, 0)).save(folder / "bars" / path.name)
    return folder


def test_predict_crops_before_the_models_own_crop_and_mask(tmp_path, table, exams, capsys):
    run = train(VIT, table, tmp_path / "run", "--crop", "0.13,0.2,0.71,1", "--mask", "circle", "--epochs", 1)
    for name, folder, flags in (("plain", "plain", []), ("cropped", "bars", CROP), ("bars", "bars", [])):
        cli(capsys, "predict", run, exams / folder, "--out", tmp_path / f"{name}.csv", *flags)
    assert probabilities(tmp_path / "cropped.csv") == probabilities(tmp_path / "plain.csv")
    assert probabilities(tmp_path / "bars.csv") != probabilities(tmp_path / "plain.csv")


def test_a_study_crops_for_the_organs_and_the_heat_maps_too(tmp_path, folds, exams, capsys):
    model = folds / "fold0"
    flags = ["--organs", model, "--organ-order", "normal,ulcer", "--top", 2]
    cli(capsys, "screen", model, exams / "plain", "--out", tmp_path / "plain", *flags)
    cli(capsys, "study", model, exams / "bars", "--out", tmp_path / "study", *flags, *CROP)
    plain, cropped = tmp_path / "plain", tmp_path / "study/bars"
    assert (plain / "frames.csv").read_text() == (cropped / "frames.csv").read_text()
    assert [row["organ"] for row in read_csv(cropped / "frames.csv")[::99]] == ["normal", "ulcer"]
    pages = [(folder / "review.html").read_text("utf-8") for folder in (plain, cropped)]
    heat = [re.findall(r'"[A-Za-z0-9+/]{1366}=="', page) for page in pages]
    assert heat[0] and heat[0] == heat[1]
    assert json.loads(re.search(r'"crop":(\[.*?\])', pages[1])[1]) == [0.25, 0, 0.75, 1]


@pytest.mark.parametrize("command", ["screen", "study"])
def test_a_stopped_screen_goes_on_only_with_its_own_crop(tmp_path, folds, exams, capsys, monkeypatch, command):
    assess = Classifier.assess

    def stop_at_the_short_batch(model, pixels, *given):
        if len(pixels) < 32:
            raise KeyboardInterrupt
        return assess(model, pixels, *given)

    words = [command, folds / "fold0", exams / "bars", "--out", tmp_path, "--resume", "--top", 1]
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Classifier, "assess", stop_at_the_short_batch)
        cli(capsys, *words, *CROP)
    for other in ([], ["--crop", "0,0,0.5,1"]):
        with pytest.raises(UserError, match="made with --crop 0.25,0.0,0.75,1.0"):
            cli(capsys, *words, *other)
    cli(capsys, *words, *CROP)
    assert read_json(tmp_path / "metrics.json")["frames"] == 100


def test_a_table_of_scores_cannot_be_cropped(tmp_path, capsys):
    (tmp_path / "t.csv").write_text("filename,score\na.jpg,1\n")
    with pytest.raises(UserError, match="--crop needs a model"):
        cli(capsys, "screen", tmp_path / "t.csv", "--out", tmp_path / "out", *CROP)
