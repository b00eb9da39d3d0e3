"""adapt, on a hospital whose camera adds green, so that the tiny ViT flags few of its lesions."""

import json
import re
import shlex
import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from support import ROOT, cli, make_examination, read_csv, save_image, write_csv

import datasets
import evaluate
from datasets import UserError
from evaluation.model import adaptation
from evaluation.model.calibration import Calibration, fit_threshold
from evaluation.model.loading import load_model

CLASSES = ["bleeding", "normal", "ulcer"]


def local_table(folder, count=60, seed=9000, groups=6, name="f{}.png"):
    rows = [["filename", "label", "patient"]]
    for number in range(count):
        path = save_image(folder / name.format(number), seed + number, channel=number)
        greener = np.asarray(Image.open(path)) + np.array([-20, 40, -20])
        Image.fromarray(greener.clip(0, 255).astype(np.uint8)).save(path)
        rows.append([name.format(number), CLASSES[number % 3], f"local {seed} {number * groups // count}"])
    return write_csv(folder / "labels.csv", rows)


@pytest.fixture(scope="module")
def made(tmp_path_factory, folds):
    """`given.pt`, as a collaborator gets it, with no run or image; and `local/labels.csv`."""
    folder = tmp_path_factory.mktemp("adapt")
    evaluate.main(["calibrate", str(folds), "--out", str(folder / "m.pt")])
    evaluate.main(["export", str(folder / "m.pt"), "--out", str(folder / "given.pt")])
    local_table(folder / "local")
    return folder


def adapt(capsys, model, *words):
    return json.loads(cli(capsys, "adapt", model, *words, "--json"))


def scored(capsys, model, table):
    """Sensitivity, specificity and balanced accuracy, counted from predict's table."""
    cli(capsys, "predict", model, table, "--labeled", "--overwrite", "--out", table.with_name("out.csv"))
    rows = read_csv(table.with_name("out.csv"))
    sensitivity = np.mean([row["flagged"] == "1" for row in rows if row["label"] != "normal"])
    specificity = np.mean([row["flagged"] == "0" for row in rows if row["label"] == "normal"])
    return sensitivity, specificity, np.mean([row["predicted"] == row["label"] for row in rows])


def seen_kinds(capsys, model, table, out):
    cli(capsys, "predict", model, table, "--labeled", "--out", out)
    return [json.loads(row["notices"])[0]["kind"] for row in read_csv(out)]


def test_the_adapted_model_does_better_on_new_patients_and_before_is_predicts(tmp_path, made, capsys):
    figures = adapt(capsys, made / "given.pt", made / "local/labels.csv", "--out", tmp_path / "a.pt")
    before = [figures["before"][key] for key in ("sensitivity", "specificity", "balanced_accuracy")]
    assert before == pytest.approx(scored(capsys, made / "given.pt", made / "local/labels.csv"))
    assert figures["after"]["sensitivity"] > figures["before"]["sensitivity"] + 0.2
    new = local_table(tmp_path / "new", seed=20_000)
    old, adapted = (scored(capsys, model, new) for model in (made / "given.pt", tmp_path / "a.pt"))
    assert adapted[0] >= 0.9 and adapted[1] >= 0.9 and adapted[0] > old[0] + 0.2


