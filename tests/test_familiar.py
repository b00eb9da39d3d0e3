"""Telling frames that look unlike the training images."""

import shutil

import numpy as np
import pytest
from PIL import Image
from support import ROOT, cli, read_csv, save_image

from evaluation.model.classifier import Classifier
from evaluation.model.ood import ood_notices, ood_scores, summarize_features


def test_the_distance_is_scikit_learns_error_of_reconstruction_and_a_twentieth_of_new_groups_pass_the_limit():
    decomposition, rng = pytest.importorskip("sklearn.decomposition"), np.random.default_rng(0)
    axes = rng.normal(size=(16, 80))
    groups = np.repeat(rng.normal(0, 0.3, (600, 80)), 8, axis=0)  # each group has a look of its own
    x = rng.normal(size=(4800, 16)) @ axes + groups + rng.normal(0, 0.1, (4800, 80))
    summary = summarize_features(x[:800], [str(row // 8) for row in range(800)])
    pca = decomposition.PCA(16, svd_solver="full").fit(x[:800])
    error = np.linalg.norm(x - pca.inverse_transform(pca.transform(x)), axis=1)
    np.testing.assert_allclose(ood_scores(x, summary) * summary["limit"], error)
    assert 0.01 < np.mean(ood_scores(x[800:], summary) > 1) < 0.1


@pytest.mark.parametrize("frames, unfamiliar, warned", [(90, 30, True), (90, 29, False), (19, 19, False)])
def test_a_third_of_enough_frames_is_worth_a_warning(frames, unfamiliar, warned):
    assert bool(ood_notices(np.arange(frames) < unfamiliar)) == warned


def test_a_calibrated_model_warns_of_other_pictures_and_an_older_one_says_nothing(tmp_path, folds, capsys):
    for index in range(24):
        save_image(tmp_path / f"alike/{index}.png", 4000 + index, channel=index)
        (tmp_path / "other").mkdir(exist_ok=True)
        Image.new("RGB", (16, 16), (255, 255 - index, 255 * (index % 2))).save(tmp_path / f"other/{index}.png")
    cli(capsys, "calibrate", folds, "--out", tmp_path / "m.pt")
    warned = []
    for model, name in (
        (tmp_path / "m.pt", "other"),
        (tmp_path / "m.pt", "alike"),
        (ROOT / "tests/format-1/finished", "other"),
    ):
        cli(capsys, "predict", model, tmp_path / name, "--out", tmp_path / "out.csv")
        warned.append("look unlike" in read_csv(tmp_path / "out.csv")[0].get("warning", ""))
    assert warned == [True, False, False]


def test_a_run_whose_images_are_gone_still_calibrates(tmp_path, capsys):
    run = shutil.copytree(ROOT / "tests/format-1/finished", tmp_path / "run")
    shutil.copy(run / "predictions.csv", run / "val_predictions.csv")
    cli(capsys, "calibrate", run, "--normal", "a", "--out", tmp_path / "m.pt")
    assert Classifier(tmp_path / "m.pt").folds[0].feature_summary is None
