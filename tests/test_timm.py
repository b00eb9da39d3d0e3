"""timm's networks under `--arch timm:NAME`."""

import sys

import numpy as np
import pytest
import torch
from kills import differences
from support import BASELINES, cli, probabilities, read_log, stop_after, train

import baselines
import datasets
from datasets import Data, UserError

timm = pytest.importorskip("timm")


def started(*flags):
    args = baselines.parse_args(list(map(str, flags)))
    run = baselines.Run(args, torch.device("cpu"), data=Data(classes=["a", "b"]))
    return run, baselines.starting_model(run).eval()


def needs_download(name):
    try:
        pytest.importorskip("huggingface_hub").hf_hub_download(f"timm/{name}", "model.safetensors")
    except Exception as error:
        pytest.skip(f"{name} cannot be downloaded: {error}")


@pytest.mark.parametrize(
    "name, flags",
    [
        ("test_vit", []),
        ("test_efficientnet", ["--method", "moco"]),
        pytest.param("test_convnext", ["--method", "balanced-mixup"], marks=pytest.mark.slow),
        pytest.param("convnextv2_atto", [], marks=pytest.mark.slow),
        pytest.param("deit3_small_patch16_224", [], marks=pytest.mark.slow),
        pytest.param("resnet18.a1_in1k", ["--weights", "imagenet"], marks=pytest.mark.slow),
    ],
)
def test_a_network_trains_resumes_predicts_and_exports(tmp_path, table, capsys, name, flags):
    if "imagenet" in flags:
        needs_download(name)
    flags = ["--arch", f"timm:{name}", "--image-size", 32, *flags]
    stop_after(1, BASELINES, table, tmp_path / "run", *flags)
    run = train(BASELINES, table, tmp_path / "run", *flags, "--resume")
    assert differences(run, train(BASELINES, table, tmp_path / "alone", *flags)) == []
    cli(capsys, "predict", run, table.parent, "--out", tmp_path / "out.csv")
    cli(capsys, "export", run, "--out", tmp_path / "m.pt2")
    names, wanted = zip(*probabilities(run / "predictions.csv").items(), strict=True)
    pixels = torch.from_numpy(np.stack([datasets.decode(table.parent / name, 32) for name in names]))
    np.testing.assert_allclose([probabilities(tmp_path / "out.csv")[name] for name in names], wanted, atol=1e-4)
    np.testing.assert_allclose(torch.export.load(tmp_path / "m.pt2").module()(pixels), wanted, atol=1e-4)


@pytest.mark.parametrize(
    "name, size",
    [
        ("mobilenetv3_small_050", 32),  # a hidden layer in its head
        ("levit_128s", 64),  # two heads, each with a BatchNorm
        ("test_convnext", 32),  # a LayerNorm in its head
    ],
)
def test_the_encoder_gives_what_timms_last_layer_reads_from_a_file_that_holds_that_too(tmp_path, name, size):
    theirs = timm.create_model(name, **({"img_size": size} if name.startswith("levit") else {})).eval()
    torch.save(theirs.state_dict(), tmp_path / "w.pth")
    _, ours = started("--arch", f"timm:{name}", "--image-size", size, "--weights", tmp_path / "w.pth")
    images = torch.randn(2, 3, size, size)
    assert ours(images).shape == (2, 2) and baselines.remove_head(ours, size)[0] == "head"
    torch.testing.assert_close(ours(images), theirs.forward_head(theirs.forward_features(images), pre_logits=True))


def test_imagenet_takes_timms_weights():
    needs_download("resnet18.a1_in1k")
    theirs, images = timm.create_model("resnet18.a1_in1k", True, num_classes=0).eval(), torch.randn(2, 3, 32, 32)
    _, ours = started("--arch", "timm:resnet18.a1_in1k", "--image-size", 32, "--weights", "imagenet")
    torch.testing.assert_close(ours.encoder(images), theirs(images), atol=0, rtol=0)


def test_timms_weights_bring_their_normalisation_and_a_failed_download_names_the_ways_out(monkeypatch):
    def offline(*given, **options):
        raise ConnectionError("no route")

    flags = ["--arch", "timm:test_vit", "--image-size", 32, "--weights", "imagenet"]
    monkeypatch.setattr(timm.models._builder, "load_pretrained", lambda *given, **options: None)
    assert started(*flags)[0].normalize == [0.5] * 6
    monkeypatch.setattr(timm.models._builder, "load_pretrained", offline)
    with pytest.raises(UserError, match="no route.*--weights PATH.*--weights none"):
        started(*flags)


