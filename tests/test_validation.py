"""Validation chooses the epoch only if it can tell a good model from one that gives one answer."""

import importlib

import pytest
import torch
from support import TINY, VIT, make_table, read_csv, read_json, save_image, stop_after, train, write_csv

import vit_pool_capsule

KIND = "validation_lacks_classes"


@pytest.fixture(scope="module")
def few_lesions(tmp_path_factory):
    """20 normal and 5 lesion patients, with two images each."""
    folder = tmp_path_factory.mktemp("few-lesions")
    rows = [[f"{i}.bmp", "normal" if i < 40 else "lesion", f"p{i // 2}"] for i in range(50)]
    for seed, (name, label, _) in enumerate(rows):
        save_image(folder / name, seed, channel=label == "lesion")
    return write_csv(folder / "labels.csv", [["filename", "label", "group"], *rows])


def make_the_first_epoch_score_best(monkeypatch, module):
    score, first = module.score, iter([1.0])
    monkeypatch.setattr(module, "score", lambda *given: score(*given) | {"macro_f1": next(first, 0.5)})


def own_warnings(folder):
    return [notice["names"] for notice in read_json(folder / "config.json")["notices"] if notice["kind"] == KIND]


@pytest.mark.parametrize("script", TINY)
def test_one_class_chooses_no_epoch_and_the_run_keeps_a_warning(tmp_path, few_lesions, monkeypatch, capsys, script):
    make_the_first_epoch_score_best(monkeypatch, importlib.import_module(script))
    train(script, few_lesions, tmp_path, "--keep", "best", "--epochs", 2)
    assert {row["label"] for row in read_csv(tmp_path / "val_predictions.csv")} == {"normal"}
    assert read_json(tmp_path / "metrics.json")["epoch"] == 1
    assert own_warnings(tmp_path) == [["lesion"]]
    (warning,) = torch.load(tmp_path / "model.pt")["settings"]["warnings"]
    assert warning in capsys.readouterr().out


@pytest.mark.parametrize("classes, kept", [("ab", 0), ("abcd", 0), ("abcde", 2)])
def test_two_classes_choose_if_they_are_half_of_all(tmp_path, monkeypatch, classes, kept):
    make_the_first_epoch_score_best(monkeypatch, vit_pool_capsule)
    table = make_table(tmp_path, 30, classes, ["val"] * 2 + ["train"] * 22 + ["test"] * 6)
    folder = train(VIT, table, tmp_path / "run", "--allow-leaks")
    assert read_json(folder / "metrics.json")["epoch"] == kept
    assert bool(own_warnings(folder)) == (kept > 0)


def test_a_stopped_run_whose_one_class_had_chosen_an_epoch_forgets_it(tmp_path, few_lesions, monkeypatch):
    with monkeypatch.context() as as_released:
        as_released.setattr(vit_pool_capsule, "validation_can_choose", lambda run: True, raising=False)
        make_the_first_epoch_score_best(as_released, vit_pool_capsule)
        stop_after(6, VIT, few_lesions, tmp_path)
    assert torch.load(tmp_path / "checkpoint.pt")["best"]["epoch"] == 0
    stop_after(1, VIT, few_lesions, tmp_path)
    train(VIT, few_lesions, tmp_path, "--resume")
    assert read_json(tmp_path / "metrics.json")["epoch"] == 2 and len(own_warnings(tmp_path)) == 1
