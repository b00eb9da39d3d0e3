"""From an examination to findings."""

import sys
from fractions import Fraction

import numpy as np
import pytest
from PIL import Image
from support import VIT, cli, make_examination, probabilities, read_csv, read_json, write_csv

from datasets import UserError


@pytest.fixture(scope="module")
def exam(tmp_path_factory):
    return make_examination(tmp_path_factory.mktemp("exam"))


def listed(folder):
    return [
        (row["class"], int(row["first_frame"]), int(row["last_frame"])) for row in read_csv(folder / "findings.csv")
    ]


LESIONS = [("bleeding", 9, 9), ("bleeding", 60, 69), ("ulcer", 70, 72)]


def test_a_folder_gives_its_lesions_and_its_table_gives_them_again(tmp_path, folds, exam, capsys):
    truth = write_csv(
        tmp_path / "t.csv", [["filename", "label"], ["f9.png", "bleeding"], ["f30.png", "ulcer"], ["f1.png", "Normal"]]
    )
    cli(capsys, "screen", folds, exam, "--out", tmp_path / "a", "--fps", 2, "--truth", truth, "--threshold", 0.6)
    assert sorted(listed(tmp_path / "a")) == LESIONS
    row = read_csv(tmp_path / "a/frames.csv")[10]
    assert list(row.items())[:3] == [("frame", "10"), ("filename", "f10.png"), ("seconds", "5.0")]
    metrics = read_json(tmp_path / "a/metrics.json")
    assert [metrics[key] for key in ("frames", "findings", "lesions", "lesions_found", "false_findings")] == [
        100,
        3,
        2,
        1,
        2,
    ]
    assert metrics["frames_to_read"] == len(list((tmp_path / "a/frames").iterdir()))

    cli(capsys, "screen", tmp_path / "a/frames.csv", "--out", tmp_path / "b", "--top", 2)
    assert read_csv(tmp_path / "b/findings.csv") == read_csv(tmp_path / "a/findings.csv")[:2]
    assert [read_json(tmp_path / "b/metrics.json")[key] for key in ("findings_left_out", "threshold")] == [1, 0.6]
    with pytest.raises(UserError, match="not empty"):
        cli(capsys, "screen", tmp_path / "a/frames.csv", "--out", tmp_path / "a")


def test_another_tools_table_is_read_in_its_row_order(tmp_path, capsys):
    (tmp_path / "t.csv").write_text("Results\nImage;Score\nz.jpg;0,1\ny.jpg;0,9\nx.jpg;0,2\n")
    truth = write_csv(tmp_path / "truth.csv", [["first_frame", "last_frame", "label"], [1, 2, "polyp"]])
    cli(capsys, "screen", tmp_path / "t.csv", "--out", tmp_path / "out", "--truth", truth)
    assert (
        listed(tmp_path / "out") == [("finding", 1, 1)]
        and read_json(tmp_path / "out/metrics.json")["lesions_found"] == 1
    )