def test_the_result_is_a_model_for_every_command_and_has_seen_its_frames(tmp_path, made, capsys):
    table, out = made / "local/labels.csv", tmp_path / "a.pt"
    cli(capsys, "adapt", made / "m.pt", table, "--out", out)
    assert seen_kinds(capsys, out, table, tmp_path / "a.csv") == ["seen_image"] * 60
    same_patients = local_table(tmp_path / "later", count=12, seed=30_000)
    same_patients.write_text(same_patients.read_text().replace("30000", "9000"))
    assert seen_kinds(capsys, out, same_patients, tmp_path / "b.csv") == ["seen_group"] * 12
    card = json.loads(cli(capsys, "describe", out, "--json"))
    assert card["images"] == 120 + 60 and "9000" not in json.dumps(card)
    cli(capsys, "screen", out, make_examination(tmp_path / "exam"), "--out", tmp_path / "screen")
    assert json.loads((tmp_path / "screen/metrics.json").read_text())["model"].endswith("adapted")

    cli(capsys, "compress", out, "--out", tmp_path / "fast.pt")
    fast = load_model(tmp_path / "fast.pt")
    assert fast.calibration.biases == load_model(out).calibration.biases
    pixels = np.stack([datasets.decode(table.with_name(f"f{number}.png"), 16) for number in range(60)])
    cli(capsys, "export", tmp_path / "fast.pt", "--out", tmp_path / "a.pt2")
    exported = torch.export.load(tmp_path / "a.pt2").module()(torch.from_numpy(pixels))
    np.testing.assert_allclose(exported, fast.probabilities(pixels), atol=1e-4)
    assert adapt(capsys, tmp_path / "fast.pt", same_patients, "--out", tmp_path / "again.pt")["images"] == 12


def test_frames_that_the_model_has_learned_from_are_neither_fitted_on_nor_scored(tmp_path, made, folds, capsys):
    new = local_table(tmp_path, count=12, groups=1)
    own = folds.parent / "data/labels.csv"
    alone = adapt(capsys, made / "given.pt", new, "--out", tmp_path / "a.pt")
    assert adapt(capsys, made / "given.pt", own, new, "--out", tmp_path / "b.pt") == alone
    with pytest.raises(UserError, match="0 lesion and 0 normal"):
        adapt(capsys, made / "given.pt", own, "--out", tmp_path / "c.pt")


def test_several_tables_are_one_and_a_frame_given_twice_counts_once(tmp_path, made, capsys):
    header, *rows = (made / "local/labels.csv").read_text().splitlines()
    parts = [tmp_path / "first.csv", tmp_path / "second.csv"]
    for path, own in zip(parts, (rows[:40], rows[30:]), strict=True):
        path.write_text("\n".join([header, *own]).replace("bleeding", "blood"))
    flags = ["--overwrite", "--out", tmp_path / "a.pt", "--image-root", made / "local"]
    flags += ["--batch-size", 10]  # the same batches both times, as a frame's last digits depend on its batch
    whole = adapt(capsys, made / "given.pt", made / "local/labels.csv", *flags)
    assert adapt(capsys, made / "given.pt", *parts, *flags, "--label-map", "blood=bleeding") == whole


def test_labels_that_cannot_serve_are_refused_and_nothing_is_written(tmp_path, made, capsys):
    table = made / "local/labels.csv"
    rows = [list(row.values()) for row in read_csv(table)]
    for message, own in {
        "3 lesion and 1 normal": rows[:4],
        "0 lesion and 20 normal": rows[1::3],
        "20 lesion and 0 normal": rows[::3],
        "no class 'polyp'|no class polyp": [*rows[1:], [rows[0][0], "polyp", "p"]],
    }.items():
        write_csv(tmp_path / "t.csv", [["filename", "label", "patient"], *own])
        with pytest.raises(UserError, match=message):
            adapt(capsys, made / "m.pt", tmp_path / "t.csv", "--image-root", table.parent, "--out", tmp_path / "a.pt")
    assert not (tmp_path / "a.pt").exists()
    with pytest.raises(UserError, match="--overwrite"):
        adapt(capsys, made / "m.pt", table, "--out", made / "m.pt")


def test_a_reviews_labels_are_known_by_their_names_and_give_no_sensitivity(tmp_path, made, capsys):
    table = local_table(tmp_path, groups=1, name="frames/0708ebbf_{:06}.png")
    figures = adapt(capsys, made / "given.pt", table, "--out", tmp_path / "a.pt")
    card = evaluate.load(tmp_path / "a.pt").card
    assert [own["sensitivity"] for own in (figures["before"], figures["after"], card["scores"])] == [None] * 3
    assert figures["after"]["specificity"] is not None


