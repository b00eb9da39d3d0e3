"""The scripts in benchmarks/papers/: which runs they give, and the tables that they print."""

import contextlib
import importlib
import itertools
import multiprocessing
import os
import random
import re
import runpy
import shlex
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest
import table as runner
import torchvision
import trial
from kills import launcher
from PIL import Image
from support import ROOT, TINY, VIT, execute, read_csv, read_json, read_log, save_image, tiny_flags

from datasets import UserError
from evaluation.console import owning

PAPERS = ROOT / "benchmarks/papers"
ROWS = {"cmixup_comparison": 14, "cmixup_schedulers": 7, "cmixup_intervals": 3, "vit_comparison": 11}


def script_of(table):
    return PAPERS / f"{table}.sh" if isinstance(table, str) else table


def listed(table, flags="", status=0, **settings):
    """The settings of each run that a table's script would train."""
    env = os.environ | {"LAUNCH": "echo", "PYTHON": "echo"} | settings
    said = execute(["bash", script_of(table), "my data", *flags.split()], status, env=env).stdout
    commands = map(shlex.split, said.splitlines())
    return [importlib.import_module(Path(script).stem).parse_args(words) for script, *words in commands]


@pytest.mark.parametrize("table", ROWS)
def test_a_table_gives_different_runs_on_one_split(table):
    runs = [vars(args) for args in listed(table, "--pretrain-epochs 1", SEEDS="0")]
    assert (
        len({str([v for k, v in own.items() if k not in ("name", "command", "run_dir")]) for own in runs})
        == ROWS[table]
    )
    assert len({str([own[key] for key in ("data", "split", "fold", "val_fraction")]) for own in runs}) == 1
    assert {own.get("pretrain_epochs", 0) for own in runs} <= {0, 1}


def test_c_mixups_tables_have_three_seeds_and_share_their_control():
    tables = [listed(table) for table in ROWS if table.startswith("cmixup")]
    assert list(map(len, tables)) == [3 * 14, 3 * 7, 3 * 3]
    assert all(run in runs for run in tables[1][:3] for runs in tables)


def test_rows_are_chosen_by_name_or_by_number():
    assert [args.name for args in listed("vit_comparison", ROWS="11, vgg19 3")] == ["pooling-vit", "vgg19"]
    for unknown in ("0", "12", "vgg"):
        assert not listed("vit_comparison", status=1, ROWS=f"1,{unknown}")


def test_a_flag_reaches_every_row_or_that_row_is_refused():
    runs = listed("vit_comparison", "--preset quick --batch-size=32")
    assert [(args.preset, args.batch_size) for args in runs] == [("quick", 32)] * 11
    for flag in ("--batch-size 32", "--batch=32"):
        runs = listed("cmixup_comparison", flag, status=1, SEEDS="0")
        assert [args.batch_size for args in runs] == [32] * 13 and "c-mixup-batch-256" not in str(runs)
    assert len(listed("cmixup_comparison", "--batch-size 256", SEEDS="0")) == 14
    assert not listed("cmixup_intervals", "--seed 5", status=1)


def test_each_method_pretrains_once_and_all_its_shares_start_from_that_encoder():
    runs = listed("label_efficiency", "--weights start.pt --unlabeled frames --epochs 7", SEEDS="4")
    encoders = {args.name: args for args in runs if args.pretrain_epochs}
    assert [(args.weights, args.unlabeled, args.epochs) for args in encoders.values()] == [
        ("start.pt", "frames", 0)
    ] * 3
    starts = {"no-pretraining": "start.pt"} | {name: args.run_dir for name, args in encoders.items()}
    tuned = [(args.weights, args.label_fraction, args.epochs) for args in runs if not args.pretrain_epochs]
    assert tuned == list(itertools.product(starts.values(), (0.1, 0.25, 1), [7]))


