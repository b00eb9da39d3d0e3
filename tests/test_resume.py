"""Stopping and going on, on one process."""

import errno
import os
import shutil

import pytest
import torch
from kills import differences
from support import BASELINES, CMIXUP, VIT, make_table, save_image, stop_after, tiny_flags, train

import datasets
import vit_pool_capsule
from datasets import UserError


@pytest.mark.parametrize(
    "script, flags, stops, total",
    [
        (CMIXUP, [], [1, 3, 1], 6),
        (VIT, ["--balance", "sampler"], [0, 3, 2, 7], 15),
        (VIT, ["--amp", "fp16"], [7], 15),
        (BASELINES, ["--method", "moco"], [3, 2], 8),
        (BASELINES, ["--method", "balanced-mixup"], [1], 4),
        (BASELINES, ["--arch", "mobilenet_v2"], [1], 4),  # it has dropout
    ],
)
def test_a_resumed_run_ends_as_one_left_alone_and_repeats_no_step(tmp_path, table, script, flags, stops, total):
    taken = [stop_after(steps, script, table, tmp_path / "stopped", *flags) for steps in [*stops, None]]
    assert sum(taken) == total
    assert differences(tmp_path / "stopped", train(script, table, tmp_path / "alone", *flags)) == []


def contents(folder):
    return {path.name: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.iterdir()}


def test_a_finished_run_is_never_overwritten_and_resuming_it_changes_nothing(table, runs):
    before = contents(runs[VIT])
    with pytest.raises(UserError, match="already holds a run"):
        train(VIT, table, runs[VIT])
    train(VIT, table, runs[VIT], "--resume")
    assert contents(runs[VIT]) == before


def test_without_a_run_dir_each_run_gets_a_new_folder_and_resume_takes_the_last(tmp_path, table, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for flags in (["--resume"], [], ["--resume"]):
        vit_pool_capsule.main(tiny_flags(VIT, table, "", "--name", "v", *flags))
    assert sorted(os.listdir("runs")) == ["labels-v-fold0-seed0", "labels-v-fold0-seed0-2"]
    assert "seed0-2\nThis run had already finished" in capsys.readouterr().out


def test_other_settings_or_changed_data_are_refused_by_name(tmp_path):
    table, folder = make_table(tmp_path / "data"), tmp_path / "run"
    stop_after(3, VIT, table, folder)
    before = contents(folder)
    with pytest.raises(UserError, match="--lr was 0.001, is now 0.5"):
        train(VIT, table, folder, "--resume", "--lr", 0.5)
    with pytest.raises(UserError, match="made by vit_pool_capsule"):
        train(BASELINES, table, folder, "--resume")
    moved = shutil.copytree(tmp_path / "data", tmp_path / "moved")
    save_image(tmp_path / "data/frames/f7.bmp", 999)
    with pytest.raises(UserError, match="data has changed.*frames/f7.bmp"):
        train(VIT, table, folder, "--resume")
    assert contents(folder) == before
    assert (train(VIT, moved / "labels.csv", folder, "--resume") / "metrics.json").exists()


def test_a_save_that_fails_halfway_leaves_the_last_checkpoint_whole(tmp_path, table, runs, monkeypatch):
    def full_disk(content, file):
        file.write(b"half a checkpoint")
        raise OSError(errno.ENOSPC, "No space left on device")

    stop_after(3, VIT, table, tmp_path)
    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(torch, "save", full_disk)
        train(VIT, table, tmp_path, "--resume")
    assert torch.load(tmp_path / "checkpoint.pt")["step"] == 3
    assert differences(train(VIT, table, tmp_path, "--resume"), runs[VIT]) == []


def test_a_checkpoint_cut_in_half_is_named(tmp_path, table):
    stop_after(3, VIT, table, tmp_path)
    os.truncate(tmp_path / "checkpoint.pt", (tmp_path / "checkpoint.pt").stat().st_size // 2)
    with pytest.raises(UserError, match="checkpoint.pt is damaged"):
        train(VIT, table, tmp_path, "--resume")


def test_a_checkpoint_that_holds_python_objects_runs_nothing(tmp_path, table):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"model": MakesAFolder()}, tmp_path / "foreign.pt")
    with pytest.raises(UserError, match="Python objects"):
        train(BASELINES, table, tmp_path / "run", "--weights", tmp_path / "foreign.pt")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("folder", ["", "shared"])
def test_jobs_that_start_together_never_share_a_folder(tmp_path, table, monkeypatch, folder):
    monkeypatch.chdir(tmp_path)
    open_sides = datasets.open_sides

    def another_job_runs_meanwhile(*given):
        monkeypatch.setattr(datasets, "open_sides", open_sides)
        train(VIT, table, folder, "--lr", 0.1)
        return open_sides(*given)

    monkeypatch.setattr(datasets, "open_sides", another_job_runs_meanwhile)
    if folder:
        with pytest.raises(UserError, match="already holds a run"):
            train(VIT, table, folder)
    else:
        train(VIT, table, folder)
    rates = sorted(torch.load(path)["settings"]["lr"] for path in tmp_path.rglob("model.pt"))
    assert rates == ([0.1] if folder else [0.001, 0.1])


def test_settings_that_are_not_typed_come_from_the_run_and_not_from_todays_preset(tmp_path, table, monkeypatch):
    flags = ["--classes", "a,b", "--split", "random", "--seed", 3]
    alone = train(VIT, table, tmp_path / "alone", *flags)
    stop_after(3, VIT, table, tmp_path / "run", *flags)
    monkeypatch.setitem(vit_pool_capsule.PRESETS["quick"], "lr", 0.5)
    assert differences(train(VIT, table, tmp_path / "run", "--resume"), alone) == []


def test_a_run_goes_on_with_its_split_under_another_path_and_another_amp(tmp_path, table, runs):
    stop_after(3, VIT, table, tmp_path / "run", "--split", runs[VIT] / "split.csv")
    moved = shutil.copy(runs[VIT] / "split.csv", tmp_path)
    assert (
        train(VIT, table, tmp_path / "run", "--split", moved, "--amp", "bf16", "--resume") / "metrics.json"
    ).exists()


def test_the_log_is_appended_to_and_has_each_epoch_once_after_a_resume(tmp_path, table, runs):
    stop_after(7, VIT, table, tmp_path)
    with (tmp_path / "log.jsonl").open("a+") as followed:
        followed.write('{"stage": "train", "epoch": 1}\n{"sta')  # what a kill after the last checkpoint leaves
        followed.flush()
        train(VIT, table, tmp_path, "--resume")
        followed.seek(0)
        assert len(followed.readlines()) == 3
    assert differences(tmp_path, runs[VIT]) == []
