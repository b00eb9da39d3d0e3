"""A tree in Galar's layout goes from its tables to two models to a study, by the code and commands in the docs."""

import glob
import re
import shlex

import numpy as np
from PIL import Image
from support import ROOT, VIT, cli, read_json, train, write_csv

FINDINGS = [
    "active bleeding",
    "angiectasia",
    "blood",
    "erosion",
    "erythema",
    "hematin",
    "lymphangioectasis",
    "polyp",
    "ulcer",
]
ORGANS = ["mouth", "esophagus", "stomach", "small intestine", "colon"]
COLOURS = np.array([(220, 30, 30), (30, 220, 30), (30, 30, 220), (220, 220, 30), (30, 220, 220)])
LENGTHS, LESIONS = (4, 9, 12, 16, 9), (18, 30, 31, 32)  # of the organs; the places of the frames with a finding


def make_video(root, video):
    """Each organ has its colour, and a lesion makes the upper half white. Frames are numbered by fives."""
    rng, rows = np.random.default_rng(video), []
    (root / f"{video:03}").mkdir()
    for place, organ in enumerate(np.repeat(range(5), LENGTHS)):
        pixels = (COLOURS[organ] + rng.integers(-20, 20, (16, 16, 3))).astype(np.uint8)
        pixels[: 8 * (place in LESIONS)] = 255
        Image.fromarray(pixels).save(root / f"{video:03}/frame_{100 + 5 * place:06}.PNG")
        marks = [int(place in LESIONS and label == ("blood" if place > 20 else "ulcer")) for label in FINDINGS]
        rows.append([place, 100 + 5 * place, *np.eye(5, dtype=int)[organ], *marks])
    write_csv(root / f"labels/{video}.csv", [["index", "frame", *ORGANS, *FINDINGS], *rows])


def blocks(language):
    page = (ROOT / "docs/reference/galar.md").read_text("utf-8").replace("\\\n", "")
    return re.findall(rf"(?s)```{language}\n(.*?)```", page)


def test_the_way_from_galars_tables_to_a_study_with_organs(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "galar/labels").mkdir(parents=True)
    for video in range(1, 7):
        make_video(tmp_path / "galar", video)
    for code in blocks("python"):
        exec(code, {})
    for command in blocks("bash")[0].splitlines():  # their data flags, with a tiny network
        words = shlex.split(command)[2:]
        given = dict(zip(words[::2], words[1::2], strict=True))
        flags = [word for flag in ("--layout", "--per-group", "--label-columns") for word in (flag, given[flag])]
        train(VIT, given["--data"], tmp_path / given["--run-dir"], *flags, "--lr", 0.003, "--epochs", 4)

    words = shlex.split(blocks("bash")[-1])[2:]
    cli(capsys, *(each for word in words for each in sorted(glob.glob(word)) or [word]))
    metrics, videos = read_json(tmp_path / "study/metrics.json"), read_json(tmp_path / "study/events.json")["videos"]
    assert [metrics[key] for key in ("examinations", "lesions", "lesions_hit", "false_peaks")] == [6, 12, 12, 0]
    assert any("has learned from" in text for text in metrics["warnings"])
    starts = 100 + 5 * np.cumsum([0, *LENGTHS])
    sections = [{"start": starts[i], "end": starts[i + 1] - 5, "label": [organ]} for i, organ in enumerate(ORGANS)]
    assert [video["events"][-5:] for video in videos] == [sections] * 6
