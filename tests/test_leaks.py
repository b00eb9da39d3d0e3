"""With default flags, no group and no exact copy is in both training and test."""

import shutil

import pytest
from kills import differences
from real_data import REAL_DATA
from support import CMIXUP, VIT, data_args, load, make_table, needs_real_data, read_csv, stop_after, train

import datasets
from datasets import UserError


def opened(path, *flags):
    """The data as a training script gets it."""
    args = data_args("--data", path, "--no-cache", *flags)
    vars(args).update(image_size=8, workers=0, pretrain_epochs=1)
    data = datasets.load(args)
    return data, datasets.open_splits(data, args, lambda text: None)


def contents(split):
    return {(split.images.root / split.images.names[row]).read_bytes() for row in split.rows}


def with_copies(folder, **options):
    """Each group's first frame is the same, as a black frame would be."""
    table = make_table(folder, **options)
    for index in range(6, 60, 6):
        shutil.copy(folder / "frames/f0.bmp", folder / f"frames/f{index}.bmp")
    return table


def test_copies_of_held_out_images_leave_training_and_the_test_split_stays_whole(tmp_path):
    table = with_copies(tmp_path)
    data, splits = opened(table)
    assert data.subset("test") == load(table).subset("test") and not data.notices
    assert [len(splits[name]) for name in ("pretrain", "train", "val", "test")] == [35, 35, 5, 12]
    assert contents(splits["test"]).isdisjoint(contents(splits["pretrain"]) | contents(splits["val"]))


def test_folds_with_copies_resume_to_the_same_weights(tmp_path):
    table, flags = with_copies(tmp_path), ["--label-fraction", 0.5, "--pretrain-epochs", 1]
    whole = train(CMIXUP, table, tmp_path / "whole", *flags)
    assert len(read_csv(whole / "copies.csv")) == 8
    for steps in (1, 2):
        stop_after(steps, CMIXUP, table, tmp_path / "run", *flags)
    assert differences(train(CMIXUP, table, tmp_path / "run", *flags, "--resume"), whole) == []
    flags = ["--fold", "all", "--epochs", 1]
    stop_after(6, VIT, table, tmp_path / "folds", *flags)
    assert (train(VIT, table, tmp_path / "folds", *flags, "--resume") / "metrics.json").exists()


def test_the_split_that_show_writes_is_the_one_that_trains(tmp_path):
    table = with_copies(tmp_path)
    datasets.main(["show", str(table), "--out", str(tmp_path / "split.csv")])
    assert opened(table, "--split", tmp_path / "split.csv")[0].records == opened(table)[0].records


def test_a_given_split_with_a_group_on_both_sides_needs_allow_leaks(tmp_path):
    table = make_table(tmp_path, sides=["train"] * 45 + ["test"] * 15)
    for flags in ([], ["--split", table]):
        with pytest.raises(UserError, match="(?s)video7.*--allow-leaks"):
            load(table, *flags)
        data = load(table, *flags, "--allow-leaks")
        assert len(data.subset("test")) == 15 and [notice.kind for notice in data.notices] == ["shared_with_test"]


def test_a_given_split_with_a_copy_on_both_sides_needs_allow_leaks(tmp_path):
    table = with_copies(tmp_path, sides=["train"] * 48 + ["test"] * 12)
    with pytest.raises(UserError, match="--allow-leaks"):
        opened(table)
    data, _ = opened(table, "--allow-leaks")
    assert len(data.records) == 60 and [notice.kind for notice in data.notices] == ["copies"]


@needs_real_data
def test_the_real_frames_have_no_test_image_in_training():
    data, splits = opened(REAL_DATA / "bleeding.csv", "--fold", 1)
    assert contents(splits["test"]).isdisjoint(contents(splits["train"])) and len(data.copies) == 36
