"""`frames`: videos and DICOM as image files, and which of those reach pretraining."""

import shutil
import tracemalloc

import numpy as np
import pytest
from PIL import Image
from support import CMIXUP, cli, read_csv, save_image, train, write_csv
from test_video import cut_before, picture, write_video

import datasets
from datasets import UserError

av = pytest.importorskip("av")


def video(path, numbers=range(30)):
    """Each number stands for one picture."""
    path.parent.mkdir(parents=True, exist_ok=True)
    return write_video(path, "libx264", range(len(numbers)), lambda place: picture(numbers[place]))


def written(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in sorted(folder.rglob("*.jpg"))}


def error_of(path, pixels):
    return np.abs(np.asarray(Image.open(path), int) - np.asarray(pixels)).mean()


def test_every_nth_frame_is_what_a_player_shows_under_the_name_that_a_screen_gives_it(tmp_path, capsys):
    cli(
        capsys, "frames", video(tmp_path / "a.mp4"), video(tmp_path / "b.mkv"), "--every", 12, "--out", tmp_path / "out"
    )
    assert list(written(tmp_path / "out")) == [f"{name}/{name}_{n:06}.jpg" for name in "ab" for n in (0, 12, 24)]
    with av.open(tmp_path / "a.mp4") as container:
        shown = [frame.to_image() for frame in container.decode(video=0)]
    assert all(error_of(tmp_path / f"out/a/a_{n:06}.jpg", shown[n]) < 3 for n in (0, 12, 24))


def test_wide_pixels_are_stretched(tmp_path, capsys):
    cli(
        capsys, "frames", write_video(tmp_path / "a.mp4", "libx264", range(2), sample_aspect_ratio=2), "--out", tmp_path
    )
    assert Image.open(tmp_path / "a/a_000001.jpg").size == (128, 48)


def test_a_frame_that_is_shown_again_and_again_is_written_once(tmp_path, capsys):
    cli(capsys, "frames", video(tmp_path / "a.mp4", [0] * 15 + [1] * 2 + [2] + [0] * 12), "--out", tmp_path)
    assert list(written(tmp_path / "a")) == [f"a_{number:06}.jpg" for number in (0, 15, 17, 18)]


def test_a_frame_that_differs_only_by_a_small_spot_is_kept(tmp_path, capsys):
    pixels = np.full((3, 336, 336, 3), 150, np.uint8)
    pixels[1, 100:106, 100:106] = (140, 40, 40)
    for number in range(3):
        Image.fromarray(pixels[number]).save(save_image(tmp_path / f"exam/{number}.png"))
    cli(capsys, "frames", tmp_path / "exam", "--out", tmp_path / "out")
    files = written(tmp_path / "out")
    originals = [datasets.file_digest(path.read_bytes()) for path in sorted(tmp_path.glob("exam/*"))]
    assert list(map(datasets.file_digest, files.values())) == originals


