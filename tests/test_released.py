"""What a release has promised.

Never regenerate format-1/. The first release wrote it, on the noise images of `make_table` and `make_misread_data`.
Only a ViT's weights are small enough to keep, so `pretraining` has had its weights and its step taken out.
Nor second-release/, which the second wrote on the same images: five folds that were stopped in the second, with the
first one's checkpoint deleted, and what two of them predict when left alone. Its calibrated.pt is of five
other folds, and calibrated.csv is what that predicted.
"""

import importlib
import inspect
import re
import shutil
from unittest.mock import ANY

import pytest
import torch
from support import (
    ROOT,
    VIT,
    load,
    make_misread_data,
    make_table,
    notice_kinds,
    probabilities,
    read_csv,
    read_json,
    read_log,
    save_image,
    stop_after,
)

import baselines
import cmixup_simsiam
import datasets
import evaluate
import vit_pool_capsule

STORED = ROOT / "tests/format-1"
# A hash of each written-out network's weight names and shapes. A change needs a migration for stored models.
LAYOUTS = {
    "resnet32": 22411418,
    "resnet56": 25283648,
    "wrn16_2": 80659519,
    "wrn40_2": 21200186,
    "shufflenet_v1": 16837163,
    "cait": 37766566,
}


def test_a_format_1_run_still_predicts_reports_and_compares(tmp_path, table, capsys):
    run = STORED / "finished"
    evaluate.main(["predict", str(run), str(table.parent), "--out", str(tmp_path / "now.csv")])
    now = probabilities(tmp_path / "now.csv")
    for name, stored in probabilities(run / "predictions.csv").items():
        assert now[name] == pytest.approx(stored, abs=1e-5)
    evaluate.main(["report", str(run), "--out", str(tmp_path / "page.html"), "--image-root", str(table.parent)])
    evaluate.main(["compare", str(run)])
    assert f"| {read_json(run / 'metrics.json')['accuracy']:.3f} |" in capsys.readouterr().out
    assert "<img" in (tmp_path / "page.html").read_text("utf-8")


def test_a_format_1_checkpoint_takes_only_its_remaining_steps(tmp_path, table):
    run = shutil.copytree(STORED / "stopped", tmp_path / "run")
    assert stop_after(None, VIT, table, run, "--augment", "cmixup") == 15 - 7
    assert read_log(run)[0] == read_log(STORED / "stopped")[0]
    assert [x["loss"] for x in read_log(run)] == pytest.approx([x["loss"] for x in read_log(STORED / "finished")], 0.05)


def test_a_run_whose_data_is_now_read_otherwise_resumes_with_the_split_that_it_had(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table, run = make_misread_data(tmp_path / "data"), shutil.copytree(STORED / "misread", tmp_path / "run")
    tested = [row["filename"] for row in read_csv(run / "split.csv") if row["split"] == "test"]
    assert [record.filename for record in load(table).subset("test")] != tested
    changed = shutil.copytree(tmp_path / "data", tmp_path / "changed")
    save_image(changed / tested[0], 999)
    with pytest.raises(datasets.UserError, match="data has changed"):
        vit_pool_capsule.main(["--run-dir", "run", "--resume", "--data", "changed/labels.csv"])
    vit_pool_capsule.main(["--run-dir", "run", "--resume"])
    assert "own_split" in notice_kinds(run)
    assert [row["filename"] for row in read_csv(run / "predictions.csv")] == tested


def test_a_stored_run_keeps_the_pretraining_images_and_the_preset_that_it_had(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_misread_data(tmp_path / "data")
    run = shutil.copytree(STORED / "pretraining", tmp_path / "run")
    cmixup_simsiam.main(["--run-dir", "run", "--resume"])
    assert torch.load(run / "checkpoint.pt")["step"] == 2 * (10 // 4)  # today's filter would drop some of the ten
    assert (
        read_json(run / "config.json").items()
        >= (read_json(STORED / "pretraining/config.json") | {"warnings": ANY}).items()
    )


@pytest.fixture
def second(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_table(tmp_path / "data")
    return shutil.copytree(ROOT / "tests/second-release/folds", tmp_path / "folds")


def test_the_second_releases_calibrated_model_flags_the_same_frames_and_compresses(tmp_path, table):
    model, out = ROOT / "tests/second-release/calibrated.pt", tmp_path / "now.csv"
    stored = {row["filename"]: row for row in read_csv(model.with_suffix(".csv"))}
    evaluate.main(["predict", str(model), str(table.parent), "--out", str(out)])
    assert [row["flagged"] for row in read_csv(out)] == [row["flagged"] for row in stored.values()]
    evaluate.main(["screen", str(model), str(table.parent), "--out", str(tmp_path / "screen")])
    metrics = read_json(tmp_path / "screen/metrics.json")
    for row in read_csv(tmp_path / "screen/frames.csv"):
        assert float(row["score"]) == pytest.approx(float(stored[row["filename"]]["score"]), abs=1e-5)
        assert (float(row["score"]) >= metrics["threshold"]) == int(stored[row["filename"]]["flagged"])
    evaluate.main(["compress", str(model), "--out", str(tmp_path / "fast.pt"), "--frames", str(table)])
    assert torch.load(tmp_path / "fast.pt")["calibration"]["normal"] == ["a"]


def test_the_second_releases_folder_of_folds_finishes_on_its_splits_and_predicts(second):
    finished = (second / "fold0/model.pt").read_bytes()
    vit_pool_capsule.main(["--run-dir", "folds", "--resume"])
    assert (second / "fold0/model.pt").read_bytes() == finished
    for fold in ("fold1", "fold4"):
        wanted = probabilities(ROOT / f"tests/second-release/left-alone/{fold}.csv")
        assert probabilities(second / fold / "predictions.csv").keys() == wanted.keys()
    evaluate.main(["predict", "folds/fold0", "data", "--out", "now.csv"])
    for name, stored in probabilities(second / "fold0/predictions.csv").items():
        assert probabilities(second.with_name("now.csv"))[name] == pytest.approx(stored, abs=1e-5)


def test_one_of_the_second_releases_runs_resumes_alone_and_knows_its_groups(second):
    vit_pool_capsule.main(["--run-dir", "folds/fold1", "--resume"])
    groups = {row["group"] for row in read_csv(second / "fold1/split.csv") if row["split"] != "test"}
    assert set(torch.load(second / "fold1/model.pt")["seen_groups"].tolist()) == set(datasets.group_digests(groups))


def test_a_finished_run_of_the_first_release_without_its_checkpoint_takes_no_step(tmp_path, table):
    assert (
        stop_after(None, VIT, table, shutil.copytree(STORED / "finished", tmp_path / "run"), "--augment", "cmixup") == 0
    )


@pytest.mark.parametrize("arch", LAYOUTS)
def test_stored_weights_still_fit_a_written_out_network(arch):
    shapes = [(name, tuple(value.shape)) for name, value in baselines.WRITTEN_OUT[arch](2, 32).state_dict().items()]
    assert datasets.digest(str(shapes).encode()) % 10**8 == LAYOUTS[arch]


def test_the_public_names_have_their_documented_arguments():
    page = (ROOT / "docs/reference/public.md").read_text("utf-8")
    checked = 0
    for module, names in re.findall(r"(?m)^\| `(\w+)` \| (.*) \|$", page):
        for name, arguments in re.findall(r"`(\w+)\((.*?)\)`", names):
            assert ", ".join(inspect.signature(getattr(importlib.import_module(module), name)).parameters) == arguments
            checked += 1
    assert checked == 8
