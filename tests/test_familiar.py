"""Telling frames that look unlike the training images."""

import json
import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from support import ROOT, cli, read_csv, read_json, save_image

from evaluation.model.classifier import Classifier
from evaluation.model.ood import (
    distant_notices,
    neighbor_distances,
    ood_notices,
    ood_scores,
    summarize_features,
    summarize_neighbors,
)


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
        cli(capsys, "predict", model, tmp_path / name, "--out", tmp_path / "out.csv", "--overwrite")
        warned.append('"unfamiliar"' in read_csv(tmp_path / "out.csv")[0].get("notices", ""))
    assert warned == [True, False, False]


def test_a_run_whose_images_are_gone_still_calibrates(tmp_path, capsys):
    run = shutil.copytree(ROOT / "tests/format-1/finished", tmp_path / "run")
    shutil.copy(run / "predictions.csv", run / "val_predictions.csv")
    cli(capsys, "calibrate", run, "--normal", "a", "--out", tmp_path / "m.pt")
    assert Classifier(tmp_path / "m.pt").folds[0].feature_summary is None


def test_the_neighbours_are_scikit_learns_and_a_twentieth_of_new_groups_lie_past_the_limit():
    neighbors, rng = pytest.importorskip("sklearn.neighbors"), np.random.default_rng(0)
    x = (np.repeat(rng.normal(size=(500, 12)), 8, axis=0) + rng.normal(0, 0.5, (4000, 12))) * np.geomspace(1, 99, 12)
    summary = summarize_neighbors(x[:800], [str(row // 8) for row in range(800)])
    deviation = x[:800].std(0)
    nearest = neighbors.NearestNeighbors(n_neighbors=1).fit(x[:800] / deviation).kneighbors(x[800:] / deviation)[0]
    ours = neighbor_distances(x[800:], summary)
    np.testing.assert_allclose(ours * summary["neighbor_limit"], nearest[:, 0])
    assert 0.01 < np.mean(np.median(ours.reshape(-1, 8), axis=1) > 1) < 0.1


@pytest.mark.parametrize(
    "groups, is_distant",
    [
        ([[1.1] * 11 + [0.1] * 9], True),
        ([[9] * 9 + [0.9] * 11], False),
        ([[9] * 19], False),
        ([[np.nan] * 97 + [1.1] * 3], True),
        ([[0.5] * 99, [1.1] * 3, [1.1] * 3, [0.5] * 3], True),
        ([[1.1] * 99, [0.5] * 3, [0.5] * 3, [1.1] * 2], False),
        ([[1.1]] * 20, True),
    ],
)
def test_an_examination_is_judged_by_its_median_and_a_table_by_half_of_its_groups(groups, is_distant):
    names = [str(number) for number, group in enumerate(groups) for _ in group]
    assert bool(distant_notices(np.concatenate(groups), names)) == is_distant


def test_another_cameras_examination_is_warned_of_although_no_frame_is(tmp_path, folds, capsys):
    """The PCA's limit is put out of reach. The other camera's frames have twice the noise."""
    cli(capsys, "calibrate", folds / "fold0", "--out", tmp_path / "m.pt")
    stored = torch.load(tmp_path / "m.pt")
    stored["feature_summary"]["limit"] *= 1e6
    torch.save(stored, tmp_path / "m.pt")
    for number in range(130):
        own = np.array(Image.open(save_image(tmp_path / f"own/{number}.png", 4000 + number, channel=number)))
        (tmp_path / "other").mkdir(exist_ok=True)
        Image.fromarray(2 * own).save(tmp_path / f"other/{number}.png")
    for name in ("own", "other"):
        cli(capsys, "screen", tmp_path / "m.pt", tmp_path / name, "--out", tmp_path / f"{name}.out", "--top", 1)
        cli(capsys, "predict", tmp_path / "m.pt", tmp_path / name, "--out", tmp_path / "out.csv", "--overwrite")
        screened = read_json(tmp_path / f"{name}.out/metrics.json")["notices"]
        predicted = json.loads(read_csv(tmp_path / "out.csv")[0].get("notices") or "[]")
        for notices in (screened, predicted):
            assert ("unfamiliar" in [notice["kind"] for notice in notices]) == (name == "other")
    assert sum(bool(row["neighbor_distance"]) for row in read_csv(tmp_path / "own.out/frames.csv")) == 65
