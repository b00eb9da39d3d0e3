"""The benchmarks at a tiny size, so that they cannot rot."""

import argparse
import importlib
import itertools
import os
import shlex
import shutil
import sys

import claim
import methods
import pytest
import speed
import tables
import torch
from papers import same_settings
from support import ROOT, TINY, VIT, execute, make_table, save_image

import datasets
import evaluate

SMALL = "--device cpu --epochs 1 --batch-size 4 --image-size 32"
PRETRAINED = f"{SMALL} --arch resnet18 --weights none --pretrain-epochs 1 --pretrain-lr 0.1"
TABLES = {  # a list's overrides, and how many rows it has
    "cmixup_comparison": (f"{PRETRAINED} --image-size 64", 14),
    "cmixup_schedulers": (PRETRAINED, 7),
    "cmixup_intervals": (PRETRAINED, 3),
    "vit_comparison": (SMALL, 11),
}


def listed(table, data, overrides="", **settings):
    """The commands that a table's script gives, as each script's name and arguments."""
    env = os.environ | {"LAUNCH": "echo", "PYTHON": "echo"} | settings
    said = execute(["bash", ROOT / f"benchmarks/papers/{table}.sh", data, *overrides.split()], env=env).stdout
    words = [line.removeprefix(f"{ROOT}/").split() for line in said.splitlines()]
    return [(script.removesuffix(".py"), flags) for script, *flags in words]


@pytest.mark.parametrize("table", TABLES)
def test_a_papers_table_gives_different_runs_on_one_split_and_compares_them_all(table):
    overrides, rows = TABLES[table]
    *runs, (last, comparing) = listed(table, "data", overrides, SEEDS="0")
    parsed = [vars(importlib.import_module(script).parse_args(flags)) for script, flags in runs]
    assert (
        len({str([v for k, v in args.items() if k not in ("name", "command", "run_dir")]) for args in parsed}) == rows
    )
    assert len({str([args[key] for key in ("split", "fold", "split_seed", "val_fraction")]) for args in parsed}) == 1
    assert last == "evaluate" and comparing[-rows:] == [args["run_dir"] for args in parsed]
    assert {args.get("pretrain_epochs", 0) for args in parsed} <= {0, 1}


@pytest.mark.slow
@pytest.mark.parametrize("table", TABLES)
def test_a_papers_table_runs_with_tiny_overrides(tmp_path, table, capsys):
    overrides, rows = TABLES[table]
    data = make_table(tmp_path, 8, classes="ab", sides=["train"] * 6 + ["test"] * 2)
    *runs, (_, comparing) = listed(table, data, overrides, SEEDS="0", RUNS=str(tmp_path / "runs"))
    for script, flags in runs:
        importlib.import_module(script).main(flags)
        for weights in (tmp_path / "runs").glob("*/*.pt"):
            weights.unlink()  # they add up to gigabytes
    assert len({path.read_text() for path in (tmp_path / "runs").glob("*/split.csv")}) == 1
    importlib.import_module(runs[0][0]).main(runs[0][1])
    assert "had already finished" in capsys.readouterr().out
    evaluate.main(comparing)
    assert capsys.readouterr().out.count("\n| ") == rows + 1


def test_a_trial_is_not_taken_for_the_papers_table(tmp_path):
    """The first row has begun as a trial, and nothing is launched after the refusal."""
    (_, flags), *_ = listed("cmixup_intervals", "data", "--preset quick --epochs 1", SEEDS="0", RUNS=str(tmp_path))
    datasets.write_json(tmp_path / "c-mixup-seed0/config.json", {"command": shlex.join(["cmixup_simsiam.py", *flags])})
    same_settings.main("cmixup_simsiam.py", *flags, "--workers", "1")
    env = os.environ | {"LAUNCH": "echo", "PYTHON": sys.executable, "RUNS": str(tmp_path)}
    done = execute(["bash", ROOT / "benchmarks/papers/cmixup_intervals.sh", "data"], status=1, env=env)
    assert "--epochs was 1, is now 100" in done.stderr and "--arch was resnet18" in done.stderr and not done.stdout


def test_c_mixups_tables_have_three_seeds_and_share_their_control():
    tables = [listed(table, "hyper-kvasir") for table in TABLES if table.startswith("cmixup")]
    assert [len(commands) for commands in tables] == [3 * 14 + 1, 3 * 7 + 1, 3 * 3 + 1]
    assert all(command in commands for command in tables[1][:3] for commands in tables)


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


def test_the_trial_of_the_papers_claim_uses_each_encoder_in_both_ways(tmp_path):
    args = argparse.Namespace(imagenet="imagenet", image_size=32, runs=tmp_path)
    encoder, tuned, probed = (
        importlib.import_module(os.path.basename(script).removesuffix(".py")).parse_args(flags)
        for script, *flags in claim.commands(args, "fixed-mixup", 2).values()
    )
    assert (encoder.weights, encoder.scheduler, encoder.seed) == ("imagenet", "constant", 2)
    assert tuned.weights == probed.weights == encoder.run_dir and probed.method == "linear"
