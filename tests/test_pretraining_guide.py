"""The guide "Pretraining on your own videos", as written, on videos that are assembled from real frames."""

import os
import re
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from real_data import REAL_DATA
from support import ROOT, execute, needs_real_data, read_csv, write_csv
from test_video import write_video

import cmixup_simsiam
import datasets

PATIENTS = 10


def assemble(folder):
    """Each patient has a group of bleeding frames and one of normal frames. One frame in eleven gets a label."""
    rows = read_csv(REAL_DATA / "bleeding.csv")
    groups = list(datasets.grouped(rows, lambda row: row["group"]))
    labelled = [["filename", "label", "patient_id"]]
    (folder / "videos").mkdir()
    for patient in range(PATIENTS):
        frames = groups[patient] + groups[-1 - patient]
        images = [Image.open(REAL_DATA / row["filename"]) for row in frames]
        write_video(
            folder / f"videos/p{patient}.mp4", "libx264", range(len(images)), images.__getitem__, width=224, height=224
        )
        labelled += [[REAL_DATA / row["filename"], row["label"], f"p{patient}"] for row in frames[::11]]
    write_csv(folder / "labels.csv", labelled)


@pytest.mark.slow
@needs_real_data
def test_it_runs_and_no_frame_of_a_test_patient_reaches_pretraining(tmp_path):
    try:
        cmixup_simsiam.download_weights("hf:timm/resnet18.a1_in1k")
    except datasets.UserError as error:
        pytest.skip(str(error))
    assemble(tmp_path)
    for name in ("evaluate.py", "benchmarks"):
        (tmp_path / name).symlink_to(ROOT / name)
    guide = (ROOT / "docs/guides/pretraining.md").read_text("utf-8")
    commands = re.sub("pip install.*", "", "".join(re.findall(r"(?s)```bash\n(.*?)```", guide)))
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    print(execute(["bash", "-ec", commands], cwd=tmp_path, env=env, timeout=3000).stdout)

    encoders = list(tmp_path.glob("runs/pretraining/*-encoder-seed0"))
    assert len(encoders) == 3
    for encoder in encoders:
        seen = set(np.load(encoder / "seen.npy").tolist())
        frames = tmp_path.glob("frames/*/*.jpg")
        pretrained_on = {path.parent.name for path in frames if datasets.file_digest(path.read_bytes()) in seen}
        assert pretrained_on == {row["group"] for row in read_csv(encoder / "split.csv") if row["split"] == "train"}
        assert 0 < len(pretrained_on) < PATIENTS
    for figure in re.findall(r"`(\w+\.svg)`", guide):
        assert (tmp_path / "runs/pretraining/figures/label_efficiency" / figure).exists()