@pytest.mark.parametrize("stop", [0, 1, 4, 9])
def test_it_goes_on_after_a_stop_to_the_very_same_files(tmp_path, capsys, monkeypatch, stop):
    exam = video(tmp_path / "a.mp4", [number // 3 for number in range(30)])
    cli(capsys, "frames", exam, "--out", tmp_path / "whole")
    replacing, calls = datasets.replacing, []

    def stopping(path):
        calls.append(path.suffix)
        if calls.count(".jpg") == stop + 1 and path.suffix == ".jpg":
            raise KeyboardInterrupt
        return replacing(path)

    monkeypatch.setattr(datasets, "replacing", stopping)
    with pytest.raises(KeyboardInterrupt):
        cli(capsys, "frames", exam, "--out", tmp_path / "out")
    assert len(written(tmp_path / "out")) == stop
    for _ in range(2):
        cli(capsys, "frames", exam, "--out", tmp_path / "out")
    assert written(tmp_path / "out") == written(tmp_path / "whole")
    assert calls.count(".jpg") == 10 + 1  # the one that was stopped


def test_a_folder_is_never_filled_from_another_video_or_step_or_over_other_files(tmp_path, capsys):
    cli(capsys, "frames", video(tmp_path / "a.mp4"), "--out", tmp_path / "out")
    save_image(tmp_path / "out/b/b_000000.jpg")
    before = written(tmp_path / "out")
    refused = {
        "another --every": [tmp_path / "a.mp4", "--every", 2],
        "another examination": [video(tmp_path / "other/a.mp4", range(5, 9))],
        "not empty": [video(tmp_path / "b.mp4")],
        "a name of its own": [tmp_path / "a.mp4", video(tmp_path / "A.mkv")],
        "lies within": [tmp_path],
    }
    for cause, words in refused.items():
        with pytest.raises(UserError, match=cause):
            cli(capsys, "frames", *words, "--out", tmp_path / "out")
    assert written(tmp_path / "out") == before


@pytest.mark.parametrize("damage", [lambda path: path.write_bytes(b""), lambda path: cut_before(path, 20)])
def test_a_damaged_video_gives_status_3_and_stops_no_other(tmp_path, capsys, damage):
    damage(video(tmp_path / "a.mp4"))
    exams = [tmp_path / "a.mp4", video(tmp_path / "b.mp4")]
    for _ in range(2):
        with pytest.raises(SystemExit, match="3"):
            cli(capsys, "frames", *exams, "--out", tmp_path / "out")
        assert len(written(tmp_path / "out/b")) == 30


def test_an_examination_that_may_not_be_read_stops_no_other(tmp_path, capsys, monkeypatch):
    exams = [save_image(tmp_path / f"{name}/0.jpg").parent for name in "ab"]
    walk = datasets.walk

    def refusing(root, *more):
        if root == exams[0]:
            raise PermissionError(13, "Permission denied", str(root))
        return walk(root, *more)

    monkeypatch.setattr(datasets, "walk", refusing)
    with pytest.raises(SystemExit, match="3"):
        cli(capsys, "frames", *exams, "--out", tmp_path / "out")
    assert list(written(tmp_path / "out")) == ["b/b_000000.jpg"]


def test_an_unreadable_still_gives_status_3_each_time(tmp_path, capsys):
    for number in range(3):
        save_image(tmp_path / f"exam/{number}.jpg", number)
    (tmp_path / "exam/0.jpg").write_bytes(b"")
    for _ in range(2):
        with pytest.raises(SystemExit, match="3"):
            cli(capsys, "frames", tmp_path / "exam", "--out", tmp_path / "out")
        assert list(written(tmp_path / "out")) == ["exam/exam_000001.jpg", "exam/exam_000002.jpg"]


@pytest.mark.parametrize(
    ("exams", "folders"),
    [
        (["archive/017/a.mp4", "archive/018/a.mp4"], ["017/a", "018/a"]),
        (["archive/patient_17/a.mp4", "archive/patient_17/b.mp4"], ["patient_17/a", "patient_17/b"]),
        (["archive/017/video.mp4"], ["017/video"]),
    ],
)
def test_the_folders_that_name_the_patient_are_kept(tmp_path, capsys, exams, folders):
    cli(capsys, "frames", *(video(tmp_path / exam, [0]) for exam in exams), "--out", tmp_path / "out")
    assert [name.rpartition("/")[0] for name in written(tmp_path / "out")] == folders


def test_dicom_gives_its_pixels_and_none_of_its_tags(tmp_path, capsys):
    from test_dicom import NOISE, SECRETS, write_frames, write_stream  # it skips without pydicom

    exams = [write_frames(tmp_path / "many.dcm"), write_stream(tmp_path / "stream.dcm")[0], tmp_path / "stills"]
    for number in range(11):
        write_frames(tmp_path / f"stills/MRN-774411.{99 - number}", NOISE[number : number + 1], InstanceNumber=number)
    said = cli(capsys, "frames", *exams, "--every", 10, "--out", tmp_path / "out")
    assert len(written(tmp_path / "out")) == 5 + 5 + 2
    assert all(error_of(tmp_path / f"out/{exam.stem}/{exam.stem}_000010.jpg", NOISE[10]) < 15 for exam in exams)
    for path in tmp_path.glob("out/*/*"):
        assert not any(secret in said.encode() + path.name.encode() + path.read_bytes() for secret in SECRETS)


@pytest.mark.slow
def test_memory_does_not_grow_with_the_length(tmp_path, capsys):
    peaks = []
    for length in (1200, 1200, 6000):  # the first also imports
        exam = video(tmp_path / f"{len(peaks)}.mp4", range(length))
        tracemalloc.start()
        cli(capsys, "frames", exam, "--every", 50, "--out", tmp_path / "out")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < 100_000  # a list of one float for each frame would add 150 kB


@pytest.mark.parametrize("named", ["by the patient", "by a folder far above", "otherwise"])
def test_no_frame_of_a_test_patient_reaches_pretraining(tmp_path, capsys, named):
    """The table's frames are either other files, or copies of some that `frames` wrote."""
    ids = ["ash", "birch", "cedar", "elm", "fir", "oak"]
    names = ids if named == "by the patient" else [f"tape{letter}" for letter in "abcdef"]
    for place, name in enumerate(names):
        above = f"{ids[place].title()} 2019/visit" if named == "by a folder far above" else "videos"
        exam = video(tmp_path / above / f"{name}.mp4", range(10 * place, 10 * place + 6))
        cli(capsys, "frames", exam, "--out", tmp_path / "frames")
        assert ids[place] not in (tmp_path / "frames" / name / "frames.json").read_text().lower()
    rows = [["filename", "label", "patient_id"]]
    for patient, number in np.ndindex(6, 2):
        labelled = save_image(tmp_path / f"labelled/{len(rows)}.jpg", len(rows))
        if named == "otherwise":
            shutil.copy(tmp_path / f"frames/{names[patient]}/{names[patient]}_{number:06}.jpg", labelled)
        rows.append([f"labelled/{labelled.name}", "ab"[number], ids[patient]])
    flags = ["--unlabeled", tmp_path / "frames", "--epochs", 0, "--pretrain-epochs", 1]
    run = train(CMIXUP, write_csv(tmp_path / "labels.csv", rows), tmp_path / "run", *flags)

    training = {row["group"] for row in read_csv(run / "split.csv") if row["split"] == "train"}
    seen = set(np.load(run / "seen.npy").tolist())
    for patient, name in enumerate(names):
        reached = [datasets.file_digest(content) in seen for content in written(tmp_path / "frames" / name).values()]
        assert reached == [ids[patient] in training] * 6
    assert 0 < len(training) < 6


@pytest.mark.parametrize("content", ['["0.jpg"]', '{"folders": [{"name": "a"}]}'])
def test_another_tools_frames_json_does_not_stop_pretraining(tmp_path, table, content):
    images = [save_image(tmp_path / f"unlabeled/{number}.jpg", 500 + number) for number in range(8)]
    (tmp_path / "unlabeled/frames.json").write_text(content)
    run = train(CMIXUP, table, tmp_path / "run", "--unlabeled", images[0].parent, "--epochs", 0, "--pretrain-epochs", 1)
    assert {datasets.file_digest(path.read_bytes()) for path in images} <= set(np.load(run / "seen.npy").tolist())


@pytest.mark.parametrize("given", ["videos", "videos/a.mp4"])
def test_pretraining_on_videos_names_this_command(tmp_path, table, given):
    video(tmp_path / "videos/a.mp4", [0])
    with pytest.raises(UserError, match="evaluate.py frames"):
        train(CMIXUP, table, tmp_path / "run", "--unlabeled", tmp_path / given)
