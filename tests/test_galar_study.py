"""A tree in Galar's layout goes from its tables to two models to a study, by the code and commands in the docs."""

import glob
import re
import shlex

import numpy as np
import pytest
from PIL import Image
from support import ROOT, VIT, cli, load, read_json, train, write_csv

VIEWS = ["bubbles", "dirt", "no view", "reduced view", "good view"]  # which only some tables have
ORGANS = ["mouth", "esophagus", "stomach", "small intestine", "colon"]
LANDMARKS = ["z-line", "pylorus", "ampulla of vater", "ileocecal valve"]
FINDINGS = ["ulcer", "polyp", "active bleeding", "blood", "erythema", "erosion", "angiectasia", "IBD", "foreign body"]
FINDINGS += ["esophagitis", "varices", "hematin", "celiac", "cancer", "lymphangioectasis"]
COLOURS = np.array([(220, 30, 30), (30, 220, 30), (30, 30, 220), (220, 220, 30), (30, 220, 220)])
LENGTHS = (4, 9, 12, 16, 9)  # of the organs
LESIONS = {14: "ulcer", 28: "cancer", 29: "cancer", 39: "cancer"}  # the last is nine images after the one before
STEPS = {1: 5, 2: 1, 5: 5, 8: 5, 12: 1, 60: 5, 61: 1, 75: 5, 80: 5}  # by which each video's `frame` rises


def make_video(root, video, lesions):
    """Each organ has its colour, and a lesion makes the upper half white."""
    rng = np.random.default_rng(video)
    columns = [*(VIEWS if video in (5, 8) else []), *LANDMARKS, *ORGANS, *FINDINGS]
    rows = [["index", *columns, "section", "frame"]]
    for folder in (str(video), "Labels"):
        (root / folder).mkdir(parents=True, exist_ok=True)
    for place, organ in enumerate(np.repeat(range(5), LENGTHS)):
        pixels = (COLOURS[organ] + rng.integers(-20, 20, (16, 16, 3))).astype(np.uint8)
        pixels[: 8 * (place in lesions)] = 255
        frame = 100 + STEPS[video] * place
        Image.fromarray(pixels).save(root / f"{video}/frame_{frame:06}.PNG")
        labels = {ORGANS[organ], lesions.get(place), "good view"}
        rows.append([place, *(int(column in labels) for column in columns), ORGANS[organ], frame])
    write_csv(root / f"Labels/{video}.csv", rows)


def blocks(language):
    page = (ROOT / "docs/reference/galar.md").read_text("utf-8").replace("\\\n", "")
    return re.findall(rf"(?s)```{language}\n(.*?)```", page)


def training_commands():
    """Of each, its data, its folder, and its other data flags."""
    for command in blocks("bash")[0].splitlines():
        words = shlex.split(command)[2:]
        given = dict(zip(words[::2], words[1::2], strict=True))
        flags = [word for flag in ("--layout", "--per-group", "--label-columns") for word in (flag, given[flag])]
        yield given["--data"], given["--run-dir"], flags


@pytest.fixture
def download(tmp_path, monkeypatch):
    def unpack_and_join(lesions):
        monkeypatch.chdir(tmp_path)
        for video in STEPS:
            make_video(tmp_path / "galar", video, lesions)
        exec(blocks("python")[0], {})

    return unpack_and_join


def test_no_finding_is_trained_as_normal(download):
    download(dict(enumerate(FINDINGS)))
    table, _, flags = next(training_commands())
    records = load(table, *flags).records
    assert [record.label for record in records if record.group == "5"] == FINDINGS + ["normal"] * 35


def test_the_way_from_galars_tables_to_a_study_with_organs(tmp_path, capsys, download):
    download(LESIONS)
    for table, folder, flags in training_commands():  # with a tiny network
        train(VIT, table, tmp_path / folder, *flags, "--lr", 0.003, "--epochs", 4)

    words = shlex.split(blocks("bash")[-1])[2:]
    cli(capsys, *(each for word in words for each in sorted(glob.glob(word)) or [word]))
    metrics = read_json(tmp_path / "study/metrics.json")
    counts = [metrics[key] for key in ("examinations", "findings", "lesions", "lesions_hit", "false_peaks")]
    assert counts == [3, 6, 6, 6, 0]
    assert "not_counted" not in metrics
    starts = np.cumsum([0, *LENGTHS])
    sections = [{"start": starts[i], "end": starts[i + 1] - 1, "label": [organ]} for i, organ in enumerate(ORGANS)]
    assert [video["events"][-5:] for video in read_json(tmp_path / "study/events.json")["videos"]] == [sections] * 3
