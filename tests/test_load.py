"""A model from Python, its card, and a copy to give away."""

import json
import shutil
import zipfile
from contextlib import nullcontext

import numpy as np
import pytest
import torch
from PIL import Image
from support import BASELINES, ROOT, VIT, cli, make_table, probabilities, read_csv, save_image, train, write_csv

import datasets
import evaluate
from datasets import UserError
from evaluation.model.saved import read_model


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


BACKENDS = torch.backends
OPERATIONS = (BACKENDS.cudnn.conv, BACKENDS.cuda.matmul, BACKENDS.mkldnn.conv, BACKENDS.mkldnn.matmul)


@pytest.mark.parametrize(
    "settings, name, value",
    [
        (BACKENDS, "fp32_precision", "tf32"),
        (BACKENDS.cudnn.conv, "fp32_precision", "tf32"),
        (BACKENDS.cudnn.conv, "fp32_precision", "ieee"),
        (BACKENDS.cuda.matmul, "fp32_precision", "tf32"),
        (BACKENDS.mkldnn.matmul, "fp32_precision", "bf16"),
        (BACKENDS.cudnn, "allow_tf32", True),
        (BACKENDS.cuda.matmul, "allow_tf32", True),
    ],
)
def test_a_model_runs_in_true_fp32_whatever_the_program_has_set(tmp_path, runs, settings, name, value):
    """A command leaves torch at full precision, so nothing has to be undone."""

    def precisions():
        return tuple(operation.fp32_precision for operation in OPERATIONS)

    image = save_image(tmp_path / "one.png")
    setattr(settings, name, value)
    before = precisions()
    used = set()
    with torch.nn.modules.module.register_module_forward_hook(lambda *_: used.update(precisions())):
        evaluate.load(runs[VIT], "cpu").predict(image)
        assert (precisions(), getattr(settings, name)) == (before, value)
        evaluate.main(["embed", str(runs[VIT]), str(image), "--out", str(tmp_path / "out.npz"), "--device", "cpu"])
    assert used == {"ieee"}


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
    assert f"{card['threshold']:.6g}" in card["how_to_apply"] and card["how_to_apply"] in said
    assert card["caution"] in said and f"{card['scores']['sensitivity']:.3f}" in said


@pytest.mark.parametrize("path", ["format-1/finished", "format-1/finished/model.pt", "third-release/compressed.pt"])
def test_earlier_releases_models_have_a_card_and_can_be_given_away(tmp_path, capsys, path):
    card = json.loads(cli(capsys, "describe", ROOT / "tests" / path, "--json"))
    assert card["version"] == "0.3 or earlier" and card["images"] in (48, 120) and card["scores"]
    if "format-1" in path:
        cli(capsys, "export", ROOT / "tests" / path, "--out", tmp_path / "shared.pt")
        assert evaluate.load(tmp_path / "shared.pt").card == card


def local_table(folder, classes):
    """Twelve new frames of one patient."""
    rows = [[f"secret{number}.png", classes[number % len(classes)], "secret patient"] for number in range(12)]
    for number, row in enumerate(rows):
        save_image(folder / row[0], 8000 + number, channel=number % len(classes))
    return write_csv(folder / "labels.csv", [["filename", "label", "group"], *rows])


@pytest.fixture(scope="module")
def secret(tmp_path_factory):
    """A run whose every name and id holds the word `secret`, and each kind of model that is made from it."""
    folder = tmp_path_factory.mktemp("secret")
    rows = read_csv(make_table(folder / "secret-data", 60, ("bleeding", "normal")))
    (folder / "secret-data/frames").rename(folder / "secret-data/secret")
    rows = [[row["filename"].replace("frames", "secret"), row["label"], f"secret{row['group']}"] for row in rows]
    rows[0][2] = "secretvideo00"  # a warning that names the groups
    table = write_csv(folder / "secret-data/secret.csv", [["filename", "label", "secret id"], *rows])
    flags = ["--method", "linear", "--fold", "all", "--name", "secret", "--group-column", "secret id"]
    run = train(BASELINES, table, folder / "secret-run", *flags)
    assert "secretvideo00" in (run / "fold0/config.json").read_text()
    calibrated = folder / "calibrated.pt"
    for out, words in {
        "calibrated.pt": ["calibrate", run],
        "compressed.pt": ["compress", calibrated],
        "adapted.pt": ["adapt", calibrated, local_table(folder / "secret-local", ("bleeding", "normal"))],
        "copy.pt": ["export", calibrated, "--note", "Hi"],
        "copy.pt2": ["export", calibrated, "--note", "Hi"],
    }.items():
        evaluate.main(list(map(str, [*words, "--out", folder / out])))
    return folder


