import numpy as np
import pytest
import torch
import torchvision.transforms.v2.functional as TF
from torchvision.transforms import InterpolationMode

from cmixup_simsiam import apply_augmentation, augment, draw_augmentation

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def noise(count, size):
    return torch.randint(256, (count, 3, size, size), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))


def with_torchvision(image, draw):
    shift = [float(draw.get("shift", 0)) * image.shape[-1], 0.0]
    angle, scale = float(draw["degrees"]), float(draw.get("scale", 1))
    x = TF.affine(image / 255, angle, shift, scale, [0.0], InterpolationMode.BILINEAR)
    if "jitter" in draw:
        brightness, contrast, saturation = draw["jitter"].tolist()
        x = TF.adjust_saturation(TF.adjust_contrast(TF.adjust_brightness(x, brightness), contrast), saturation)
    x = TF.horizontal_flip(x) if draw["flip_x"] else x
    return TF.normalize(TF.vertical_flip(x) if draw["flip_y"] else x, MEAN, STD)


@pytest.mark.parametrize("recipe, size", [("cmixup", 33), ("cmixup", 224), ("capsule", 48)])
def test_fixed_draws_match_torchvisions_functional_transforms(recipe, size):
    images, draws = noise(24, size), draw_augmentation(recipe, 24, np.random.default_rng(0))
    draws.pop("noise", None)
    wanted = [with_torchvision(image, {k: v[i] for k, v in draws.items()}) for i, image in enumerate(images)]
    torch.testing.assert_close(apply_augmentation(images, draws), torch.stack(wanted), atol=1e-3, rtol=0)


def test_noise_has_each_images_own_strength():
    draws = {"flip_x": np.zeros(2), "flip_y": np.zeros(2), "degrees": np.zeros(2), "noise": np.array([0.01, 0.03])}
    views = apply_augmentation(torch.full((2, 3, 100, 100), 128, dtype=torch.uint8), draws)
    assert (views[:, 0].std((1, 2)) * STD[0]).tolist() == pytest.approx([0.01, 0.03], rel=0.05)


def test_the_draws_are_the_papers():
    draws = draw_augmentation("cmixup", 5000, np.random.default_rng(0))
    for name, bounds in {"scale": (0.95, 1.2), "shift": (-0.05, 0.05), "degrees": (-45, 45)}.items():
        assert (draws[name].min(), draws[name].max()) == pytest.approx(bounds, rel=0.01)
    assert (np.sum([draws["scale"] != 1, draws["shift"] != 0, draws["degrees"] != 0], axis=0) == 1).all()
    assert [*draws["jitter"].min(0), *draws["jitter"].max(0)] == pytest.approx([0.75] * 3 + [1.25] * 3, rel=0.01)
    assert np.abs(np.corrcoef(draws["jitter"].T) - np.eye(3)).max() < 0.05
    assert [draws["flip_x"].mean(), draws["flip_y"].mean()] == pytest.approx([0.5, 0.5], abs=0.03)


def test_the_varied_recipe_draws_a_round_field_of_view():
    draws = {"flip_x": np.zeros(2), "flip_y": np.zeros(2), "degrees": np.zeros(2), "radius": np.array([1, 1.5])}
    views = apply_augmentation(torch.full((2, 3, 200, 200), 255, dtype=torch.uint8), draws, (0, 0, 0, 1, 1, 1))
    assert views.mean((1, 2, 3)).tolist() == pytest.approx([np.pi / 4, 1], abs=0.015)


@pytest.mark.parametrize("recipe", ["cmixup", "capsule", "varied"])
def test_each_copy_of_an_image_gets_its_own_view(recipe):
    views = augment(noise(1, 16).repeat(20, 1, 1, 1), recipe, np.random.default_rng(0))
    assert len(views.flatten(1).unique(dim=0)) == 20


def test_no_augmentation_only_normalises():
    images = noise(2, 8)
    torch.testing.assert_close(augment(images, "none", None), TF.normalize(images / 255, MEAN, STD))