def test_what_is_missing_is_said_before_any_work(tmp_path, runs, folds, exam, capsys, monkeypatch):
    with pytest.raises(UserError, match="No class is a normal one.*--normal"):
        cli(capsys, "screen", runs[VIT], exam, "--out", tmp_path / "out")
    (tmp_path / "exam.mp4").touch()
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(UserError, match=r'pip install "\.\[video\]"'):
        cli(capsys, "screen", folds, tmp_path / "exam.mp4", "--out", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_an_unreadable_frame_keeps_its_number_and_shows_in_the_exit_status(tmp_path, folds, capsys):
    (make_examination(tmp_path / "exam") / "f3.png").write_text("broken")
    with pytest.raises(SystemExit, match="3"):
        cli(capsys, "screen", folds, tmp_path / "exam", "--out", tmp_path / "out", "--threshold", 0.6)
    assert sorted(listed(tmp_path / "out")) == LESIONS and "f3.png" in (tmp_path / "out/review.html").read_text("utf-8")


def write_video(path, exam, codec, times=None, pixels="yuv420p", **options):
    av = pytest.importorskip("av")
    with av.open(path, "w", options=options) as container:
        stream = container.add_stream(codec, 25, width=64, height=48, pix_fmt=pixels, bit_rate=2_000_000)
        stream.codec_context.gop_size, stream.codec_context.time_base = 12, Fraction(1, 25)
        for number in range(100):
            frame = av.VideoFrame.from_image(Image.open(exam / f"f{number}.png"))
            frame.pts, frame.time_base = times[number] if times else number, Fraction(1, 25)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def test_a_videos_frames_are_prepared_as_files_are_and_keep_their_own_times(tmp_path, folds, exam, capsys):
    times = np.cumsum([0, *np.random.default_rng(0).integers(4, 13, 99)]).tolist()
    video = write_video(tmp_path / "exam.mkv", exam, "ffv1", times, "bgr0")
    for name, source in {"video": video, "files": exam}.items():
        cli(capsys, "screen", folds, source, "--out", tmp_path / name)
    assert list(probabilities(tmp_path / "video/frames.csv").values()) == list(
        probabilities(tmp_path / "files/frames.csv").values()
    )
    assert [float(row["seconds"]) for row in read_csv(tmp_path / "video/frames.csv")] == pytest.approx(
        np.divide(times, 25)
    )


VIDEOS = [("mp4", "libx264"), ("mkv", "libx264"), ("avi", "mpeg4"), ("mpg", "mpeg2video")]


@pytest.mark.parametrize("suffix, codec", VIDEOS)
def test_each_container_is_read_whole_and_its_kept_frames_are_the_right_ones(
    tmp_path, folds, exam, capsys, suffix, codec
):
    video = write_video(tmp_path / f"exam.{suffix}", exam, codec)
    cli(capsys, "screen", folds, video, "--out", tmp_path / "out", "--threshold", 0.6)
    assert sorted(listed(tmp_path / "out")) == LESIONS
    seconds = [float(row["seconds"]) for row in read_csv(tmp_path / "out/frames.csv")]
    # An MPEG stream stamps only some of its frames, and FFmpeg's guess at the others can be one frame off.
    assert seconds == pytest.approx((np.arange(100) / 25).tolist(), abs=0.041 if suffix == "mpg" else 1e-6)
    originals = np.array([Image.open(exam / f"f{number}.png") for number in range(100)], float)
    for kept in (tmp_path / "out/frames").iterdir():
        assert np.abs(originals - np.array(Image.open(kept))).mean((1, 2, 3)).argmin() == int(kept.stem[-6:])


@pytest.mark.parametrize("suffix, codec, harm", [(*v, "cut") for v in VIDEOS[:3]] + [(*v, "damaged") for v in VIDEOS])
def test_a_harmed_video_gives_what_can_be_read_and_says_from_when(tmp_path, folds, exam, capsys, suffix, codec, harm):
    video = write_video(
        tmp_path / f"exam.{suffix}", exam, codec, **{"movflags": "faststart"} if suffix == "mp4" else {}
    )
    content = video.read_bytes()
    half, lost = len(content) // 2, len(content) // 20
    video.write_bytes(content[:half] + (bytes(lost) + content[half + lost :]) * (harm == "damaged"))
    with pytest.raises(SystemExit, match="3"):
        cli(capsys, "screen", folds, video, "--out", tmp_path / "out", "--threshold", 0.6)
    metrics = read_json(tmp_path / "out/metrics.json")
    assert LESIONS[0] in listed(tmp_path / "out") and (metrics["frames"] > 75) == (harm == "damaged")
    assert any(
        f"cut short from 0:00:0{second}." in (tmp_path / "out/review.html").read_text("utf-8") for second in "12"
    )


@pytest.mark.parametrize("flags, wanted", [(["True", "False"], 1), (["1.0", "1"], 2), (["0", "0"], 0)])
def test_a_column_of_flags_gives_the_threshold(tmp_path, capsys, flags, wanted):
    rows = [["filename", "frame", "score", "flagged"], ["a.jpg", 0, 0.7, flags[0]], ["b.jpg", 99, 0.2, flags[1]]]
    cli(capsys, "screen", write_csv(tmp_path / "t.csv", rows), "--out", tmp_path / "out")
    assert len(listed(tmp_path / "out")) == wanted


def test_a_table_beside_another_video_is_warned_of(tmp_path, folds, exam, capsys):
    video = write_video(tmp_path / "one.mp4", exam, "libx264")
    cli(capsys, "screen", folds, video, "--out", tmp_path / "a")
    cli(capsys, "screen", tmp_path / "a/frames.csv", video, "--out", tmp_path / "b")
    cli(capsys, "screen", tmp_path / "a/frames.csv", video.rename(tmp_path / "two.mp4"), "--out", tmp_path / "c")
    assert [len(read_json(tmp_path / name / "metrics.json")["warnings"]) for name in "abc"] == [0, 0, 1]


def test_flagging_most_frames_is_warned_of_until_the_threshold_is_higher(tmp_path, capsys):
    rows = [[f"{number}.jpg", 0.9 if number == 40 else 0.6] for number in range(100)]
    cli(capsys, "screen", write_csv(tmp_path / "t.csv", [["filename", "score"], *rows]), "--out", tmp_path / "a")
    cli(capsys, "screen", tmp_path / "a/frames.csv", "--out", tmp_path / "b")
    cli(capsys, "screen", tmp_path / "a/frames.csv", "--out", tmp_path / "c", "--threshold", 0.8)
    assert [(tmp_path / name / "review.html").read_text("utf-8").count("Over half") for name in "abc"] == [1, 1, 0]
    assert listed(tmp_path / "c") == [("finding", 40, 40)]