def test_a_run_starts_a_probe_of_all_folds_and_a_fine_tuning_with_layer_decay(tmp_path, table):
    flags = ["--arch", "timm:test_vit", "--image-size", 32, "--fold", "all"]
    probe = train(BASELINES, table, tmp_path / "probe", *flags, "--method", "linear")
    decayed = ["--layer-decay", 0.5, "--head-lr", 0.1, "--optimizer", "adamw", "--weights", probe, "--fold", 2]
    run = train(BASELINES, table, tmp_path / "run", *flags, *decayed)
    rates = {group["initial_lr"] for group in torch.load(run / "checkpoint.pt")["optimizer"]["param_groups"]}
    assert read_log(probe / "fold2")[0]["val_accuracy"] > 0.8
    assert rates == {0.1, *(0.001 * 0.5**depth for depth in range(8))}  # the last norm, six blocks, the embedding


def test_synchronising_keeps_the_activations_inside_timms_batchnorms(monkeypatch):
    monkeypatch.setattr(baselines, "WORLD", 2)
    run, model = started("--arch", "timm:test_efficientnet", "--image-size", 32)
    images, run.device = torch.randn(2, 3, 32, 32), torch.device("cuda")
    wanted, synchronised = model(images), baselines.sync_batchnorm(run, model).eval()
    assert isinstance(synchronised.encoder.bn1, torch.nn.SyncBatchNorm)
    torch.testing.assert_close(synchronised(images), wanted)


@pytest.mark.parametrize("size", [160, 32])  # its own, and one for which the positions are resized
@pytest.mark.parametrize("weights", ["w.pth", "w.safetensors", "hf:timm/test_vit.r160_in1k"])
def test_timms_weights_from_a_file_give_the_model_that_imagenet_gives(tmp_path, monkeypatch, size, weights):
    tensors = timm.create_model("test_vit").state_dict()
    torch.save(tensors, tmp_path / "w.pth")
    pytest.importorskip("safetensors.torch").save_file(tensors, tmp_path / "w.safetensors")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(baselines, "download_weights", lambda source: tmp_path / "w.safetensors")
    monkeypatch.setattr(timm.models._builder, "load_state_dict_from_hf", lambda *given, **options: dict(tensors))
    flags = ["--arch", "timm:test_vit", "--image-size", size, "--weights"]
    (run, model), (wanted_run, wanted) = started(*flags, weights), started(*flags, "imagenet")
    assert run.normalize == wanted_run.normalize == [0.5] * 6
    torch.testing.assert_close(model.state_dict(), wanted.state_dict(), atol=0, rtol=0)


def test_the_hubs_name_decides_the_normalisation_and_no_weights_keep_imagenets():
    flags = ["--arch", "timm:vit_base_patch16_224", "--weights", "hf:timm/vit_base_patch16_224.mae"]
    assert baselines.timm_normalization(baselines.parse_args(flags)) == list(baselines.IMAGENET)
    assert started("--arch", "timm:test_vit", "--image-size", 32)[0].normalize == list(baselines.IMAGENET)


@pytest.mark.parametrize(
    "name, message",
    [
        ("convnextv2_ato", "timm:convnextv2_atto"),
        ("hf-hub:timm/resnet18.a1_in1k", "Give --arch timm:resnet18.a1_in1k --weights hf:timm/resnet18.a1_in1k"),
        ("hf_hub:a/b", "Give --arch timm:ARCHITECTURE --weights hf:a/b, with"),
    ],
)
def test_a_name_that_timm_does_not_list_is_refused(name, message):
    with pytest.raises(UserError, match=message):
        started("--arch", f"timm:{name}")


def test_without_the_extra_one_line_gives_the_install_command(tmp_path, table, monkeypatch):
    monkeypatch.setitem(sys.modules, "timm", None)
    with pytest.raises(UserError, match=r'pip install "\.\[timm\]"'):
        train(BASELINES, table, tmp_path / "run", "--arch", "timm:resnet18")
    assert not (tmp_path / "run").exists()
