import math
from contextlib import nullcontext

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support import BASELINES, Spy, drive, load, make_table, read_json, read_log, train
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

import baselines as script
import cmixup_simsiam
import datasets
from baselines import MoCo
from datasets import UserError
from evaluation.model.classifier import Classifier


def build(arch, classes=10, size=32):
    return script.build_classifier({"arch": arch, "image_size": size}, classes)


@pytest.mark.parametrize(
    "arch, classes, size, millions",
    [
        ("resnet32", 10, 32, 0.46),
        ("resnet56", 10, 32, 0.85),
        ("wrn16_2", 10, 32, 0.69),
        ("wrn40_2", 10, 32, 2.24),
        ("shufflenet_v1", 1000, 224, 1.87),
        ("cait", 1000, 224, 11.96),
    ],
)
def test_written_out_networks_have_the_published_parameter_counts(arch, classes, size, millions):
    assert sum(p.numel() for p in build(arch, classes, size).parameters()) / 1e6 == pytest.approx(millions, abs=0.01)


def test_shufflenet_v1_has_the_published_cost():
    model = build("shufflenet_v1", 1000, 224).eval()
    with FlopCounterMode(display=False) as counter:
        model(torch.zeros(1, 3, 224, 224))
    assert counter.get_total_flops() / 2e6 == pytest.approx(137, abs=1.5)  # table 1 of Zhang et al., three groups


def test_cait_gives_timms_logits():
    torch.manual_seed(0)
    theirs = pytest.importorskip("timm").create_model("cait_xxs24_224", img_size=64, num_classes=10).eval()
    for name, parameter in theirs.named_parameters():  # as initialised, LayerScale would hide the blocks
        if "gamma" in name or "proj_l" in name or "proj_w" in name or "bias" in name:
            nn.init.normal_(parameter, std=0.5)
    renamed = {"blocks_token_only": "class_blocks", "patch_embed.proj": "embed", "pos_embed": "position"}
    renamed |= {"cls_token": "class_token", "gamma_": "scale", "attn.proj_l": "talk_before", "mlp.fc1": "mlp.0"}
    renamed |= {"attn.proj_w": "talk_after", "attn.proj": "project", "mlp.fc2": "mlp.2"}
    renamed |= {"attn.q.": "query.", "attn.k.": "key.", "attn.v.": "value."}
    weights = {}
    for name, value in theirs.state_dict().items():
        name = "patch_" + name if name.startswith("blocks.") else name
        for old, new in renamed.items():
            name = name.replace(old, new)
        if "attn.qkv" in name:
            parts = zip(("query", "key", "value"), value.chunk(3), strict=True)
            weights |= {name.replace("attn.qkv", part): chunk for part, chunk in parts}
        else:
            weights[name] = value
    ours = build("cait", size=64).eval()
    ours.load_state_dict(weights)
    images = torch.randn(2, 3, 64, 64)
    torch.testing.assert_close(ours(images), theirs(images), atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    "arch, size, message",
    [
        ("resnet-50", 32, "nearest names are resnet50"),
        ("alexnet", 32, "alexnet cannot take 32 px"),
        ("maxvit_t", 64, "Use --image-size 224"),
        ("cait", 40, "multiple of 16"),
    ],
)
def test_a_network_that_cannot_be_built_says_so_at_once(arch, size, message):
    with pytest.raises(UserError, match=message):
        build(arch, size=size)


@pytest.mark.parametrize("arch", ["efficientnet_b0", "efficientnet_v2_s", "mnasnet0_5", "inception_v3", "resnet18"])
def test_a_head_for_two_classes_starts_as_small_as_torchs_linear_layer(arch):
    weight = list(build(arch, classes=2, size=96).parameters())[-2]
    # Uniform within ±1/√n, a row of n has a length of 1/√3. torchvision's EfficientNets give it 14.6.
    assert weight.norm(dim=1).tolist() == pytest.approx([3**-0.5] * 2, rel=0.1)


