"""What release 0.4 stored, which must open whole.

Never regenerate fourth-release/. That release wrote it on noise images, with a ViT that is four numbers wide. The three
models are of five folds, and each table beside one is what it predicted on `examination`. `study` and `stopped` are of
those frames too. `folds` trained on `numbered` and was stopped in its second fold, and `left-alone` is what two of its
folds predict without a stop.
"""

import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from support import ROOT, cli, probabilities, read_csv, read_json, save_image, write_csv

import vit_pool_capsule
from datasets import UserError

STORED = ROOT / "tests/fourth-release"
MODEL = STORED / "compressed.pt"


@pytest.fixture
def examination(tmp_path):
    for number in range(40):
        save_image(tmp_path / f"exam/f{number}.bmp", 5000 + number, channel=0 if 20 <= number < 23 else 1)
    return tmp_path / "exam"


@pytest.mark.parametrize("name", ["calibrated", "compressed", "adapted"])
def test_its_models_predict_the_same(tmp_path, examination, capsys, name):
    now, then = tmp_path / "now.csv", STORED / f"{name}.csv"
    cli(capsys, "predict", STORED / f"{name}.pt", examination, "--out", now, "--device", "cpu")
    torch.testing.assert_close(probabilities(now), probabilities(then), atol=1e-4, rtol=0)
    assert [row["flagged"] for row in read_csv(now)] == [row["flagged"] for row in read_csv(then)]


def test_its_stopped_screen_goes_on_to_what_the_finished_one_holds(tmp_path, examination, capsys):
    out = shutil.copytree(STORED / "stopped", tmp_path / "out")
    cli(capsys, "screen", MODEL, examination, "--out", out, "--top", 1, "--resume", "--device", "cpu")
    now, then = probabilities(out / "frames.csv"), probabilities(STORED / "study/exam/frames.csv")
    torch.testing.assert_close(now, then, atol=1e-4, rtol=0)
    (finding,), (wanted,) = read_csv(out / "findings.csv"), read_csv(STORED / "study/exam/findings.csv")
    assert all(finding[key] == wanted[key] for key in ("first_frame", "last_frame", "peak_frame"))


def test_its_study_keeps_its_screen_and_gives_the_same_counts(tmp_path, examination, capsys):
    out = shutil.copytree(STORED / "study", tmp_path / "out")
    rows = [["examination", "first_frame", "last_frame", "label"], ["exam", 20, 22, "bleeding"]]
    cli(capsys, "study", MODEL, examination, "--truth", write_csv(tmp_path / "truth.csv", rows), "--out", out)
    for name in ("exam/frames.csv", "exam/findings.csv", "exam/review.html", "froc.csv", "events.json"):
        assert (out / name).read_bytes() == (STORED / "study" / name).read_bytes()
    now, then = read_json(out / "metrics.json"), read_json(STORED / "study/metrics.json")
    assert all(now[key] == then[key] for key in then.keys() - {"warnings", "notices"})


def numbered(folder):
    """Today its frames are split in blocks, its copies are left out, and its last two files are refused."""
    for index in range(60):
        save_image(folder / f"{'ab'[index % 2]}/{index}.bmp", index if index % 6 else 0, channel=index % 2)
    Image.fromarray(np.random.default_rng(0).integers(0, 1024, (16, 16), np.uint16)).save(folder / "a/60.png")
    second_page = Image.open(folder / "b/3.bmp")
    Image.open(folder / "b/1.bmp").save(folder / "b/61.tif", save_all=True, append_images=[second_page])


def test_its_stopped_folds_finish_on_the_images_and_the_split_that_they_began_with(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    numbered(tmp_path / "numbered")
    run = shutil.copytree(STORED / "folds", tmp_path / "folds")
    vit_pool_capsule.main(["--run-dir", "folds", "--resume"])
    stopped, last = (probabilities(run / f"fold{fold}/predictions.csv") for fold in (1, 4))
    torch.testing.assert_close(stopped, probabilities(STORED / "left-alone/fold1.csv"), atol=1e-3, rtol=0)
    assert last.keys() == probabilities(STORED / "left-alone/fold4.csv").keys()
    assert read_json(run / "metrics.json")["images"] == 62
    cli(capsys, "report", run)
    with pytest.raises(UserError, match="2 files cannot be read"):  # although the cache has seen them
        vit_pool_capsule.main(["--data", "numbered", "--preset", "quick", "--image-size", "16"])
