import json
import shutil

import numpy as np
import torch
from PIL import Image
from real_data import REAL_DATA
from support import make_table, needs_real_data

import evaluate


def audit(capsys, *flags):
    evaluate.main(["audit", *map(str, flags), "--json"])
    return json.loads(capsys.readouterr().out)


def test_a_clean_dataset_has_no_findings(table, capsys):
    found = audit(capsys, "--data", table)
    assert not any([found["unreadable"], found["shared_groups"], *found["copies"].values()])
    assert found["counts"]["a"]["test"] == {"images": 4, "groups": 2}
    assert (found["majority_accuracy"], found["thumbnail_accuracy"], len(found["advice"])) == (1 / 3, 1, 1)


def test_each_planted_fault_is_found_and_has_its_advice(tmp_path, capsys):
    table, frames = make_table(tmp_path, sides=["train"] * 45 + ["test"] * 15), tmp_path / "frames"
    shutil.copy(frames / "f0.bmp", frames / "f48.bmp")
    shutil.copy(frames / "f4.bmp", frames / "f5.bmp")
    with Image.open(frames / "f1.bmp") as image:
        image.save(frames / "f49.bmp", "JPEG", quality=98, subsampling=0)
    (frames / "f9.bmp").write_text("not an image")
    found = audit(capsys, "--data", table, "--val-fraction", 0)
    assert found["copies"] == {
        "exact_copies_across_sides": [["frames/f48.bmp", "frames/f0.bmp"]],
        "near_copies_across_sides": [["frames/f49.bmp", "frames/f1.bmp"]],
        "exact_copies_under_two_labels": [["frames/f4.bmp", "frames/f5.bmp"], ["frames/f5.bmp", "frames/f4.bmp"]],
        "near_copies_under_two_labels": [],
    }
    assert found["shared_groups"] == 1 and found["unreadable"][0].startswith("frames/f9.bmp")
    evaluate.main(["audit", "--data", str(table)])
    ending = capsys.readouterr().out.partition("What to do:")[2]
    assert all(words in ending for words in ("--skip-bad", "--split group", "across sides", "two labels"))


def test_nearest_matches_brute_force():
    rng = np.random.default_rng(0)
    asked, known = (200 + rng.standard_normal((count, 12), np.float32) for count in (1100, 300))
    found = evaluate.nearest(torch.tensor(asked), torch.tensor(known))
    assert found.tolist() == np.linalg.norm(asked[:, None] - known, axis=2).argmin(1).tolist()


@needs_real_data
def test_on_real_frames_a_random_split_flatters_the_thumbnail_look_up(capsys):
    leaky, honest = (audit(capsys, "--data", REAL_DATA / "bleeding.csv", "--split", way) for way in ("random", "group"))
    assert (leaky["shared_groups"], honest["shared_groups"]) == (32, 0)
    assert leaky["thumbnail_accuracy"] > honest["thumbnail_accuracy"] + 0.03
    assert leaky["near_copies_across_sides"] > honest["near_copies_across_sides"]
