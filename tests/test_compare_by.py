"""`compare --by`, on runs whose errors are counted by hand."""

import json
import re
from xml.etree import ElementTree

import numpy as np
import pytest
from reporting import compared
from support import CMIXUP, cli, read_csv, read_json, write_csv

import cmixup_simsiam
from datasets import UserError

SVG = "{http://www.w3.org/2000/svg}"


@pytest.fixture
def make_run(tmp_path, runs):
    """A run of C-Mixup's script with these flags, which misclassifies the first `wrong` of 200 images."""

    def make(wrong, flags):
        folder = tmp_path / f"run{len(list(tmp_path.iterdir()))}"
        folder.mkdir()
        args = cmixup_simsiam.parse_args(flags.split())
        config = read_json(runs[CMIXUP] / "config.json") | vars(args) | {"folds": None}
        config["data_digest"] = str(args.label_fraction)
        (folder / "config.json").write_text(json.dumps(config))
        (folder / "metrics.json").write_text("{}")
        rows = [[f"{i}.png", "ab"[i % 2], "ab"[(i + (i < wrong)) % 2]] for i in range(200)]
        write_csv(folder / "predictions.csv", [["filename", "label", "predicted"], *rows])
        with (folder / "log.jsonl").open("w") as log:
            for epoch in range(args.pretrain_epochs):
                alpha = cmixup_simsiam.curriculum_alpha(args.scheduler, epoch, 8, args.steps, 0.2, 0)
                print(json.dumps({"stage": "pretrain", "epoch": epoch, "alpha": alpha}), file=log)
        return folder

    return make


def by(capsys, setting, *words):
    rows = compared(capsys, *words, "--by", setting, "--metric", "accuracy")
    key = setting.replace("-", "_")
    return [(row["name"], row[key], row["difference"] and round(float(row["difference"]), 6)) for row in rows]


def label_runs(make_run, *names):
    plain, mixed = names or ("", "")
    errors = {0.25: (60, 50), 1: (20, 30), 0.1: (100, 60)}
    runs = [make_run(n, f"{plain} --pretrain-epochs 0 --label-fraction {share}") for share, (n, _) in errors.items()]
    return runs + [make_run(n, f"{mixed} --label-fraction {share}") for share, (_, n) in errors.items()]


@pytest.mark.parametrize(
    ("flags", "names"),
    [(("--name none", "--name mix"), ("none", "mix")), ((), ("no-pretraining-resnet18", "c-mixup-step-resnet18"))],
)
def test_each_share_is_paired_with_the_first_method_at_that_share(make_run, capsys, flags, names):
    plain, mixed = names
    assert by(capsys, "label-fraction", *label_runs(make_run, *flags)) == [
        *[(plain, share, "") for share in ("0.1", "0.25", "1.0")],
        *[(mixed, "0.1", 0.2), (mixed, "0.25", 0.05), (mixed, "1.0", -0.05)],
    ]


def test_its_intervals_are_those_of_comparing_the_two_runs_alone(make_run, capsys):
    runs = label_runs(make_run)
    row = compared(capsys, *runs, "--by", "label_fraction")[4]
    alone = compared(capsys, runs[0], runs[3])[1]
    assert {key: row[key] for key in alone} | {"name": ""} == alone | {"name": ""}


def test_seeds_share_a_row_and_epochs_may_follow_the_share(make_run, capsys):
    flags = ["--label-fraction 0.1 --epochs 50", "--label-fraction 0.1 --epochs 50 --seed 1", "--epochs 5"]
    runs = [make_run(wrong, f"--name m {own}") for wrong, own in zip((40, 60, 10), flags, strict=True)]
    assert by(capsys, "label_fraction", *runs) == [("m", "0.1", ""), ("m", "1.0", 0.2)]


