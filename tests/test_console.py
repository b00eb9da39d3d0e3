"""Owning an output, and reading the command line."""

import os
import sys
from contextlib import suppress
from pathlib import Path
from subprocess import PIPE, Popen
from types import SimpleNamespace

import pytest
from support import ROOT, VIT, cli, touch

import evaluate
from datasets import UserError
from evaluation import console
from evaluation.console import owning, try_lock

HOLD = """
import pathlib, sys
from evaluation.console import owning
with owning(pathlib.Path(sys.argv[1])):
    print(flush=True)
    sys.stdin.read()
"""


def test_another_process_is_refused_until_the_owner_ends_even_by_a_kill(tmp_path):
    out = tmp_path / "out.csv"
    with Popen([sys.executable, "-c", HOLD, out], cwd=ROOT, stdin=PIPE, stdout=PIPE) as owner:
        owner.stdout.readline()
        with pytest.raises(UserError, match="being written by another job"), owning(out):
            pass
        owner.kill()
    with owning(out):
        out.write_text("mine")
    assert list(tmp_path.iterdir()) == [out]


def test_a_failed_job_leaves_no_folder_of_its_own_and_removes_no_other(tmp_path):
    (tmp_path / "there").mkdir()
    for out in (tmp_path / "there", tmp_path / "there/new/deep"):
        with pytest.raises(KeyError), owning(out, is_folder=True):
            raise KeyError
        assert list(tmp_path.rglob("*")) == [tmp_path / "there"]


@pytest.mark.parametrize(
    "command, name",
    [("predict", "a.csv"), ("embed", "a.npz"), ("export", "a.pt2"), ("calibrate", "a.pt")],
)
def test_a_command_leaves_an_output_that_another_job_owns(tmp_path, table, runs, capsys, command, name):
    out, images = tmp_path / name, [table.parent] * (command in ("predict", "embed"))
    with owning(out), pytest.raises(UserError, match="being written by another job"):
        cli(capsys, command, runs[VIT], *images, "--out", out)
    assert list(tmp_path.iterdir()) == []


def test_a_drive_whose_inode_numbers_change_is_not_another_job(tmp_path, monkeypatch):
    def fstat(descriptor, real=os.fstat):
        mode, inode, *rest = real(descriptor)
        return os.stat_result((mode, inode + 1, *rest))

    monkeypatch.setattr(os, "fstat", fstat)
    with owning(tmp_path / "out.csv"):
        pass


def test_a_lock_that_its_last_owner_has_just_removed_holds_nothing(tmp_path):
    with (tmp_path / "lock").open("a") as file:
        (tmp_path / "lock").unlink()
        (tmp_path / "lock").touch()  # a third job's
        assert not try_lock(file, tmp_path / "lock")


def test_windows_which_removes_no_open_file_is_left_no_lock(tmp_path, monkeypatch):
    locked = []

    def unlink(path, real=Path.unlink):
        with suppress(OSError):
            os.fstat(locked[0])
            return  # still open
        real(path)

    msvcrt = SimpleNamespace(LK_NBLCK=2, locking=lambda descriptor, *_: locked.append(descriptor))
    monkeypatch.setitem(sys.modules, "msvcrt", msvcrt)
    monkeypatch.setattr(console, "sys", SimpleNamespace(platform="win32"))
    monkeypatch.setattr(Path, "unlink", unlink)
    with owning(tmp_path / "new/out", is_folder=True):
        assert locked
    assert list(tmp_path.iterdir()) == []


def test_wildcards_that_a_shell_has_left_are_expanded_in_paths_alone(tmp_path, monkeypatch):
    monkeypatch.chdir(touch(tmp_path, ["[old]/b.mp4", "[old]/a.mp4", "runs/1/x", "runs/2/x", "a.csv", "b.csv"]))

    def parse(text):
        return evaluate.parse_args(text.split())

    assert parse("study m.pt [old]/*.mp4 --out o").exams == [Path("[old]/a.mp4"), Path("[old]/b.mp4")]
    assert parse("compare runs/* none/*").runs == [Path("runs/1"), Path("runs/2"), Path("none/*")]
    tables = parse("study ?.csv --out o")
    assert (tables.model, tables.exams) == (Path("a.csv"), [Path("b.csv")])
    assert parse("predict m.pt runs --layout */* --out o.csv").layout == "*/*"
