"""Owning an output."""

import sys
from subprocess import PIPE, Popen

import pytest
from support import ROOT, VIT, cli

from datasets import UserError
from evaluation.console import owning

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