def content_of(path):
    with zipfile.ZipFile(path) as archive:
        return b"".join(name.encode() + archive.read(name) for name in archive.namelist())


@pytest.mark.parametrize("name", ["calibrated.pt", "compressed.pt", "adapted.pt", "copy.pt", "copy.pt2"])
def test_a_model_holds_nothing_of_its_maker_or_its_patients(secret, name):
    content = content_of(secret / name)
    texts = [
        b"secret",
        b"--fold",
        bytes(secret.parent),
        bytes(ROOT),
        datasets.group_digests(["secretvideo9"]).tobytes(),
    ]
    assert [text for text in texts if text in content] == []


def test_a_model_that_is_made_from_an_earlier_releases_loses_its_paths_and_command(tmp_path, table, capsys):
    old = ROOT / "tests/second-release/calibrated.pt"
    cli(capsys, "adapt", old, local_table(tmp_path, "abc"), "--out", tmp_path / "adapted.pt")
    cli(capsys, "compress", old, "--frames", table, "--out", tmp_path / "compressed.pt")
    for path in (old, *tmp_path.glob("*.pt")):
        assert [text in content_of(path) for text in (b"labels.csv", b"--fold")] == [path == old] * 2


@pytest.mark.parametrize("name", ["calibrated.pt", "compressed.pt", "adapted.pt"])
def test_a_model_knows_its_groups_only_at_home_and_its_images_everywhere(tmp_path, secret, capsys, name):
    shutil.copy(secret / "secret-data/secret/f7.bmp", tmp_path)
    save_image(tmp_path / "new.png", 999)
    rows = [["filename", "label", "group"], ["f7.bmp", "normal", "other"], ["new.png", "bleeding", "secretvideo9"]]
    table = write_csv(tmp_path / "labels.csv", rows)
    for model, wanted in {secret / name: [True, True], shutil.copy(secret / name, tmp_path): [True, False]}.items():
        cli(capsys, "predict", model, table, "--labeled", "--out", tmp_path / "p.csv", "--overwrite")
        notices = [json.loads(row["notices"] or "[]") for row in read_csv(tmp_path / "p.csv")]
        assert [any(each["kind"].startswith("seen") for each in own) for own in notices] == wanted


def test_another_models_private_file_is_ignored(tmp_path, secret, calibrated):
    shutil.copy(secret / "calibrated.private.json", tmp_path / "m.private.json")
    saved = read_model(shutil.copyfile(calibrated, tmp_path / "m.pt"))
    assert (saved.runs, saved.seen_groups.tolist()) == ([], [])


def test_a_copy_is_one_file_with_the_same_numbers_and_card(secret):
    original, copy = (evaluate.load(secret / name) for name in ("calibrated.pt", "copy.pt"))
    image = secret / "secret-data/secret/f0.bmp"
    np.testing.assert_array_equal(copy.predict(image).probabilities, original.predict(image).probabilities)
    about = {"cleanendo.json": ""}
    torch.export.load(secret / "copy.pt2", extra_files=about)
    assert copy.card == json.loads(about["cleanendo.json"])["card"] == original.card | {"note": "Hi"}
    assert sorted(path.name for path in secret.glob("copy*")) == ["copy.pt", "copy.pt2"]
    assert (secret / "copy.pt").stat().st_size < 2 * (secret / "secret-run/fold0/model.pt").stat().st_size


@pytest.mark.parametrize(
    "reading, is_kept",
    [
        ('settings["augment"]', True),
        ('settings.get("augment")', True),
        ("argparse.Namespace(**settings).augment", False),
    ],
)
def test_a_text_setting_stays_if_a_copys_network_needs_it(tmp_path, folds, capsys, reading, is_kept):
    text = (ROOT / f"{VIT}.py").read_text("utf-8")
    mine = tmp_path / "mine.py"
    mine.write_text(
        f"{text}\nstock = build_classifier\nbuild_classifier = lambda settings, n: {reading} and stock(settings, n)"
    )
    run = shutil.copytree(folds / "fold0", tmp_path / "run")
    stored = torch.load(run / "model.pt")
    stored["settings"]["script"] = "mine"
    torch.save(stored, run / "model.pt")
    with nullcontext() if is_kept else pytest.raises(UserError, match="by its key"):
        cli(capsys, "calibrate", run, "--script", mine, "--out", tmp_path / "m.pt")
        assert evaluate.load(tmp_path / "m.pt", script=mine).threshold
    assert (tmp_path / "m.pt").exists() == is_kept
