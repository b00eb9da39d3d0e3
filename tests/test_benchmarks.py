"""The benchmarks at a tiny size, so that they cannot rot."""

import argparse
import importlib
import itertools
import os
import shutil

import claim
import methods
import pytest
import speed
import tables
import torch
from reporting import compared
from support import TINY, VIT, save_image, write_csv


@pytest.mark.parametrize("experiment", methods.EXPERIMENTS)
def test_the_method_comparisons_name_real_flags_and_cover_all_folds(tmp_path, experiment):
    parsed = [
        importlib.import_module(os.path.basename(script).removesuffix(".py")).parse_args(flags)
        for script, *flags in methods.commands(experiment, tmp_path, "imagenet").values()
    ]
    rows = methods.EXPERIMENTS[experiment][1]
    assert {(args.name, args.fold) for args in parsed} == {(name, fold) for name in rows for fold in range(5)}


@pytest.mark.parametrize(
    "device", [pytest.param("cpu", marks=pytest.mark.slow), pytest.param("cuda", marks=pytest.mark.gpu)]
)
def test_the_speed_benchmark_races_the_scripts_on_generated_images(tmp_path, monkeypatch, capsys, device):
    monkeypatch.setattr(speed, "POLYPS", [])
    args = argparse.Namespace(scratch=tmp_path, repeats=1, batch_size=4, device=torch.device(device), compile=False)
    speed.views(args, 32, cached=True, images=4)
    speed.pretraining(args, "resnet18", 32, images=4)
    for script in TINY:
        speed.overhead(args, importlib.import_module(script), images=12)
    shutil.rmtree(tmp_path)
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) == 5 and all("Images a second: ours" in line for line in lines)


def test_a_race_of_a_script_counts_its_images_by_the_clock(tmp_path, monkeypatch):
    monkeypatch.setattr(speed, "POLYPS", [save_image(tmp_path / "one.jpg")])
    monkeypatch.setattr(speed, "clock", itertools.count().__next__)  # so each timed part takes one second
    args = argparse.Namespace(scratch=tmp_path, device=torch.device("cpu"), compile=False)
    flags = [*TINY[VIT].split(), "--image-size", 16, "--data", speed.frames(args, 30)[0].parents[1]]
    rates = speed.race_script(args, importlib.import_module(VIT), flags, {"peer": lambda: 5}, bare=True)
    assert rates == {"ours": [16], "peer": [5], "its bare step": [16]}  # two batches of 8, of 22 training images


def test_the_benchmark_of_tables_writes_what_it_reads(capsys):
    tables.main(["--rows", "8000"])
    assert capsys.readouterr().out.startswith("8,000 rows, 1 MiB, thinned and split: ")


def test_a_race_is_scored_against_the_fastest_peer_repeat_by_repeat():
    assert speed.show("", {"ours": [10, 30, 40], "slow": [1, 1, 1], "fast": [10, 10, 20]}) == 2


def test_a_model_of_the_papers_claim_keeps_its_settings_at_the_other_hospital(tmp_path, runs, monkeypatch, capsys):
    outside = write_csv(tmp_path / "outside.csv", [["filename", "label"], *([f"{name}.png", name] for name in "ab")])
    for seed, name in enumerate("ab", 900):
        save_image(tmp_path / f"{name}.png", seed)
    monkeypatch.setattr(claim, "OUTSIDE", outside)
    copy = claim.tested_outside(shutil.copytree(runs[VIT], tmp_path / "run"))
    (row,) = compared(capsys, copy, "--by", "label_fraction")
    assert (row["images"], row["label_fraction"]) == ("2", "1.0")
