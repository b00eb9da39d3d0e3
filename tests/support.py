"""Small data and short runs for the tests."""

import argparse
import csv
import importlib
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from kills import launcher
from PIL import Image
from real_data import REAL_DATA

import datasets
import evaluate

ROOT = Path(__file__).resolve().parent.parent
CMIXUP, VIT, BASELINES = "cmixup_simsiam", "vit_pool_capsule", "baselines"
TINY = {
    CMIXUP: "--pretrain-epochs 2 --epochs 1 --batch-size 16 --pretrain-lr 0.05",
    VIT: "--epochs 3 --batch-size 8 --depths 1,1 --heads 1,2 --head-dim 8 --patch-size 4",
    BASELINES: "--arch wrn16_2 --batch-size 16",
}
needs_real_data = pytest.mark.skipif(not REAL_DATA.exists(), reason="no real data; set CLEANENDO_DATA")


def save_image(path, seed=0, size=(16, 16), channel=None):
    """Noise, brighter in one channel if that is given."""
    pixels = np.random.default_rng(seed).integers(0, 128, (size[1], size[0], 3), np.uint8)
    if channel is not None:
        pixels[..., channel % 3] += 100
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)
    return path


def write_csv(path, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)
    return path


def read_csv(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def make_table(folder, count=60, classes=("a", "b", "c"), sides=None):
    rows = [["filename", "label", "group", *(["split"] if sides else [])]]
    for index in range(count):
        save_image(folder / f"frames/f{index}.bmp", index, channel=index % len(classes))
        side = [sides[index]] if sides else []
        rows.append([f"frames/f{index}.bmp", classes[index % len(classes)], f"video{index // 6}", *side])
    return write_csv(folder / "labels.csv", rows)


def data_args(*flags):
    parser = argparse.ArgumentParser()
    datasets.add_data_flags(parser)
    return parser.parse_args(list(map(str, flags)))


def load(path, *flags):
    return datasets.load(data_args("--data", path, *flags))


def audit(path):
    evaluate.main(["audit", "--data", str(path)])


def tiny_flags(script, data, folder, *flags):
    common = ["--preset", "quick", "--image-size", 16, "--device", "cpu", "--data", data, "--run-dir", folder]
    if script == BASELINES and "linear" not in flags:  # a method refuses the length of a stage that it does not have
        common += ["--epochs", 2, *["--pretrain-epochs", 2] * ("moco" in flags)]
    return [*TINY[script].split(), *map(str, [*common, *flags])]


def train(script, data, folder, *flags):
    """A tiny run in this process."""
    importlib.import_module(script).main(tiny_flags(script, data, folder, *flags))
    return folder


def command(script, data, folder, *flags, processes=0):
    """A tiny run as a command: under torchrun or, with no processes, plain python."""
    return [*launcher(processes), str(ROOT / f"{script}.py"), *tiny_flags(script, data, folder, *flags)]


def execute(words, status=0, timeout=300, **options):
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, timeout=timeout, **options)
    assert done.returncode == status, done.stdout + done.stderr
    return done


def python(*words, **options):
    return execute([sys.executable, *words], **options)


def read_json(path):
    return json.loads(path.read_text("utf-8"))


def notice_kinds(folder):
    return [notice["kind"] for notice in read_json(folder / "config.json")["notices"]]


def read_log(folder):
    return [json.loads(line) for line in (folder / "log.jsonl").read_text().splitlines()]


def weights(folder):
    return torch.load(folder / "model.pt", weights_only=True)["weights"]


def probabilities(path):
    return {row["filename"]: [float(v) for k, v in row.items() if k.startswith("p_")] for row in read_csv(path)}


def stop_after(steps, script, *given):
    """Run with a checkpoint at every step, and break off as a kill would. Returns the steps that were taken."""
    module, taken = importlib.import_module(script), []
    set_learning_rates = module.set_learning_rates

    def counted(*arguments, **options):
        if len(taken) == steps:
            raise KeyboardInterrupt
        taken.append(set_learning_rates(*arguments, **options))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(module, "set_learning_rates", counted)
        try:
            train(script, *given, "--save-every", 0, "--resume")
        except KeyboardInterrupt:
            assert len(taken) == steps
    return len(taken)


def drive(loop, flags, images, labels, *networks, steps=1, device="cpu", classes=(0, 1)):
    """Take steps of one of a script's own loops on a given batch. Returns what it records in each."""
    module, recorded = sys.modules[loop.__module__], []
    args = module.parse_args(list(map(str, flags)))
    vars(args).update(epochs=1, pretrain_epochs=1, batch_size=len(images), pretrain_batch_size=len(images))
    side = datasets.Split(None, np.arange(len(images) * steps), np.resize(classes, len(images) * steps))
    run = module.Run(args, torch.device(device), splits={"train": side, "val": side, "pretrain": side})

    def batches(run, *kinds):
        for step in range(steps):
            yield images, labels, np.random.default_rng(step)
            run.step += 1

    with pytest.MonkeyPatch.context() as patch, run.cleanup:
        patch.setattr(module, "batches", batches)
        patch.setattr(module, "end_step", lambda run, **values: recorded.append(values))
        for name in ("end_epoch", "validate_and_keep_best", "knn_accuracy"):
            patch.setattr(module, name, lambda *given, **values: {}, raising=False)
        loop(run, *networks)
    return recorded


class Spy(torch.nn.Module):
    """A network that keeps its inputs, and gives fixed outputs or else the first numbers of each input."""

    def __init__(self, outputs=None):
        super().__init__()
        self.outputs, self.inputs, self.unused = outputs, [], torch.nn.Parameter(torch.zeros(()))

    def forward(self, x):
        self.inputs.append(x)
        return (x.flatten(1)[:, :8] if self.outputs is None else self.outputs) + 0 * self.unused


def cli(capsys, *words):
    """Run a command of evaluate.py, and return what it prints."""
    capsys.readouterr()
    evaluate.main(list(map(str, words)))
    return capsys.readouterr().out


def touch(root, names):
    """Listing and splitting never open an image, so empty files stand in."""
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return root


def make_examination(folder):
    """100 frames for the model of the fixture `folds`: it bleeds in 9 and from 60 to 69, and has an ulcer up to 72."""
    channels = {9: 0, **dict.fromkeys(range(60, 70), 0), **dict.fromkeys(range(70, 73), 2)}
    for number in range(100):
        path = save_image(folder / f"f{number}.png", 5000 + number, channel=channels.get(number, 1))
        Image.open(path).resize((64, 48), Image.Resampling.NEAREST).save(path)
    return folder


def make_misread_data(folder):
    """A table that the first release split by video although it names patients, and unlabelled files that it kept."""
    rows = read_csv(make_table(folder))
    rows = [[row["filename"], row["label"], f"p{i // 12}", f"v{i // 3}"] for i, row in enumerate(rows)]
    for number in range(10):
        save_image(folder / f"unlabeled/patient_{number % 5}/{number}.bmp", 700 + number)
    return write_csv(folder / "labels.csv", [["filename", "label", "patient", "video_id"], *rows])