def test_balanced_mixup_mixes_images_and_labels_by_one_lambda_from_beta_alpha_1():
    images = torch.tensor([0, 0, 255, 255], dtype=torch.uint8).view(4, 1, 1, 1).expand(4, 3, 1, 1)
    spy, flags = Spy(torch.tensor([[2.0, 0.0], [1.0, 0.0]])), ["--augment", "none", "--mixup-alpha", 0.3]
    flags += ["--method", "balanced-mixup"]
    recorded = drive(script.train_supervised, flags, images, torch.tensor([0, 0, 1, 1]), spy, steps=1000)
    drawn = [(mixed[:, 0].flatten() * 0.229 + 0.485).tolist() for mixed in spy.inputs]  # 0 mixed with 1 is lambda
    for values, (lam, other) in zip(recorded, drawn, strict=True):
        assert lam == other
        torch.testing.assert_close(values["loss"], F.cross_entropy(spy.outputs, torch.tensor([[1 - lam, lam]] * 2)))
    assert np.mean(drawn) == pytest.approx(0.3 / 1.3, abs=0.03)


def test_balanced_mixups_second_half_is_drawn_by_class(tmp_path, monkeypatch):
    halves, batches = [], script.batches

    def spy(*given):
        for images, labels, rng in batches(*given):
            halves.append(labels.view(2, -1))
            yield images, labels, rng

    monkeypatch.setattr(script, "batches", spy)
    table = make_table(tmp_path, 200, "aaaaaaaaab")
    train(BASELINES, table, tmp_path / "run", "--method", "balanced-mixup", "--image-size", 8)
    assert torch.cat(halves, 1).float().mean(1).tolist() == pytest.approx([0.1, 0.5], abs=0.08)


def test_mocos_keys_are_normalised_in_shuffled_sub_batches_and_return_in_order():
    torch.manual_seed(0)
    moco, x = MoCo(nn.BatchNorm1d(8), 8, 10, 0.9), torch.randn(8, 8)
    shuffle = torch.tensor([5, 0, 7, 2, 1, 6, 3, 4])
    queries, keys = moco(x, x, shuffle)
    for part in shuffle.chunk(2):
        torch.testing.assert_close(keys[part], F.normalize(moco.query_encoder(x[part])))
    assert not torch.allclose(queries, keys, atol=0.01) and not keys.requires_grad


def test_the_key_encoder_trails_by_the_momentum():
    moco = MoCo(nn.Identity(), 4, 10, 0.9)
    nn.init.constant_(moco.query_encoder[1].weight, 3)
    nn.init.constant_(moco.key_encoder[1].weight, 1)
    moco(torch.randn(4, 4), torch.randn(4, 4), torch.arange(4))
    torch.testing.assert_close(moco.key_encoder[1].weight, torch.full((4, 4), 1.2))


def test_a_queue_of_10_wraps_round_batches_of_4():
    moco = MoCo(nn.Identity(), 4, 10, 0.9, dim=1)
    for step, keys in enumerate(torch.arange(12.0).view(3, 4, 1)):
        moco.enqueue(keys, step)
    assert moco.queue.flatten().tolist() == [10, 11, 2, 3, 4, 5, 6, 7, 8, 9]


def test_info_nce_matches_a_hand_calculation():
    queue = torch.tensor([[0.0, 1.0], [-1.0, 0.0]])
    loss = script.info_nce(torch.tensor([[1.0, 0.0]]), torch.tensor([[0.6, 0.8]]), queue, 0.2)
    assert loss.item() == pytest.approx(-math.log(math.exp(3) / (math.exp(3) + 1 + math.exp(-5))), rel=1e-5)


def test_moco_shortens_its_queue_keeps_plain_batchnorm_and_fine_tunes(tmp_path, table, monkeypatch, capsys):
    synchronised = []
    monkeypatch.setattr(script, "sync_batchnorm", lambda run, model: synchronised.append(type(model)) or model)
    log = read_log(train(BASELINES, table, tmp_path / "moco", "--method", "moco"))
    said = capsys.readouterr().out
    assert "queue is shortened to 21 keys" in said and "queue is filling for 2 steps" in said
    assert synchronised == [nn.Sequential]
    assert [line["stage"] for line in log] == ["pretrain", "pretrain", "train", "train"]