def simulated(seed, groups, frames, gap):
    """Frames of two classes, whose logits tell them apart by the given gap. Each group has an offset."""
    rng = np.random.default_rng(seed)
    group = np.repeat(np.arange(groups), frames)
    labels = np.arange(len(group)) % 2
    log_odds = gap * (0.5 - labels) - 2 + rng.normal(size=len(group)) + rng.normal(size=groups)[group]
    return adaptation.Labeled(CLASSES[:2], np.c_[log_odds, 0 * log_odds], labels, group)


OLD = Calibration(1.0, 0.5, ["normal"], 0.95, on="local")


def test_the_scale_and_biases_are_scikit_learns_regression_when_labels_outweigh_the_prior():
    linear_model = pytest.importorskip("sklearn.linear_model")
    frames = simulated(0, 100, 100, gap=1)
    x = frames.logits[:, :1]
    wanted = linear_model.LogisticRegression(C=1e6).fit(x, frames.labels).predict_proba(x)
    fitted = adaptation.adapt(frames, OLD, keeps_flags=False)
    np.testing.assert_allclose(adaptation.calibrated(frames.logits, fitted), wanted, atol=0.01)


def test_after_a_review_whatever_was_flagged_stays_flagged():
    frames = simulated(0, 4, 20, gap=8)
    frames.logits[:, 0] += 5
    was_flagged = frames.logits[:, 0] >= 0
    for is_review in (True, False):
        fitted = adaptation.adapt(frames, OLD, is_review)
        flags = fitted.flags(adaptation.calibrated(frames.logits, fitted), frames.classes)
        assert flags[was_flagged].all() == is_review


def test_the_threshold_holds_for_new_patients_where_the_plain_one_falls_short():
    def lesions(seed, groups):
        frames = simulated(seed, groups, 10, gap=2)
        return adaptation.calibrated(frames.logits[::2], OLD)[:, 0], np.zeros(5 * groups), frames.groups[::2]

    new = lesions(999, 2000)[0]
    draws = [lesions(seed, 4) for seed in range(200)]
    plain = np.mean([(new >= fit_threshold(scores, 0.95)).mean() for scores, *_ in draws])
    ours = np.mean([(new >= adaptation.threshold_for_new_patients(*draw, 0.95)).mean() for draw in draws])
    assert plain < 0.89 and 0.92 < ours < 0.97


@pytest.mark.parametrize("degrees, wanted", [(1, 6.314), (4, 2.132), (19, 1.729), (10_000, 1.645)])
def test_students_quantile_is_the_tables(degrees, wanted):
    assert adaptation.t_quantile(0.95, degrees) == pytest.approx(wanted, abs=0.005)


def test_the_guide_goes_from_two_tables_to_a_papers_table(tmp_path, folds, made, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(folds, "runs/robust")
    shutil.copy(made / "given.pt", "model.pt")
    for name, seed in {"local": 9000, "external": 20_000}.items():
        table = local_table(tmp_path, seed=seed, name=name + "{}.png")
        rows = [[*row.values(), f"camera {number % 2}"] for number, row in enumerate(read_csv(table))]
        write_csv(tmp_path / f"{name}.csv", [["filename", "label", "patient_id", "camera"], *rows])
    guide = (ROOT / "docs/guides/another-hospital.md").read_text("utf-8")
    said = [cli(capsys, *shlex.split(words)) for words in re.findall("^python evaluate.py (.*)", guide, re.MULTILINE)]
    assert len(said) == 7
    for name, predicted in {"before": said[0], "after": said[3]}.items():  # each at its own threshold
        rates = [re.search(rf"{rate} (.*?\))", predicted)[1] for rate in ("sensitivity", "specificity")]
        assert f"{name} & 60 & 6 & {' & '.join(rates)} & " in said[-1]