def test_runs_that_differ_in_another_flag_are_another_method(make_run, capsys):
    runs = [make_run(10 * steps, f"--name m --lr {lr} --steps {steps}") for lr in (0.1, 0.2) for steps in (2, 4)]
    assert [row[:2] for row in by(capsys, "steps", *runs)] == [
        (f"m (lr={lr})", steps) for lr in (0.1, 0.2) for steps in "24"
    ]
    assert [row[0] for row in by(capsys, "steps", runs[0], runs[3])] == ["m (lr=0.1)", "m (lr=0.2)"]


def figure_5(make_run):
    runs = [make_run(wrong, f"--name c-mixup-{steps}-steps --steps {steps}") for steps, wrong in {4: 20, 2: 40}.items()]
    return [*runs, make_run(10, "--name linear --scheduler linear")]


def test_steps_are_one_curve_whatever_the_names_and_other_schedulers_have_none(make_run, capsys):
    assert by(capsys, "steps", *figure_5(make_run)) == [
        ("c-mixup", "2", ""),
        ("c-mixup", "4", 0.1),
        ("linear", "", 0.15),
    ]


def test_a_setting_may_be_a_word_and_stays_text(make_run, capsys):
    runs = [make_run(20, "--name m --weights <b>|x"), make_run(10, "--name m --weights none")]
    assert "| m | &lt;b&gt;\\|x | 1 |" in cli(capsys, "compare", *runs, "--by", "weights")


def heights(svg):
    """A function from the drawing's y to the value, as its ticks' labels give it."""
    ticks = [text for text in svg.iter(f"{SVG}text") if text.get("text-anchor") == "end"]
    places = [float(tick.get("y")) - 3.5 for tick in ticks]
    return np.poly1d(np.polyfit(places, [float(tick.text) for tick in ticks], 1))


@pytest.mark.parametrize(
    ("name", "expected"), [("accuracy", [0.5, 0.7, 0.9, 0.7, 0.75, 0.85]), ("difference", [0, 0, 0, 0.2, 0.05, -0.05])]
)
def test_the_figures_draw_each_score_and_its_interval_at_their_height(make_run, capsys, tmp_path, name, expected):
    rows = compared(
        capsys, *label_runs(make_run), "--by", "label_fraction", "--metric", "accuracy", "--figures", tmp_path
    )
    svg = ElementTree.parse(tmp_path / f"{name}_by_label_fraction.svg").getroot()
    value_at = heights(svg)
    assert [value_at(float(dot.get("cy"))) for dot in svg.iter(f"{SVG}circle")] == pytest.approx(expected, abs=1e-3)
    bars = [re.split("[ V]", path.get("d"))[1:] for path in svg.iter(f"{SVG}path") if path.get("class") == "bar"]
    key = "metric" if name == "accuracy" else name
    ends = [[float(row[f"{key}_{end}"]) for end in ("low", "high")] for row in rows if row[f"{key}_low"]]
    assert value_at(np.array(bars, float)) == pytest.approx(np.array(ends), abs=1e-3)
    assert [float(row[name]) for row in read_csv(tmp_path / f"{name}_by_label_fraction.csv")] == pytest.approx(expected)


def test_the_curves_of_alpha_are_those_that_the_runs_logged(make_run, capsys, tmp_path):
    compared(capsys, *figure_5(make_run), "--by", "steps", "--figures", tmp_path / "figures")
    drawn = {}
    for row in read_csv(tmp_path / "figures/alpha.csv"):
        drawn.setdefault(row["line"], []).append(float(row["α"]))
    assert list(drawn) == ["c-mixup, steps 2", "c-mixup, steps 4", "linear"]
    assert drawn["c-mixup, steps 2"] == [0.2] * 4 + [0.1] * 4
    assert drawn["linear"] == pytest.approx(np.linspace(0.2, 0, 8))
    assert sorted(path.stem for path in tmp_path.glob("figures/*.svg")) == ["alpha", "balanced_accuracy_by_steps"]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [("--by stepz", "differ in scheduler, steps"), ("--by seed", "no setting"), ("--figures f", "--by")],
)
def test_what_cannot_be_drawn_is_refused(make_run, capsys, flags, cause):
    with pytest.raises(UserError, match=cause):
        compared(capsys, *figure_5(make_run), *flags.split())
