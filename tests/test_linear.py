"""The linear probe."""

import numpy as np
import pytest
import torch
from support import BASELINES, CMIXUP, cli, probabilities, read_csv, read_log, train, weights

import baselines
from evaluation.model.classifier import Classifier


@pytest.mark.parametrize("classes, balanced", [(2, False), (2, True), (4, False)])
def test_the_head_and_its_penalty_are_scikit_learns(classes, balanced):
    linear, selection = pytest.importorskip("sklearn.linear_model"), pytest.importorskip("sklearn.model_selection")
    rng = np.random.default_rng(classes)
    y = rng.choice(classes, 300, p=np.arange(1, classes + 1) / sum(range(classes + 1)))
    x = (rng.normal(size=(300, 60)) + 0.3 * rng.normal(size=(classes, 60))[y]) @ rng.normal(size=(60, 80)) + 50
    shares = len(y) / classes / np.bincount(y)[y] if balanced else np.ones(300)
    parts = np.arange(300) % 5
    weight, bias, chosen = baselines.fit_linear_head(*map(torch.tensor, (x, y, shares, parts)))

    z, losses = (x - x.mean(0)) / x.std(0), {}
    for c in (1e-4, 1e-3, 1e-2, 1e-1, 1.0):
        model, split = linear.LogisticRegression(C=c, tol=1e-9, max_iter=5000), selection.PredefinedSplit(parts)
        p = selection.cross_val_predict(model, z, y, cv=split, method="predict_proba", params={"sample_weight": shares})
        losses[c] = -shares @ np.log(p[np.arange(300), y])
    assert chosen == min(losses, key=losses.get)
    wanted = model.set_params(C=chosen).fit(z, y, sample_weight=shares).predict_proba(z)
    np.testing.assert_allclose((torch.tensor(x) @ weight.T + bias).softmax(1), wanted, atol=1e-3)


@pytest.fixture(scope="module")
def probe(tmp_path_factory, table):
    """Five folds on one frozen network, and how many images the encoder was given."""
    given, infer = [], baselines.infer
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(baselines, "infer", lambda run, model, side: given.append(len(side)) or infer(run, model, side))
        return train(BASELINES, table, tmp_path_factory.mktemp("probe"), "--method", "linear", "--fold", "all"), sum(
            given
        )


def test_folds_that_share_an_encoder_share_its_pass_in_training_and_in_use(probe, table, tmp_path, capsys):
    folder, encoded = probe
    assert encoded == 60 and len(Classifier(folder).networks) == 1
    each = []
    for model in [*sorted(folder.glob("fold*")), folder]:
        cli(capsys, "predict", model, table.parent, "--overwrite", "--out", tmp_path / "out.csv")
        each.append(probabilities(tmp_path / "out.csv"))
    for name, mean in each[-1].items():
        assert mean == pytest.approx(np.mean([fold[name] for fold in each[:-1]], axis=0), abs=1e-5)
    for name, wanted in probabilities(folder / "fold3/predictions.csv").items():
        assert each[3][name] == pytest.approx(wanted, abs=1e-4)
    cli(capsys, "calibrate", folder, "--normal", "a", "--out", tmp_path / "model.pt")
    assert (tmp_path / "model.pt").stat().st_size < 1.3 * (folder / "fold0/model.pt").stat().st_size


def test_the_encoder_and_its_batchnorm_statistics_do_not_change(tmp_path, table, runs):
    run = train(BASELINES, table, tmp_path, "--method", "linear", "--arch", "resnet18", "--weights", runs[CMIXUP])
    ours = weights(run)
    for name, value in torch.load(runs[CMIXUP] / "encoder.pt").items():
        assert name.endswith("num_batches_tracked") or torch.equal(ours[name], value)
    assert read_log(run)[0]["val_accuracy"] > 0.8


def test_a_head_that_is_a_convolution_is_fitted_too(tmp_path, table, capsys):
    run = train(BASELINES, table, tmp_path / "run", "--method", "linear", "--arch", "squeezenet1_1", "--image-size", 32)
    cli(capsys, "predict", run, table.parent, "--out", tmp_path / "out.csv")
    for name, wanted in probabilities(run / "predictions.csv").items():
        assert probabilities(tmp_path / "out.csv")[name] == pytest.approx(wanted, abs=1e-3)


def test_embeddings_are_what_the_head_reads(tmp_path, table, probe, capsys):
    cli(capsys, "embed", probe[0] / "fold0", table.parent, "--out", tmp_path / "e.npz")
    stored, (weight, bias) = np.load(tmp_path / "e.npz"), list(weights(probe[0] / "fold0").values())[-2:]
    ours = dict(zip(stored["filename"], (torch.tensor(stored["embedding"]) @ weight.T + bias).softmax(1), strict=True))
    assert list(ours) == [row["filename"] for row in read_csv(table)]
    for name, wanted in probabilities(probe[0] / "fold0/predictions.csv").items():
        assert ours[name].tolist() == pytest.approx(wanted, abs=1e-4)
