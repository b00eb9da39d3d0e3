"""Screens of recordings and DICOM folders that release 0.4 began. Today their frames differ in number or order.

Never regenerate fourth-release/recordings.json. It holds the screen.json and the journal that that release had written
of each case when it was stopped after its first batch.
"""

import json

import pytest
from support import ROOT, cli, read_csv, read_json, write_csv
from test_dicom import NOISE, dataset, save  # it skips without pydicom

from datasets import UserError

STORED = ROOT / "tests/fourth-release"
MODEL = STORED / "calibrated.pt"


def write(path, first, count=1, has_preamble=True, **tags):
    """With the same bytes every time, and whichever pydicom writes them."""
    made = dataset(NOISE[first : first + count], SOPInstanceUID="1.2.4", **tags)
    made.file_meta.ImplementationClassUID = "1.2.5"
    made.file_meta.ImplementationVersionName = "TEST"
    save(made, path)
    if not has_preamble:
        path.write_bytes(path.read_bytes()[132:])
    return path


def ordered_by_time(exam):
    for number, name in enumerate("CAB"):
        write(exam / name, number, ContentTime=f"090{number}")
    return exam


def without_a_preamble(exam):
    for number, name in enumerate("ABC"):
        write(exam / name, number, has_preamble=name != "A", InstanceNumber=number + 1)
    return exam


def uncounted(exam):
    """It took each file for a still."""
    for number, name in enumerate("AB"):
        write(exam / name, 3 * number, 3, NumberOfFrames=None, FrameTime=500)
    return exam


def parts(exam):
    for number, name in enumerate("BA"):
        write(exam / name, 3 * number, 3, FrameTime=500, ContentTime=f"090{number}")
    return exam


def one_file(exam):
    return write(exam / "a.dcm", 0, 5, NumberOfFrames=3, FrameTime=500)


CASES = [ordered_by_time, without_a_preamble, uncounted, parts, one_file]


def as_stopped(case, out):
    out.mkdir()
    for name, text in read_json(STORED / "recordings.json")[case.__name__].items():
        (out / name).write_text(text)
    return out


@pytest.mark.parametrize("case", CASES)
def test_a_stopped_screen_finishes_with_the_frames_scores_and_times_of_a_new_one(tmp_path, capsys, case):
    words = ["screen", MODEL, case(tmp_path / "exam"), "--resume", "--out"]
    cli(capsys, *words, as_stopped(case, tmp_path / "stopped"))
    cli(capsys, *words, tmp_path / "new")
    assert read_csv(tmp_path / "stopped/frames.csv") == read_csv(tmp_path / "new/frames.csv")


@pytest.mark.parametrize("case", CASES)
def test_another_examination_is_still_refused_and_costs_no_score(tmp_path, capsys, case):
    exam = case(tmp_path / "exam")
    file = max((tmp_path / "exam").iterdir())
    file.write_bytes(file.read_bytes()[:-2] + b"no")
    out = as_stopped(case, tmp_path / "out")
    with pytest.raises(UserError, match="another examination"):
        cli(capsys, "screen", MODEL, exam, "--resume", "--out", out)
    assert (out / "scores.partial.jsonl").exists()


def test_a_finished_screen_keeps_its_order_and_is_counted_in_it(tmp_path, capsys):
    """The screen of A, B and C in that order is today's of their images, under the record of release 0.4."""
    for name, number in {"A": 1, "B": 2, "C": 0}.items():
        write(tmp_path / "by_name/exam" / name, number)
    flags = ["--out", tmp_path / "out", "--resume", "--threshold", 0, "--top", 1]
    cli(capsys, "screen", MODEL, tmp_path / "by_name/exam", *flags)
    now = read_json(tmp_path / "out/screen.json")
    then = read_json(as_stopped(ordered_by_time, tmp_path / "stopped") / "screen.json")
    then |= {key: now[key] for key in ("settings", "is_finished", "findings", "shown")}
    (tmp_path / "out/screen.json").write_text(json.dumps(then))
    [finding] = read_csv(tmp_path / "out/findings.csv")
    truth = write_csv(tmp_path / "truth.csv", [["filename", "label"], [finding["peak_filename"], "bleeding"]])
    exam = ordered_by_time(tmp_path / "exam")
    for _ in range(2):
        cli(capsys, "screen", MODEL, exam, *flags, "--truth", truth)
        assert [row["filename"] for row in read_csv(tmp_path / "out/frames.csv")] == list("ABC")
        assert read_json(tmp_path / "out/metrics.json")["lesions_hit"] == 1
