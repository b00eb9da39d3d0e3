import re

import pytest
import torch

import vit_pool_capsule as script
from datasets import UserError


def build(*flags, classes=1000):
    return script.build_classifier(vars(script.parse_args(list(map(str, flags)))), classes)


def from_timm(weights, depths):
    """timm's PiT state dict under our names."""
    renamed = {
        "pos_embed": "position",
        "cls_token": "class_token",
        "patch_embed.conv": "embed",
        "attn.qkv": "qkv",
        "attn.proj": "project",
        "mlp.fc1": "mlp.0",
        "mlp.fc2": "mlp.2",
        "pool.conv": "patches",
        "pool.fc": "class_token",
    }
    result = {}
    for name, value in weights.items():
        if place := re.match(r"transformers\.(\d)\.(?:blocks\.(\d)\.)?(.*)", name):
            stage = int(place[1])
            name = f"layers.{sum(depths[:stage]) + stage + int(place[2] or -1)}.{place[3]}"
        for theirs, ours in renamed.items():
            name = name.replace(theirs, ours)
        result[name] = value.flatten(2).transpose(1, 2) if name == "position" else value
    return result


def test_pit_ti_with_timms_random_weights_gives_timms_logits_and_gradients():
    torch.manual_seed(0)
    theirs = pytest.importorskip("timm").create_model("pit_ti_224").eval()
    ours = build("--arch", "pit_ti", "--image-size", 224).eval()
    ours.load_state_dict(from_timm(theirs.state_dict(), [2, 6, 4]))
    images = torch.randn(2, 3, 224, 224)
    logits, wanted = ours(images), theirs(images)
    torch.testing.assert_close(logits, wanted, atol=1e-4, rtol=0)
    (logits.square().mean() + wanted.square().mean()).backward()
    gradients = from_timm({name: p.grad for name, p in theirs.named_parameters()}, [2, 6, 4])
    torch.testing.assert_close({name: p.grad for name, p in ours.named_parameters()}, gradients, atol=1e-5, rtol=1e-3)


@pytest.mark.parametrize("arch, millions", [("pit_ti", 4.9), ("pit_xs", 10.6), ("pit_s", 23.5)])
def test_pits_shapes_have_the_published_parameter_counts(arch, millions):
    model = build("--arch", arch, "--image-size", 224)
    assert sum(p.numel() for p in model.parameters()) / 1e6 == pytest.approx(millions, abs=0.06)


def test_the_papers_shape_pools_three_times():
    model, shapes = build("--preset", "paper", "--image-size", 336, classes=11), []
    for layer in model.layers:
        if isinstance(layer, script.Pooling):
            layer.register_forward_hook(lambda module, given, output: shapes.append(tuple(output.shape[1:])))
    assert model(torch.zeros(1, 3, 336, 336)).shape == (1, 11)
    assert shapes == [(1 + 11**2, 128), (1 + 6**2, 256), (1 + 3**2, 512)]


def test_one_stage_is_a_plain_vit():
    assert [type(layer) for layer in build("--depths", 3).layers] == [script.Block] * 3


@pytest.mark.parametrize(
    "flags, message", [(["--image-size", 50], "--image-size 48 or 56"), (["--heads", "2,3,4,8"], "multiple")]
)
def test_a_shape_that_cannot_work_says_which_would(flags, message):
    with pytest.raises(UserError, match=message):
        build(*flags)


@pytest.mark.parametrize("name", ["paper", "small", "pit_ti", "pit_xs", "pit_s"])
def test_each_public_shape_builds_a_network(name):
    with torch.device("meta"):
        assert script.PoolingViT(8, 336, **script.SHAPES[name])(torch.zeros(2, 3, 336, 336)).shape == (2, 8)
