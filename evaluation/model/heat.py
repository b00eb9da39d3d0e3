"""Heat maps: where in a frame a model sees its class."""

import numpy as np
import torch
import torch.nn.functional as F

from .classifier import Classifier


def saliency(model: Classifier, pixels: np.ndarray, target: int) -> np.ndarray:
    """[size, size] from 0 to 1: how strongly each place moves the target's log-odds (Simonyan et al., 2014).

    The input gradient needs nothing of a network's insides. Averaging over the flips and blurring take off its noise.
    """
    image = torch.from_numpy(pixels).to(model.mean.device).float().requires_grad_()
    energy = torch.zeros_like(image[0])
    for axes in ([], [1], [2], [1, 2]):
        logits = model(image.flip(axes)[None])[0]
        rest = torch.cat([logits[:target], logits[target + 1 :]])
        energy += torch.autograd.grad(logits[target] - rest.logsumexp(0), image)[0].square().sum(0)
    for _ in range(2):
        width = model.size // 16 | 1 if model.size >= 48 else 3
        energy = F.avg_pool2d(energy[None], width, 1, width // 2)[0]
    return (energy / energy.max().clamp(min=1e-30)).cpu().numpy()