def test_the_published_figures_are_those_of_the_docs_for_the_same_commands():
    page = (ROOT / "docs/results/published.md").read_text("utf-8")
    in_docs = {
        command: re.findall(r"\d\d\.\d\d", cells) for cells, command in re.findall(r"(?m)^(\|.*)`(.*)` \|$", page)
    }
    figures = read_csv(PAPERS / "published.csv")
    for table in ROWS:
        paper = "c-mixup" if table.startswith("cmixup") else "pooling-vit"
        for name, command in re.findall(r"(?m)^row (\S+) +(.*)", script_of(table).read_text()):
            assert [row["accuracy"] for row in figures if (row["paper"], row["row"]) == (paper, name)] == in_docs[
                command
            ]


def test_a_trial_takes_the_last_steps_and_estimates_all(tmp_path, table, monkeypatch):
    script = importlib.import_module(VIT)
    for name in ("begin_stage", "end_step", "end_epoch"):
        monkeypatch.setattr(script, name, getattr(script, name))  # to be put back
    ticks = itertools.count()
    monkeypatch.setattr(trial, "clock", lambda device: next(ticks))  # so a step takes a second, and a validation too
    stages = trial.shorten(script)
    script.main(tiny_flags(VIT, table, tmp_path, "--epochs", 1000))
    steps = read_json(tmp_path / "config.json")["sizes"]["train"] // 8
    assert stages == [1000 * (steps + 1)]
    assert len(read_log(tmp_path)) == -(-trial.STEPS // steps) and (tmp_path / "metrics.json").exists()


# ---- Running a table


@pytest.fixture
def run_table(tmp_path, monkeypatch, capsys):
    """As `bash TABLE DATA FLAGS`, but its programs are forks of this process, which saves their imports.

    It gives the table's rows and what is said besides. `launched` lists the runs, and those in `failing` fail.
    """

    def as_program(words, output):
        sys.stdout = sys.stderr = output
        sys.argv = words
        runpy.run_path(words[0], run_name="__main__")

    def launch(command, **pipes):
        words = command[1:]
        if "--run-dir" in words and "trial.py" not in words[0]:
            run.launched.append(Path(words[words.index("--run-dir") + 1]).name)
            words += ["--no-such-flag"] * (words[words.index("--name") + 1] in run.failing)
        with tempfile.TemporaryFile("w+", buffering=1) as output:
            process = multiprocessing.get_context("fork").Process(target=as_program, args=(words, output))
            process.start()
            process.join()
            output.seek(0)
            return subprocess.CompletedProcess(command, process.exitcode, output.read())

    def run(table, data, flags="", fails=False, **settings):
        printer = tmp_path / "printer"
        printer.write_text("#!/usr/bin/env bash\nprintf '%s\\n' \"$@\"\n")
        printer.chmod(0o755)
        words = execute(["bash", script_of(table), data, *flags.split()], env=os.environ | {"PYTHON": str(printer)})
        capsys.readouterr()
        with monkeypatch.context() as patch, pytest.raises(UserError) if fails else contextlib.nullcontext() as raised:
            patch.setattr(sys, "argv", words.stdout.splitlines())
            for name, value in ({"LAUNCH": "python", "RUNS": tmp_path / "runs", "SEEDS": 0} | settings).items():
                patch.setenv(name, str(value))
            runner.main()
        said = capsys.readouterr()
        lines = [line.strip("| ").split(" | ") for line in said.out.splitlines() if line.startswith("| ")]
        return lines, said.out + said.err + (str(raised.value) if fails else "")

    monkeypatch.setattr(runner, "launch", launch)
    run.launched, run.failing = [], []
    return run


def write_script(folder, rows, last_line="compare --paper pooling-vit"):
    lines = [f"source {PAPERS}/rows.sh", 'protocol="--preset quick --device cpu --image-size 16"', 'default_seeds="0"']
    lines += [f"row {name} {VIT}.py {TINY[VIT]} {flags}" for name, flags in rows.items()]
    (path := folder / f"{len(rows)}-rows.sh").write_text("\n".join([*lines, last_line]))
    return path


def kvasir_capsule(root):
    for number in range(40):
        label = ["Normal clean mucosa", "Ulcer"][number % 2]
        save_image(root / f"labelled_images/{label}/{number // 4:016x}_{number}.jpg", number, channel=number % 2)
    return root


def test_rows_that_fail_are_named_and_the_others_have_our_figures_beside_the_papers(run_table, tmp_path):
    rows = {"too-fast": "--lr 1e18", "swin": "--lr 0.002", "cait": "", "pooling-vit": "--lr 0.003"}
    script, data = write_script(tmp_path, rows), kvasir_capsule(tmp_path / "data")
    run_table.failing.append("cait")
    (header, _, *lines), said = run_table(script, data, "--split random --val-fraction 0", fails=True, SEEDS="0 1")
    assert run_table.launched == ["swin-seed0", "swin-seed1", "cait-seed0", "pooling-vit-seed0", "pooling-vit-seed1"]
    assert "not finite" in said and "Missing rows: too-fast, cait" in said and "by the paper's protocol" in said
    assert ["paper" in title for title in header[:5]] == [False, False, True, False, True]
    assert [line[:3] for line in lines[::2]] == [["too-fast", "missing", "–"], ["cait", "missing", "78.63"]]
    for (name, accuracy, theirs, milliseconds, *_), published in zip(lines[1::2], ["77.88", "79.15"], strict=True):
        ours = [100 * read_json(path)["accuracy"] for path in tmp_path.glob(f"runs/{name}-seed*/metrics.json")]
        assert accuracy == f"{statistics.mean(ours):.2f} ± {statistics.stdev(ours):.2f}"
        assert theirs == published and float(milliseconds) > 0
    assert not list(tmp_path.glob("runs/.*"))


def test_a_run_that_two_tables_share_is_trained_once_even_at_the_same_time(run_table, tmp_path):
    data = kvasir_capsule(tmp_path / "data")
    one = write_script(tmp_path, {"pooling-vit": ""})
    other = write_script(tmp_path, {"pooling-vit": "", "swin": "--lr 0.002"})
    with owning(tmp_path / "runs/pooling-vit-seed0.job"):
        assert run_table(other, data, ROWS="1")[0] == run_table.launched == []
    run_table(one, data)
    assert run_table(other, data, fails=True, ONLY="table")[0][3][:2] == ["swin", "missing"]
    lines, said = run_table(other, data)
    assert run_table.launched == ["pooling-vit-seed0", "swin-seed0"] and "missing" not in str(lines)
    assert "by video" in said and "not the paper's protocol" in said

    lines, said = run_table(other, data, "--warmup 0.5", fails=True)
    assert not lines and "--warmup was 0.1, is now 0.5" in said and len(run_table.launched) == 2


def test_wrong_data_and_weights_are_found_before_anything_trains(run_table, tmp_path, table):
    assert "does not exist" in run_table("cmixup_intervals", tmp_path / "none", fails=True)[1]
    assert (
        "none.pt"
        in run_table("cmixup_intervals", table, f"--weights {tmp_path}/none.pt", fails=True, ONLY="weights")[1]
    )
    assert not run_table.launched and not (tmp_path / "runs").exists()


def test_every_rows_weights_can_be_fetched_beforehand(run_table, tmp_path, table, monkeypatch):
    fetched = []

    def download(name, weights):
        fetched.append((name, weights.url))
        return torchvision.ops.MLP(1, [1])

    monkeypatch.setattr(torchvision.models, "get_model", download)
    run_table("cmixup_comparison", table, ONLY="weights")
    assert [name for name, _ in fetched] == [args.arch for args in listed("cmixup_comparison", SEEDS="0")]
    assert not run_table.launched


@pytest.mark.slow
def test_sigterm_lets_the_run_save_and_stops_the_whole_table(tmp_path, table):
    script = write_script(tmp_path, {"long": "--epochs 100000 --save-every 1000", "next": ""}, "compare")
    env = os.environ | {"LAUNCH": sys.executable, "PYTHON": sys.executable, "RUNS": str(tmp_path)}
    with subprocess.Popen(["bash", script, table], env=env, stdout=subprocess.DEVNULL) as process:
        log = tmp_path / "long-seed0/log.jsonl"
        while process.poll() is None and not (log.exists() and log.stat().st_size):
            time.sleep(0.1)
        process.terminate()
    assert process.returncode == 128 + signal.SIGTERM
    assert log.with_name("checkpoint.pt").exists() and not (tmp_path / "next-seed0").exists()


# ---- The papers' own tables, on generated images in the published layouts


def hyperkvasir(root):
    for number in range(10):
        folder = ["upper-gi-tract/anatomical-landmarks/z-line", "lower-gi-tract/pathological-findings/polyps"][
            number % 2
        ]
        save_image(root / f"labeled-images/{folder}/{random.Random(number).randbytes(8).hex()}a.jpg", number)
    for number in range(4):
        save_image(root / f"unlabeled-images/images/{random.Random(-number - 20).randbytes(8).hex()}.jpg", 100 + number)
    return root


def rle(root):
    for number in range(10):
        save_image(root / f"Set_1/A/{number}.png", number)
        Image.new("L", (16, 16), 255 * (number % 2)).save(save_image(root / f"Set_1/B/{number}.png"))
    return root


SMALL = "--device cpu --epochs 1 --pretrain-epochs 1 --weights none"
TINY_C_MIXUP = f"{SMALL} --arch resnet18 --image-size 32"
TINY_VIT = "--device cpu --epochs 1 --image-size 32 --batch-size 4"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("table", "layout", "flags", "published"),
    [
        ("cmixup_comparison", hyperkvasir, f"{SMALL} --image-size 224", "86.30"),
        ("cmixup_schedulers", hyperkvasir, TINY_C_MIXUP, "88.92"),
        ("cmixup_intervals", hyperkvasir, TINY_C_MIXUP, "88.92"),
        ("vit_comparison", kvasir_capsule, TINY_VIT, "74.49"),
        ("vit_comparison", rle, f"{TINY_VIT} --split random --val-fraction 0", "95.22"),
        ("label_efficiency", kvasir_capsule, TINY_C_MIXUP, "1"),
    ],
    ids=["comparison", "schedulers", "intervals", "vit-kvasir-capsule", "vit-rle", "label-efficiency"],
)
def test_a_table_is_the_same_whole_after_a_failed_row_and_row_by_row(
    run_table, tmp_path, table, layout, flags, published
):
    def run(**settings):
        lines, _ = run_table(table, tmp_path / "data", flags, **settings)
        for weights in (path for path in tmp_path.glob("*/*-seed0/*.pt") if path.stem != "encoder"):
            weights.unlink()  # they add up to gigabytes
        return [line[:3] + line[4:] if table == "vit_comparison" else line for line in lines]  # but for the timing

    layout(tmp_path / "data")
    names = re.findall(r"(?m)^row (\S+)", script_of(table).read_text())
    run_table.failing.append(names[1])
    partial = run(fails=True)
    assert {line[0] for line in partial if line[1] != "missing"} >= {names[0], names[-1]}
    assert [line[1] for line in partial if line[0] == names[1]] in ([], ["missing"])
    run_table.failing.clear()
    whole = run()
    assert len(run_table.launched) == len(set(run_table.launched)) + 1
    assert whole[2][0] == names[0] and whole[2][2] == published and "missing" not in str(whole)
    assert set(names) <= {line[0] for line in whole}

    for number in random.Random(0).sample(range(1, len(names) + 1), len(names)):
        assert not run(RUNS=tmp_path / "array", ROWS=number)
    assert run(RUNS=tmp_path / "array", ONLY="table") == whole
    assert len({path.read_text() for path in tmp_path.glob("*/*/split.csv")}) == (
        3 if table == "label_efficiency" else 1
    )


@pytest.mark.slow
def test_a_row_trains_under_torchrun(tmp_path):
    env = os.environ | {
        "LAUNCH": shlex.join(launcher(2)),
        "PYTHON": sys.executable,
        "RUNS": str(tmp_path),
        "SEEDS": "0",
    }
    command = ["bash", script_of("cmixup_intervals"), hyperkvasir(tmp_path / "data"), *TINY_C_MIXUP.split()]
    execute(command, env=env | {"ROWS": "2"})
    assert read_json(tmp_path / "c-mixup-0.4-to-0.2-seed0/config.json")["processes"] == 2
    assert "| c-mixup | missing | 88.92 |" in execute(command, 1, env=env | {"ONLY": "table"}).stdout
