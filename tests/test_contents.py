"""Folders as they come: video parts, several sequences, and files that are no frames."""

import shutil
import sys

import numpy as np
import pytest
from PIL import Image
from support import cli, make_examination, probabilities, read_csv, read_json, save_image, touch, write_csv
from test_video import picture, write_video  # it skips without PyAV

from datasets import Framing, UserError
from evaluation.screening.source import Source


def write_parts(folder, lengths, images=picture, suffix="mkv"):
    """Lossless, and named so that only the natural order is right."""
    folder.mkdir()
    for name, first, length in zip((9, 10, 11), np.cumsum([0, *lengths]), lengths, strict=False):
        codec = {"mkv": ("ffv1", "bgr0"), "mov": ("png", "rgb24")}[suffix]
        path = folder / f"part{name}.{suffix}"
        write_video(path, codec[0], range(length), lambda n, first=first: images(first + n), pixels=codec[1])
    return folder


def kinds(folder):
    return {notice["kind"]: notice["names"] for notice in read_json(folder / "metrics.json")["notices"]}


@pytest.mark.parametrize("suffix", ["mkv", "mov"])  # only the second states how many frames it has
def test_parts_are_one_recording_whose_numbers_and_times_run_on(tmp_path, suffix):
    folder = write_parts(tmp_path / "case", [10, 5, 10], suffix=suffix)
    frames = list(Source(folder).frames(Framing(8), 12, 1))
    assert [(frame.number, frame.name) for frame in frames] == [(n, f"case_{n:06}.jpg") for n in range(12, 25)]
    assert [frame.seconds for frame in frames] == pytest.approx(np.arange(12, 25) / 25)
    assert all(frame.image == picture(frame.number) for frame in frames)
    numbers = [0, 9, 10, 14, 15, 24]
    assert dict(Source(folder).recording.pictures(numbers, 25)) == {number: picture(number) for number in numbers}


def test_parts_are_screened_as_their_frames_are_and_stills_beside_them_are_named(tmp_path, folds, capsys):
    exam = make_examination(tmp_path / "exam")
    case = write_parts(tmp_path / "case", [65, 35], lambda number: Image.open(exam / f"f{number}.png"))
    truth = write_csv(tmp_path / "truth.csv", [["start", "end", "label"], [2.8, 2.88, "ulcer"]])
    flags = ["--threshold", 0.6, "--truth", truth]
    cli(capsys, "study", folds, case, "--out", tmp_path / "a", *flags)
    cli(capsys, "screen", folds, exam, "--out", tmp_path / "b", "--fps", 25, *flags)
    of_parts, of_files = (probabilities(tmp_path / name / "frames.csv") for name in ("a/case", "b"))
    assert list(of_parts.values()) == list(of_files.values())
    assert read_json(tmp_path / "a/metrics.json")["lesions_hit"] == 1
    assert kinds(tmp_path / "a/case") == {"parts": ["part9.mkv from 0:00:00.0", "part10.mkv from 0:00:02.6"]}

    for number in range(3):
        shutil.copy(exam / f"f{number}.png", case)
    with pytest.raises(SystemExit, match="3"):
        cli(capsys, "screen", folds, case, "--out", tmp_path / "c", "--top", 1)
    assert len(read_csv(tmp_path / "c/frames.csv")) == 100
    assert kinds(tmp_path / "c")["left_out"] == ["f0.png", "f1.png", "f2.png"]


@pytest.mark.parametrize(
    "names, are_parts",
    [
        (["patient1.avi", "patient2.avi"], False),
        (["1.avi", "2.avi"], False),
        (["jones.avi", "smith.avi"], False),
        (["p1/video.avi", "p2/video.avi"], False),
        (["p1_part1.avi", "p1_part2.avi", "p2_part1.avi"], False),
        (["case7.avi", "case7.mkv"], False),
        (["case7 Part 1.avi", "case7 Part 2.avi"], True),
        (["case7.avi", "case7_part2.avi"], True),
        (["segment9/video.avi", "segment10/video.avi"], True),
    ],
)
def test_only_videos_that_are_named_as_parts_are_joined_unasked(tmp_path, names, are_parts):
    for name in names:
        write_video(touch(tmp_path, [name]) / name, "mpeg4", range(2))
    if not are_parts:
        with pytest.raises(UserError, match=r" study\..*--as-one"):
            Source(tmp_path)
    assert Source(tmp_path, as_one=not are_parts).names == names


