"""What release 0.3 stored, which must open whole.

Never regenerate third-release/. That release wrote it on noise images. compressed.pt is a calibrated probe of a DINOv2
that is eight numbers wide, and compressed.csv what it predicted on the frames of `examination` below. `finished` and
`stopped` are screens of those frames, and `study` is of the table a.csv, with organs.csv and a truth.
"""

import shutil

import pytest
import torch
from support import ROOT, cli, probabilities, read_csv, read_json, save_image, write_csv

import baselines

STORED = ROOT / "tests/third-release"
MODEL = STORED / "compressed.pt"
NO_WARNING = {"warnings": [], "notices": []}  # it had one on every screen, about the model's threshold
TRUTH_HEADER = ["examination", "first_frame", "last_frame", "label"]


@pytest.fixture(autouse=True)
def as_it_was_run(monkeypatch):
    monkeypatch.setitem(baselines.WRITTEN_OUT, "dinov2_small", lambda *given: baselines.DinoV2(*given, 8, heads=2))
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "DEFAULT")  # so in fp32


@pytest.fixture
def examination(tmp_path):
    for number in range(40):
        save_image(tmp_path / f"exam/f{number}.bmp", 5000 + number, channel=0 if 20 <= number < 23 else 1)
    return tmp_path / "exam"


def test_its_compressed_model_predicts_the_same(tmp_path, examination, capsys):
    cli(capsys, "predict", MODEL, examination, "--out", tmp_path / "now.csv", "--device", "cpu")
    now, then = tmp_path / "now.csv", STORED / "compressed.csv"
    torch.testing.assert_close(probabilities(now), probabilities(then), atol=1e-4, rtol=0)
    assert [row["flagged"] for row in read_csv(now)] == [row["flagged"] for row in read_csv(then)]


def test_its_stopped_screen_goes_on_to_what_the_finished_one_holds(tmp_path, examination, capsys):
    out = shutil.copytree(STORED / "stopped", tmp_path / "out")
    cli(capsys, "screen", MODEL, examination, "--out", out, "--top", 1, "--resume", "--device", "cpu")
    now, then = probabilities(out / "frames.csv"), probabilities(STORED / "finished/frames.csv")
    assert list(now.items())[:16] == list(then.items())[:16]  # the batch that it had scored
    torch.testing.assert_close(now, then, atol=1e-4, rtol=0)
    assert read_json(out / "metrics.json") == read_json(STORED / "finished/metrics.json") | NO_WARNING


def test_its_finished_screen_is_counted_against_a_truth(tmp_path, examination, capsys):
    """The page has the frames 16 to 28."""
    out = shutil.copytree(STORED / "finished", tmp_path / "out")
    rows = [["exam", 20, 22, "bleeding"], ["exam", 28, 28, "ulcer"], ["exam", 29, 29, "polyp"]]
    truth = write_csv(tmp_path / "truth.csv", [TRUTH_HEADER, *rows])
    cli(capsys, "screen", MODEL, examination, "--out", out, "--top", 1, "--resume", "--truth", truth)
    metrics = read_json(out / "metrics.json")
    assert [metrics[key] for key in ("lesions", "lesions_hit", "lesions_shown", "frames_to_read")] == [3, 1, 2, 13]


def test_its_study_gives_the_same_summary_again(tmp_path, capsys):
    out = shutil.copytree(STORED / "study", tmp_path / "out")
    truth = write_csv(tmp_path / "truth.csv", [TRUTH_HEADER, ["a", 8, 12, "polyp"]])
    words = ["study", STORED / "a.csv", "--organs", STORED / "organs.csv", "--truth", truth, "--out", out]
    cli(capsys, *words)
    for name in ("metrics.json", "events.json", "a/metrics.json"):
        assert read_json(out / name) == read_json(STORED / "study" / name)


def test_its_study_and_its_screens_keep_the_top_that_was_their_default(tmp_path, capsys):
    out = shutil.copytree(STORED / "study", tmp_path / "out")
    rows = [[f"{number}.jpg", number % 25 == 0] for number in range(2600)]
    added = write_csv(tmp_path / "b.csv", [["filename", "score"], *([name, int(flag)] for name, flag in rows)])
    shutil.copy(STORED / "organs.csv", tmp_path / "a-organs.csv")
    write_csv(tmp_path / "b-organs.csv", [["frame", "p_stomach", "p_colon"], [0, 1, 0]])
    organs = ["--organs", tmp_path / "{examination}-organs.csv"]
    cli(capsys, "screen", STORED / "a.csv", *organs, "--out", out / "a", "--resume")
    cli(capsys, "study", STORED / "a.csv", added, *organs, "--out", out)
    assert [read_json(out / "b/metrics.json")[key] for key in ("findings", "findings_left_out")] == [100, 4]