@pytest.mark.parametrize(
    "device, world, flags, wanted",
    [("cuda", 2, [], True), ("cuda", 2, ["--no-sync-batchnorm"], False), ("cuda", 1, [], False), ("cpu", 2, [], False)],
)
@pytest.mark.parametrize("module", [script, cmixup_simsiam])
def test_batchnorm_is_synchronised_on_several_gpus_unless_exempt(monkeypatch, module, device, world, flags, wanted):
    monkeypatch.setattr(module, "WORLD", world)
    run = module.Run(module.parse_args(flags), torch.device(device))
    assert isinstance(module.sync_batchnorm(run, script.conv_norm(3, 4, 3))[1], nn.SyncBatchNorm) == wanted


def test_a_network_that_checks_its_weights_version_trains_starts_another_run_and_loads(tmp_path, table):
    first = train(BASELINES, table, tmp_path / "first", "--arch", "mnasnet0_5", "--epochs", 1)
    second = train(BASELINES, table, tmp_path / "second", "--arch", "mnasnet0_5", "--weights", first, "--lr", 0)
    assert torch.equal(*(Classifier(run).networks[0].layers[0].weight for run in (first, second)))


def test_a_network_with_slow_batchnorm_statistics_learns_in_a_short_run(tmp_path, table):
    flags = ["--arch", "mobilenet_v3_small", "--image-size", 32, "--epochs", 20, "--batch-size", 8, "--keep", "last"]
    assert read_json(train(BASELINES, table, tmp_path, *flags) / "metrics.json")["accuracy"] > 0.9


@pytest.mark.parametrize(
    "flags", ["--method linear --epochs 50", "--pretrain-epochs 100", "--method balanced-mixup --balance loss"]
)
def test_a_typed_value_that_the_method_would_replace_is_refused_unless_the_run_to_resume_has_it(flags, capsys):
    words = ["--data", "x", *flags.split()]
    with pytest.raises(SystemExit):
        script.parse_args(words)
    assert f"leave out {words[-2]}" in capsys.readouterr().err
    stored = vars(script.parse_args(words[:-2])) | {"command": f"baselines.py {flags}"}
    assert vars(script.parse_args(words, stored)) | {"command": ""} == stored | {"command": ""}


def test_a_typed_flag_of_another_method_is_refused(capsys):
    script.parse_args(["--preset", "probe", "--batch-size", "8", "--pretrain-epochs", "0"])
    script.parse_args(["--method", "moco", "--moco-queue", "8", "--lr", "1"])
    with pytest.raises(SystemExit, match="2"):
        script.parse_args(["--preset", "probe", "--lr", "1", "--moco-queue", "8"])
    assert "leave out --lr, --moco-queue" in capsys.readouterr().err


def test_all_folds_of_the_strong_preset_take_the_first_folds_number_of_epochs(tmp_path, monkeypatch):
    asked = []
    monkeypatch.setattr(script, "strong_epochs", lambda images: asked.append(images) or 1)
    flags = ["--preset", "strong", "--arch", "wrn16_2", "--weights", "none", "--image-size", "8", "--fold", "all"]
    script.main([*flags, "--data", str(make_table(tmp_path, 63)), "--run-dir", str(tmp_path / "run")])
    sizes = [read_json(tmp_path / f"run/fold{fold}/config.json")["sizes"]["train"] for fold in range(5)]
    assert set(asked) == {sizes[0]} != set(sizes)


@pytest.mark.parametrize("size, runs", [(224, True), (63, True), (160, False)])
def test_on_mps_a_size_that_alexnet_cannot_pool_there_gets_one_message(size, runs):
    run = script.Run(script.parse_args(["--arch", "alexnet", "--image-size", str(size)]), torch.device("mps"))
    with nullcontext() if runs else pytest.raises(UserError, match="MPS cannot pool alexnet"):
        assert script.starting_model(run).training


@pytest.mark.parametrize("flags", [[], ["--method", "linear"]])
def test_a_model_keeps_a_summary_of_the_kept_epochs_training_features(tmp_path, table, flags):
    run = train(BASELINES, table, tmp_path, *flags)
    pixels = np.stack([datasets.decode(table.parent / record.filename, 16) for record in load(table).subset("train")])
    wanted = Classifier(run).embeddings(pixels).mean(0)
    np.testing.assert_allclose(Classifier(run).folds[0].feature_summary["mean"], wanted, atol=1e-4)
