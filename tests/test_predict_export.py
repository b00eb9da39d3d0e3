import json
import sys

import numpy as np
import pytest
import torch
from support import TINY, VIT, cli, make_table, probabilities, python, read_csv, read_json, save_image, write_csv
from torch.export.passes import move_to_device_pass

import baselines
import evaluate
from datasets import UserError
from evaluation.model.classifier import Classifier


def predict(model, images, out, *flags):
    evaluate.main(["predict", str(model), str(images), "--overwrite", "--out", str(out), *flags])
    return probabilities(out)


@pytest.mark.parametrize("script", TINY)
def test_predict_gives_the_runs_own_probabilities_from_model_pt_alone(tmp_path, table, runs, script):
    (tmp_path / "alone.pt").write_bytes((runs[script] / "model.pt").read_bytes())
    ours = predict(tmp_path / "alone.pt", table.parent, tmp_path / "out.csv")
    for name, wanted in probabilities(runs[script] / "predictions.csv").items():
        assert ours[name] == pytest.approx(wanted, abs=1e-5)


def test_frames_come_in_natural_order_and_an_unreadable_one_shows_in_the_exit_status(tmp_path, runs, capsys):
    names = ["v2/frame_2.png", "v2/Frame_10.png", "v2/frame_100.png", "v10/frame_1.png"]
    for name in names:
        save_image(tmp_path / name)
    (tmp_path / "v2/frame_3.png").write_text("broken")
    with pytest.raises(SystemExit, match="^3$"):
        predict(runs[VIT], tmp_path, tmp_path / "out.csv", "--batch-size", "1")
    assert "v2/frame_3.png" in capsys.readouterr().err
    assert [row["filename"] for row in read_csv(tmp_path / "out.csv")] == names


def test_folders_are_labels_only_on_request_and_map_by_name(tmp_path, runs, capsys):
    for label in "ac":
        save_image(tmp_path / f"outside/{label}/1.png", 77, channel="abc".index(label))
    predict(runs[VIT], tmp_path / "outside", tmp_path / "out.csv")
    assert "label" not in read_csv(tmp_path / "out.csv")[0] and not capsys.readouterr().out
    predict(runs[VIT], tmp_path / "outside", tmp_path / "out.csv", "--labeled")
    assert [row["label"] for row in read_csv(tmp_path / "out.csv")] == ["a", "c"]
    assert capsys.readouterr().out and "notices" not in read_csv(tmp_path / "out.csv")[0]
    save_image(tmp_path / "outside/d/1.png")
    with pytest.raises(UserError, match="has no class d"):
        predict(runs[VIT], tmp_path / "outside", tmp_path / "out.csv", "--labeled")


def test_a_folds_metrics_on_its_whole_table_are_those_of_its_test_images(tmp_path, table, runs, capsys):
    metrics = read_json(runs[VIT] / "metrics.json")
    predict(runs[VIT], table, tmp_path / "out.csv", "--labeled")
    said = capsys.readouterr().out
    assert all(f"{metrics[key]:.3f}" in said for key in ("accuracy", "balanced_accuracy", "macro_f1", "mcc"))
    assert json.loads(cli(capsys, "report", tmp_path / "out.csv", "--json"))["confusion"] == metrics["confusion"]
    assert len(read_csv(tmp_path / "out.csv")) == 60


@pytest.mark.parametrize("flags", [[], ["--labeled"]])
def test_a_folder_with_no_readable_image_gives_an_empty_table(tmp_path, runs, flags):
    save_image(tmp_path / "frames/a/1.png").write_text("broken")
    with pytest.raises(SystemExit, match="^3$"):
        predict(runs[VIT], tmp_path / "frames", tmp_path / "out.csv", *flags)
    assert read_csv(tmp_path / "out.csv") == []


def test_predict_overwrites_neither_its_input_nor_the_run(tmp_path, runs):
    table = make_table(tmp_path, 6)
    for out in (table, runs[VIT] / "predictions.csv", runs[VIT] / "model.pt"):
        before = out.read_bytes()
        with pytest.raises(UserError, match="--out"):
            predict(runs[VIT], table, out, "--labeled")
        assert out.read_bytes() == before


