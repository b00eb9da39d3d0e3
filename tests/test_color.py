"""Colour statistics beside a network's features."""

import numpy as np
import pytest
import torch
from PIL import Image
from support import BASELINES, cli, make_table, probabilities, read_json, train, weights

import baselines
import datasets
import evaluate
from evaluation.model.classifier import Classifier
from evaluation.model.heat import heat_map
from evaluation.model.loading import load_model


def test_the_statistics_are_numpys_quantiles_inside_the_field_of_view():
    ndimage = pytest.importorskip("scipy.ndimage")
    rgb = np.random.default_rng(0).uniform(0.1, 1, (3, 28, 28))
    rgb[:, :5] = rgb[:, 20:, 22:] = 0
    inside = ndimage.binary_erosion(rgb.max(0) > 0, np.ones((3, 3)), border_value=1)
    red, green, blue = np.log(rgb + 0.02)
    maps = [red - green, green - blue, (red - green) - (green - blue), np.log(rgb.mean(0) + 0.02)]
    share = ndimage.uniform_filter(inside.astype(float), 7, mode="constant").clip(min=1e-9)
    maps += [own - ndimage.uniform_filter(own * inside, 7, mode="constant") / share for own in maps]
    wanted = [np.quantile(own[inside], baselines.ColorStatistics.QUANTILES, method="nearest") for own in maps]

    images = torch.tensor(np.stack([rgb, 0 * rgb])).float().repeat_interleave(4, 2).repeat_interleave(4, 3)
    mean, deviation = torch.tensor(baselines.IMAGENET).view(2, 3, 1, 1)
    ours = baselines.ColorStatistics(baselines.IMAGENET)((images - mean) / deviation)
    np.testing.assert_allclose(ours[0], np.ravel(wanted), atol=1e-4)
    assert not ours[1].any()  # a black frame


def test_the_colour_head_is_scikit_learns_nearest_centroid_but_for_its_scale_and_biases():
    neighbors, rng = pytest.importorskip("sklearn.neighbors"), np.random.default_rng(0)
    y = np.repeat([0, 1, 2], [300, 60, 40])
    x = (rng.normal(size=(400, 5)) + rng.normal(size=(3, 5))[y]) * [1, 10, 100, 1, 1]
    weight, bias = baselines.fit_nearest_mean(torch.tensor(x), torch.tensor(y), 3)
    ratios = weight.numpy() * x.std(0) / neighbors.NearestCentroid().fit((x - x.mean(0)) / x.std(0), y).centroids_
    assert ratios.min() > 0 and ratios.std() < 1e-9
    p = (torch.tensor(x) @ weight.T + bias).softmax(1).numpy()
    np.testing.assert_allclose(np.mean([p[y == c].mean(0) for c in range(3)], axis=0), 1 / 3, atol=1e-3)


@pytest.mark.parametrize("flags", ["--method linear", "--keep best", "--arch squeezenet1_1 --image-size 32"])
def test_any_network_reads_colour_and_predicts_as_it_was_tested(tmp_path, table, capsys, flags):
    run = train(BASELINES, table, tmp_path / "run", "--color-features", *flags.split())
    assert read_json(run / "config.json")["name"].endswith("-color")
    assert weights(run)["head.weight"][:, -64:].abs().max() > 0
    cli(capsys, "predict", run, table.parent, "--out", tmp_path / "out.csv")
    for name, wanted in probabilities(run / "predictions.csv").items():
        assert probabilities(tmp_path / "out.csv")[name] == pytest.approx(wanted, abs=1e-4)


def test_colour_changes_nothing_in_the_networks_training_and_its_encoder_can_be_taken(tmp_path, table, runs):
    run = train(BASELINES, table, tmp_path / "run", "--color-features")
    plain, ours = weights(runs[BASELINES]), weights(run)
    *encoder, head_weight, _ = plain
    assert all(torch.equal(plain[name], ours[f"encoder.{name}"]) for name in encoder)
    torch.testing.assert_close(ours["head.weight"][:, :-64], baselines.NETWORK_SHARE * plain[head_weight])
    probe = weights(train(BASELINES, table, tmp_path / "probe", "--method", "linear", "--weights", run))
    assert all(torch.equal(plain[name], probe[name]) for name in encoder if "num_batches" not in name)


