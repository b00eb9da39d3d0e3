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

ROOT = Path(__file__).resolve().parent.parent
CMIXUP, VIT, BASELINES = "cmixup_simsiam", "vit_pool_capsule", "baselines"
TINY = {
    CMIXUP: "--pretrain-epochs 2 --epochs 1 --batch-size 16 --pretrain-lr 0.05",
    VIT: "--epochs 3 --batch-size 8 --depths 1,1 --heads 1,2 --head-dim 8 --patch-size 4",
    BASELINES: "--arch wrn16_2 --pretrain-epochs 2 --epochs 2 --batch-size 16",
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


def tiny_flags(script, data, folder, *flags):
    common = ["--preset", "quick", "--image-size", 16, "--device", "cpu", "--data", data, "--run-dir", folder]
    return [*TINY[script].split(), *map(str, [*common, *flags])]


def train(script, data, folder, *flags):
    """A tiny run in this process."""
    importlib.import_module(script).main(tiny_flags(script, data, folder, *flags))
    return folder


def command(script, data, folder, *flags, processes=0):
    """A tiny run as a command: under torchrun or, with no processes, plain python."""
    return [*launcher(processes), str(ROOT / f"{script}.py"), *tiny_flags(script, data, folder, *flags)]


def execute(words, status=0, **options):
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, timeout=300, **options)
    assert done.returncode == status, done.stdout + done.stderr
    return done


def python(*words, **options):
    return execute([sys.executable, *words], **options)


def read_json(path):
    return json.loads(path.read_text("utf-8"))


def read_log(folder):
    return [json.loads(line) for line in (folder / "log.jsonl").read_text().splitlines()]


def weights(folder):
    return torch.load(folder / "model.pt", weights_only=True)["weights"]


def probabilities(path):
    return {row["filename"]: [float(v) for k, v in row.items() if k.startswith("p_")] for row in read_csv(path)}