def test_a_part_that_is_cut_or_empty_is_named_and_the_next_keeps_its_times(tmp_path):
    folder = write_parts(tmp_path / "case", [20, 10], suffix="mov")
    content = (folder / "part9.mov").read_bytes()
    (folder / "part9.mov").write_bytes(content[: len(content) // 2])
    (folder / "part11.mov").touch()
    source = Source(folder)
    assert list(source.frames(Framing(8), 0, 0))[-1].seconds == pytest.approx(29 / 25)
    found = [(notice.kind, notice.names) for notice in source.left_out + source.recording.notices()]
    assert found == [("unreadable_parts", ("part11.mov",)), ("damaged", ("part9.mov",))]


def test_a_folder_with_nothing_to_read_says_why(tmp_path):
    for name, message in {"a.avi": "a.avi is empty", "a.zip": "still packed", "a.txt": "holds no"}.items():
        with pytest.raises(UserError, match=message):
            Source(touch(tmp_path / name, [name]))


def test_frames_stay_the_examination_beside_a_shorter_video_and_many_need_no_extra(tmp_path, monkeypatch):
    names = [save_image(tmp_path / f"{number}.png").name for number in range(5)]
    write_video(tmp_path / "preview.mp4", "mpeg4", range(5))
    touch(tmp_path, ["notes.txt", "raw.gvf", "Thumbs.db"])
    for most in (1000, 4):
        monkeypatch.setattr("evaluation.screening.source.MOST_SNAPSHOTS", most)
        source = Source(tmp_path)
        assert source.names == names
        assert [notice.names for notice in source.left_out + source.notices] == [("preview.mp4", "raw.gvf")]
        monkeypatch.setitem(sys.modules, "av", None)


def test_frames_in_a_format_that_is_not_read_leave_the_examination_not_whole(tmp_path, folds, capsys):
    exam = touch(tmp_path / "exam", ["report.pdf", "notes.txt"])
    save_image(exam / "1.jpg")
    cli(capsys, "screen", folds / "fold0", exam, "--out", tmp_path / "a")
    save_image(exam / "2.jp2")
    with pytest.raises(SystemExit, match="3"):
        cli(capsys, "screen", folds / "fold0", exam, "--out", tmp_path / "b")
    assert [read_json(tmp_path / name / "metrics.json")["whole"] for name in "ab"] == [True, False]
    assert kinds(tmp_path / "b")["left_out"] == ["2.jp2"]


@pytest.mark.parametrize("command, out, other", [("predict", "a.csv", "2.jp2"), ("embed", "a.npz", "2.mp4")])
def test_predict_and_embed_end_with_status_3_when_they_leave_frames_out(tmp_path, folds, capsys, command, out, other):
    save_image(touch(tmp_path / "exam", [other]) / "1.jpg")
    with pytest.raises(SystemExit, match="3"):
        cli(capsys, command, folds / "fold0", tmp_path / "exam", "--out", tmp_path / out)
    assert (tmp_path / out).exists()


def test_videos_are_joined_when_asked_and_a_screen_that_was_begun_needs_no_flag(tmp_path, folds, capsys):
    for name in ("1.avi", "2.avi"):
        write_video(touch(tmp_path / "case", [name]) / name, "mpeg4", range(2))
    words = ["screen", folds / "fold0", tmp_path / "case", "--out", tmp_path / "out", "--resume"]
    with pytest.raises(UserError, match="--as-one"):
        cli(capsys, *words)
    cli(capsys, *words, "--as-one")
    (tmp_path / "out/frames.csv").unlink()
    cli(capsys, *words)
    assert len(read_csv(tmp_path / "out/frames.csv")) == 4


def test_a_study_of_parts_stops_at_once_without_the_extra(tmp_path, folds, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(UserError, match=r"\.\[video\]"):
        cli(capsys, "study", folds, touch(tmp_path / "case", ["1.mp4"]), "--out", tmp_path / "out")
    assert not (tmp_path / "out").exists()
