"""Teaching one network to answer as another does (Hinton et al., 2015), on varied views of some frames."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..console import ProgressLine
from .arithmetic import fastest
from .cascade import resized
from .networks import head_name, is_dino, with_features

BATCH = 32
SOFTENING = 2  # a temperature, which lets the teacher's doubts count
FEATURE_WEIGHT = 2  # of the loss on the teacher's features, which say more about a frame than its few logits
WARMUP = 0.15


@dataclass
class Lessons:
    views: Tensor  # uint8 [N, 3, size, size], at the student's size
    logits: Tensor  # the teacher's, [N, classes]
    features: Tensor  # the teacher's, standardised, [N, D]


def vary(images: Tensor) -> Tensor:
    """Float images from 0 to 255, as other cameras might show them. A quarter stay as they are."""

    def draw(low: float, high: float) -> Tensor:
        return torch.empty(len(images), 1, 1, 1, device=images.device).uniform_(low, high)

    angle, zoom = draw(-math.pi, math.pi).flatten(), draw(1, 1.5).flatten()
    cos, sin, still = angle.cos() / zoom, angle.sin() / zoom, torch.zeros_like(angle)
    theta = torch.stack([cos, sin, still, -sin, cos, still], dim=1).view(-1, 2, 3)
    x = F.grid_sample(images, F.affine_grid(theta, list(images.shape), align_corners=False), align_corners=False)
    x = x * draw(0.75, 1.25)  # brightness
    x = torch.lerp(x.mean((1, 2, 3), keepdim=True), x, draw(0.75, 1.25))  # contrast
    x = torch.lerp(x.mean(1, keepdim=True), x, draw(0.75, 1.25))  # saturation
    axis = torch.linspace(-1, 1, x.shape[-1], device=x.device)
    x = x * (torch.hypot(axis[:, None], axis) < draw(0.95, 1.4))  # a round field of view
    x = torch.lerp(x, F.avg_pool2d(x, 3, 1, 1, count_include_pad=False), draw(-0.5, 1))  # sharper or softer
    return torch.where(draw(0, 1) < 0.25, images, x.clamp(0, 255))


@torch.no_grad()
def prepare_lessons(
    teacher: Callable[[Tensor], tuple[Tensor, Tensor]], frames: Tensor, count: int, size: int, device: torch.device
) -> Lessons:
    """`count` views of uint8 frames. `teacher` gives the logits and the features of framed images."""
    order = torch.cat([torch.randperm(len(frames)) for _ in range(math.ceil(count / len(frames)))])[:count]
    progress, views, logits, features = ProgressLine("views for the lessons", count), [], [], []
    for done, rows in enumerate(order.split(BATCH)):
        images = vary(frames[rows].to(device).float())
        answer, read = teacher(images)
        views.append(resized(images, size).round().to(torch.uint8).cpu())
        logits.append(answer.cpu())
        features.append(read.cpu())
        progress.show(done * BATCH + len(rows))
    every = torch.cat(features)
    return Lessons(torch.cat(views), torch.cat(logits), (every - every.mean(0)) / every.std(0).clamp(min=1e-6))


def teach(student: nn.Module, lessons: Lessons, prepare: Callable[[Tensor], Tensor], epochs: int, lr: float) -> None:
    """Each epoch shows every view, turned or mirrored anew. `prepare` normalises images."""
    device, head = next(student.parameters()).device, student.get_submodule(head_name(student))
    student.eval().requires_grad_(True)  # so BatchNorm keeps the statistics of real frames
    width = with_features(student, prepare(lessons.views[:2].to(device)))[1].shape[1]
    to_teachers = nn.Linear(width, lessons.features.shape[1], device=device)
    new = {*head.parameters(), *to_teachers.parameters()}
    groups = [
        {"params": [parameter for parameter in student.parameters() if parameter not in new], "lr": lr},
        {"params": [*head.parameters(), *to_teachers.parameters()], "lr": 1e-3},
    ]
    optimizer = torch.optim.Adam(groups)
    batches = [rows for _ in range(epochs) for rows in torch.randperm(len(lessons.views)).split(BATCH)]

    def share_of_rate(step: int) -> float:
        return min((step + 1) / (WARMUP * len(batches)), (1 + math.cos(math.pi * step / len(batches))) / 2)

    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, share_of_rate)
    in_bf16 = is_dino(student) and fastest(device) == "bf16"
    progress = ProgressLine("views learned", epochs * len(lessons.views))
    for step, rows in enumerate(batches):
        views = lessons.views[rows].to(device).rot90(step % 4, (2, 3))
        with torch.autocast("cpu", torch.bfloat16, enabled=in_bf16):
            logits, features = with_features(student, prepare(views.flip(3) if step % 8 > 3 else views))
        wanted = (lessons.logits[rows].to(device) / SOFTENING).softmax(1)
        loss = SOFTENING**2 * F.cross_entropy(logits / SOFTENING, wanted)
        loss += FEATURE_WEIGHT * F.mse_loss(to_teachers(features), lessons.features[rows].to(device))
        loss.backward()
        nn.utils.clip_grad_norm_(student.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
        progress.show(step * BATCH + len(rows))
    student.requires_grad_(False)