def test_a_model_file_cannot_choose_a_module_to_import(tmp_path, runs, monkeypatch):
    (tmp_path / "planted.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)
    saved = torch.load(runs[VIT] / "model.pt")
    saved["settings"]["script"] = "planted"
    torch.save(saved, tmp_path / "model.pt")
    with pytest.raises(UserError, match="a script of its own, planted"):
        Classifier(tmp_path)
    assert "planted" not in sys.modules


def test_a_checkpoint_is_no_model(runs):
    with pytest.raises(UserError, match="not the model.pt of a CleanEndo run"):
        Classifier(runs[VIT] / "checkpoint.pt")


STANDALONE = """
import json, sys, numpy, torch
from PIL import Image

results = []
for path in sys.argv[2:]:
    extra = {"cleanendo.json": ""}
    model = torch.export.load(path, extra_files=extra).module()
    about = json.loads(extra["cleanendo.json"])
    image = Image.open(sys.argv[1]).convert("RGB").resize((about["image_size"],) * 2, Image.Resampling.BILINEAR)
    pixels = torch.tensor(numpy.array(image)).permute(2, 0, 1)
    results.append([about["classes"], [p for n in (1, 3, 70) for p in model(torch.stack([pixels] * n)).tolist()]])
print(json.dumps(results))
"""


def test_exported_models_give_predicts_probabilities_without_this_project(tmp_path, runs):
    image = save_image(tmp_path / "wide.png", size=(50, 23))
    for script, folder in runs.items():
        evaluate.main(["export", str(folder), "--overwrite", "--out", str(tmp_path / f"{script}.pt2")])
    said = python("-I", "-c", STANDALONE, image, *(f"{script}.pt2" for script in runs), cwd=tmp_path).stdout
    for folder, (classes, rows) in zip(runs.values(), json.loads(said), strict=True):
        wanted = predict(folder, image, tmp_path / "out.csv")["wide.png"]
        assert classes == ["a", "b", "c"] and rows == [pytest.approx(wanted, abs=1e-4)] * 74
    moved = move_to_device_pass(torch.export.load(tmp_path / f"{VIT}.pt2"), "meta").module()  # as documented
    assert moved(torch.zeros(3, 3, 16, 16, dtype=torch.uint8, device="meta")).shape == (3, 3)


@pytest.mark.parametrize(
    "arch",
    ["shufflenet_v1", *(pytest.param(arch, marks=pytest.mark.slow) for arch in ("shufflenet_v2_x0_5", "swin_t"))],
)
def test_networks_that_reshape_their_batch_export_for_any_batch_size(tmp_path, runs, arch):
    saved = torch.load(runs["baselines"] / "model.pt")
    saved["settings"] |= {"arch": arch, "image_size": 32}
    saved["preprocessing"]["image_size"] = 32
    del saved["probe"]
    torch.save(
        saved | {"weights": baselines.build_classifier(saved["settings"], 3).state_dict()}, tmp_path / "model.pt"
    )
    evaluate.main(["export", str(tmp_path), "--out", str(tmp_path / "m.pt2")])
    exported, model = torch.export.load(tmp_path / "m.pt2").module(), Classifier(tmp_path)
    for count in (1, 3):
        images = torch.randint(256, (count, 3, 32, 32), dtype=torch.uint8)
        torch.testing.assert_close(exported(images), model(images).softmax(1), atol=1e-4, rtol=0)


def test_a_runs_split_finds_its_images_and_known_ids_count_only_as_other_patients(tmp_path, runs, capsys):
    assert len(predict(runs[VIT], runs[VIT] / "split.csv", tmp_path / "out.csv", "--labeled")) == 60
    table = make_table(tmp_path)
    for index in range(60):
        save_image(tmp_path / f"frames/f{index}.bmp", 1000 + index)
    predict(runs[VIT], table, tmp_path / "out.csv", "--labeled")
    predict(runs[VIT], table, tmp_path / "other.csv", "--labeled", "--other-patients")
    reports = [json.loads(cli(capsys, "report", tmp_path / name, "--json")) for name in ("out.csv", "other.csv")]
    assert [scores["images"] for scores in reports] == [12, 60]


def test_a_table_without_labels_says_which_frames_the_model_has_learned_from(tmp_path, table, runs):
    predict(runs[VIT], table.parent, tmp_path / "out.csv")
    learned = {row["filename"] for row in read_csv(runs[VIT] / "split.csv") if row["split"] != "test"}
    assert {row["filename"] for row in read_csv(tmp_path / "out.csv") if row["warning"]} == learned
    predict(runs[VIT], save_image(tmp_path / "new.png", 1234), tmp_path / "out.csv")
    assert "warning" not in read_csv(tmp_path / "out.csv")[0]


@pytest.mark.parametrize("text", ["filename\n{}\n{}\n", "Frames to embed\n\nFile Name;note\n{};a\n;\n{};b\n"])
def test_embed_reads_a_table_that_has_no_labels(tmp_path, table, runs, text):
    names = ["frames/f2.bmp", "frames/f10.bmp"]
    (tmp_path / "names.csv").write_text(text.format(*names[::-1]))
    found = []
    for images, flags in ((tmp_path / "names.csv", ["--image-root", str(table.parent)]), (table.parent, [])):
        evaluate.main(["embed", str(runs[VIT]), str(images), "--overwrite", "--out", str(tmp_path / "out.npz"), *flags])
        found.append(dict(np.load(tmp_path / "out.npz")))
    assert found[0]["filename"].tolist() == names
    np.testing.assert_allclose(found[0]["embedding"], found[1]["embedding"][[2, 10]], atol=1e-5)


def test_a_column_of_few_patients_gives_predict_its_groups(tmp_path, runs):
    rows = [[row["filename"], row["label"], f"p{n % 4}"] for n, row in enumerate(read_csv(make_table(tmp_path, 12)))]
    table = write_csv(tmp_path / "few.csv", [["filename", "label", "patient"], *rows])
    predict(runs[VIT], table, tmp_path / "out.csv", "--labeled")
    assert [row["group"] for row in read_csv(tmp_path / "out.csv")] == [row[2] for row in rows]


def test_numbered_frames_without_ids_are_tested_in_blocks(tmp_path, runs, capsys):
    for number in range(40):
        save_image(tmp_path / f"frames/a/{number}.png", 2000 + number)
    predict(runs[VIT], tmp_path / "frames", tmp_path / "out.csv", "--labeled")
    groups = [row["group"] for row in read_csv(tmp_path / "out.csv")]
    assert groups == [group for group in groups[::4] for _ in range(4)]
    assert json.loads(cli(capsys, "report", tmp_path / "out.csv", "--json"))["groups"] == 10


def test_a_label_tables_other_columns_are_kept(tmp_path, runs, capsys):
    rows = read_csv(make_table(tmp_path, 12))[::-1]
    header = ["Image", "Class", "patient", "Site", "frame", "score", "p_value"]
    rows = [[*row.values(), f"=site {n % 2}", n % 3, 77, 0.05] for n, row in enumerate(rows)]
    table = write_csv(tmp_path / "more.csv", [header, *rows])
    for _ in range(2):
        predict(runs[VIT], table, tmp_path / "out.csv", "--labeled")
    written = read_csv(tmp_path / "out.csv")
    assert list(written[0])[-4:] == ["warning", "patient", "Site", "frame"]
    assert {row["filename"]: row["Site"] for row in written} == {row[0]: f"'{row[3]}" for row in rows}
    evaluate.main(["screen", str(tmp_path / "out.csv"), "--normal", "a", "--out", str(tmp_path / "screen")])
    assert len(read_csv(tmp_path / "screen/frames.csv")) == 12