def test_the_colours_run_on_any_device():
    model = baselines.WithColor(baselines.DinoV2(3, 28, 8, 2), 28, baselines.IMAGENET).to("meta")
    assert model(torch.zeros(2, 3, 28, 28, device="meta")).shape == (2, 3)


def small_dino(classes, size):
    network = baselines.DinoV2(classes, size, width=16, heads=2)
    network.blocks = network.blocks[:3]
    return network


@pytest.fixture(scope="module")
def robust(tmp_path_factory):
    """The preset's folds with a DINOv2 that is 16 numbers wide and three blocks deep, calibrated and compressed."""
    folder = tmp_path_factory.mktemp("robust")
    table = make_table(folder / "data", 120, ("bleeding", "normal", "ulcer"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(baselines.WRITTEN_OUT, "dinov2_small", small_dino)
        flags = ["--preset", "robust", "--weights", "none", "--image-size", 56, "--epochs", 1, "--fold", "all"]
        baselines.main(list(map(str, [*flags, "--data", table, "--run-dir", folder / "run", "--device", "cpu"])))
        evaluate.main(["calibrate", str(folder / "run"), "--out", str(folder / "m.pt")])
        evaluate.main(["compress", str(folder / "m.pt"), "--out", str(folder / "fast.pt"), "--device", "cpu"])
        yield folder


@pytest.mark.parametrize("precision", ["fp32", "int8", "bf16"])
def test_robust_is_compressed_with_a_cascade_in_any_precision(robust, monkeypatch, precision):
    monkeypatch.setattr(Classifier, "own_precision", lambda _: precision)
    pixels = np.stack([datasets.decode(robust / f"data/frames/f{number}.bmp", 56) for number in range(12)])
    fast = load_model(robust / "fast.pt")
    assert fast.small and fast.precision == precision
    assert fast.probabilities(pixels).argmax(1).tolist() == [0, 1, 2] * 4
    assert heat_map(fast, pixels[0], 0).max() == 1


@pytest.mark.parametrize("suffix", ["pt", "pt2", pytest.param("onnx", marks=pytest.mark.slow)])
def test_robust_is_exported(tmp_path, robust, capsys, monkeypatch, suffix):
    monkeypatch.setattr(Classifier, "own_precision", lambda _: "fp32")
    pixels = np.stack([datasets.decode(robust / f"data/frames/f{number}.bmp", 56) for number in range(3)])
    runtime = pytest.importorskip("onnxruntime") if suffix == "onnx" else None
    cli(capsys, "export", robust / "fast.pt", "--out", out := tmp_path / f"out.{suffix}")
    if runtime:
        ours = runtime.InferenceSession(out).run(None, {"images": pixels})[0]
    elif suffix == "pt2":
        ours = torch.export.load(out).module()(torch.from_numpy(pixels))
    else:
        ours = evaluate.load(out).predict(pixels.transpose(0, 2, 3, 1)).probabilities
    np.testing.assert_allclose(ours, load_model(robust / "fast.pt").probabilities(pixels), atol=1e-4)


@pytest.mark.parametrize("flags", [["--method", "linear"], ["--epochs", 1]])
def test_on_grey_frames_a_trace_of_colour_changes_nothing(tmp_path, flags):
    table, rng = make_table(tmp_path, classes="ab"), np.random.default_rng(0)
    frames = (rng.integers(60, 150, (60, 16, 16, 1)) + 50 * (np.arange(60) % 2)[:, None, None, None]).repeat(3, 3)
    for index, frame in enumerate(frames.astype(np.uint8)):
        Image.fromarray(frame).save(tmp_path / f"frames/f{index}.bmp")
    model = evaluate.load(train(BASELINES, table, tmp_path / "run", "--color-features", *flags), "cpu")
    grey, tinted = (model.predict((frames + tint).astype(np.uint8)).probabilities for tint in (0, [1, 0, 0]))
    np.testing.assert_allclose(tinted, grey, atol=0.05)
