"""One rule for all commands: a table or a model that exists is not replaced without --overwrite."""

import pytest
from support import VIT, cli, load, read_csv, write_csv

import datasets
from datasets import UserError


@pytest.mark.parametrize(
    "command, name",
    [
        ("predict {run} {images}", "scores.csv"),
        ("embed {run} {images}", "features.npz"),
        ("calibrate {run} --normal a", "model.pt"),
        ("adapt {run} {table} --normal a", "model.pt"),
        ("compress {run}", "model.pt"),
        ("export {run}", "model.pt"),
        ("export {run}", "model.pt2"),
    ],
)
def test_a_command_keeps_what_is_there(tmp_path, capsys, runs, table, command, name):
    words = [word.format(run=runs[VIT], images=table.parent, table=table) for word in command.split()]
    out = tmp_path / name
    out.write_text("work")
    with pytest.raises(UserError, match="--overwrite"):
        cli(capsys, *words, "--out", out)
    assert out.read_text() == "work"


def test_a_commands_own_output_is_kept_too_until_overwrite_is_given(tmp_path, capsys, runs, table):
    words = ["predict", runs[VIT], table.parent, "--out", tmp_path / "scores.csv"]
    cli(capsys, *words)
    lines = words[-1].read_text().splitlines(keepends=True)
    words[-1].write_text("".join(lines[:3]))
    with pytest.raises(UserError, match="--overwrite"):
        cli(capsys, *words)
    assert len(read_csv(words[-1])) == 2
    cli(capsys, *words, "--overwrite")
    assert len(read_csv(words[-1])) == 60


def test_show_keeps_a_label_table_that_has_the_columns_of_a_split(tmp_path, table):
    own = write_csv(tmp_path / "mine.csv", [["filename", "label", "group", "split"], ["a.png", "a", "p1", "test"]])
    with pytest.raises(SystemExit, match="--overwrite"):
        datasets.main(["show", str(table), "--out", str(own)])
    assert len(read_csv(own)) == 1
    datasets.main(["show", str(table), "--fold", "1", "--out", str(own), "--overwrite"])
    assert load(own).records == load(table, "--fold", 1).records


def test_figures_are_replaced_but_not_a_table_that_was_worked_on(tmp_path, capsys):
    rows = [[f"{i}.png", "ab"[i % 2], [0.9, 0.2][i % 2]] for i in range(20)]
    table = write_csv(tmp_path / "p.csv", [["filename", "label", "p_a"], *rows])
    words = ["report", table, "--no-images", "--figures", tmp_path / "figures"]
    cli(capsys, *words)
    roc, folds = tmp_path / "figures/roc.csv", tmp_path / "figures/folds.csv"
    drawn, written = roc.read_text(), folds.read_text()
    roc.write_text("older")
    cli(capsys, *words)
    assert roc.read_text() == drawn
    folds.write_text(written + "my own row\n")
    with pytest.raises(UserError, match="--overwrite"):
        cli(capsys, *words)
    assert folds.read_text().endswith("my own row\n")
    cli(capsys, *words, "--overwrite")
    assert folds.read_text() == written
