"""DICOM as archives hold it. The files are written with pydicom, and checked against the pixels that it decodes."""

import io
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import cli, make_examination, probabilities, read_csv, read_json, write_csv

import evaluate
from datasets import Framing, UserError
from evaluation.screening.source import Source

pydicom = pytest.importorskip("pydicom")
uid = pydicom.uid
SAMPLES = Path(pydicom.__file__).parent / "data/test_files"
PATIENT = {"PatientName": "Zyxwv^Quirin", "PatientID": "MRN-774411", "PatientBirthDate": "19470311"}
SECRETS = (b"Zyxwv", b"Quirin", b"774411", b"19470311")
NOISE = np.random.default_rng(0).integers(0, 256, (50, 6, 8, 3), np.uint8).repeat(8, 1).repeat(8, 2)


def dataset(frames, **tags):
    made = pydicom.Dataset()
    made.SOPClassUID = uid.VideoEndoscopicImageStorage if len(frames) > 1 else uid.VLEndoscopicImageStorage
    made.set_pixel_data(frames if len(frames) > 1 else frames[0], "RGB", 8)
    made.update(PATIENT | {"SeriesInstanceUID": "1.2.3"} | tags)
    return made


def encapsulate(made, syntax, items, **options):
    made.file_meta.TransferSyntaxUID = syntax
    made.PixelData = pydicom.encaps.encapsulate(items, **options)
    made["PixelData"].VR = "OB"


def save(made, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    made.save_as(path, enforce_file_format=True)
    return path


def as_jpeg(pixels):
    Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", quality=95, subsampling=1)
    return file.getvalue()


def write_frames(path, frames=NOISE, form="native", **tags):
    made = dataset(frames, **tags)
    if form.startswith("jpeg"):
        options = {"jpeg without offsets": {"has_bot": False}, "jpeg in fragments": {"fragments_per_frame": 3}}
        encapsulate(made, uid.JPEGBaseline8Bit, list(map(as_jpeg, frames)), **options.get(form, {}))
        made.PhotometricInterpretation = "YBR_FULL_422"
    elif form == "rle":
        made.compress(uid.RLELossless)
    elif form != "native":
        syntaxes = {"implicit": uid.ImplicitVRLittleEndian, "deflated": uid.DeflatedExplicitVRLittleEndian}
        made.file_meta.TransferSyntaxUID = syntaxes[form]
    return save(made, path)


def write_stream(path, suffix="mp4", codec="libx264", fragments=1, ticks=range(50), **tags):
    """The DICOM file, and the video that it holds."""
    from test_video import write_video  # it skips without PyAV

    video = write_video(path.with_suffix(f".{suffix}"), codec, ticks, lambda n: Image.fromarray(NOISE[n]))
    made = dataset(NOISE, **tags)
    syntax = uid.MPEG4HP41F if codec == "libx264" else uid.MPEG2MPML
    encapsulate(made, syntax, [video.read_bytes()], fragments_per_frame=fragments, has_bot=False)
    return save(made, path), video


def read(path, start=0):
    source = Source(path)
    return source, list(source.frames(Framing(8), start, 1))


def notices(folder):
    return {notice["kind"]: notice["names"] for notice in read_json(folder / "metrics.json")["notices"]}


FORMS = ["native", "implicit", "deflated", "rle", "jpeg", "jpeg without offsets", "jpeg in fragments"]


@pytest.mark.parametrize("form", FORMS)
def test_a_multi_frame_file_gives_pydicoms_pixels_at_its_frame_time(tmp_path, form):
    path = write_frames(tmp_path / "1.2.840.77", form=form, FrameTime=500)
    wanted = pydicom.dcmread(path).pixel_array
    assert np.abs(wanted - NOISE.astype(int)).mean() < 12
    source, frames = read(path, start=3)
    assert np.array_equal([frame.image for frame in frames], wanted[3:])
    assert [(f.name, f.seconds) for f in frames] == [(f"1.2.840.77_{n:06}.jpg", n / 2) for n in range(3, 50)]
    assert np.array_equal([image for _, image in source.recording.pictures([49, 7], 50)], wanted[[7, 49]])


@pytest.mark.parametrize("form", FORMS)
def test_frames_are_counted_where_their_number_is_missing_or_too_low_and_an_absurd_one_is_refused(tmp_path, form):
    path = write_frames(tmp_path / "exam/a.dcm", NOISE[:5], form)
    made = pydicom.dcmread(path)
    wanted = made.pixel_array
    for stated in ("missing", None, 1, 3):
        del made.NumberOfFrames
        if stated != "missing":
            made.NumberOfFrames = stated
        save(made, path)
        assert np.array_equal([frame.image for frame in read(path.parent)[1]], wanted)
        made.NumberOfFrames = 2_000_000_000
    with pytest.raises(UserError, match="2,000,000,000"):
        Source(save(made, path))


def test_a_stream_with_an_absurd_number_of_frames_is_refused(tmp_path):
    with pytest.raises(UserError, match="2,000,000,000"):
        Source(write_stream(tmp_path / "a.dcm", ticks=range(3), NumberOfFrames=2_000_000_000)[0])


@pytest.mark.parametrize("form, has_meta", [("native", True), ("jpeg", True), ("native", False), ("implicit", False)])
def test_a_file_without_a_preamble_is_read(tmp_path, form, has_meta):
    path = write_frames(tmp_path / "IM1", NOISE[:2], form)
    whole = pydicom.dcmread(path)
    meta_length = 12 + whole.file_meta.FileMetaInformationGroupLength
    path.write_bytes(path.read_bytes()[132 if has_meta else 132 + meta_length :])
    assert np.array_equal([frame.image for frame in read(path)[1]], whole.pixel_array)


@pytest.mark.parametrize(
    "tags, seconds",
    [
        ({"FrameTimeVector": [0, 500, 250], "FrameTime": 40}, [0, 0.5, 0.75]),
        ({"FrameTimeVector": [0, 500, 250, 100], "CineRate": 6}, [0, 0.5, 0.75]),
        ({"FrameTimeVector": [0, 500], "CineRate": 6}, [None] * 3),
        ({"FrameTime": None, "CineRate": 4}, [0, 0.25, 0.5]),
        ({"FrameTime": 0}, [None] * 3),
    ],
)
def test_the_tags_that_give_times(tmp_path, tags, seconds):
    assert [frame.seconds for frame in read(write_frames(tmp_path / "a.dcm", NOISE[:3], **tags))[1]] == seconds


@pytest.mark.filterwarnings("ignore:.*64 kByte")
def test_a_whole_recordings_vector_of_times_is_too_long_for_its_type_and_is_read(tmp_path):
    frames = np.zeros((9000, 1, 2, 3), np.uint8)
    path = write_frames(tmp_path / "a.dcm", frames, FrameTimeVector=["0", *["500.0000"] * 8999], CineRate=6)
    assert pydicom.dcmread(path)["FrameTimeVector"].VR == "UN"
    assert [frame.seconds for frame in read(path, start=8998)[1]] == [4499, 4499.5]


@pytest.mark.parametrize(
    "suffix, codec, fragments",
    [
        ("mp4", "libx264", 1),
        ("mp4", "libx264", 7),
        ("ts", "libx264", 1),
        ("h264", "libx264", 1),
        ("mpg", "mpeg2video", 1),
    ],
)
def test_a_stream_gives_its_videos_frames_at_the_frame_time(tmp_path, suffix, codec, fragments):
    path, video = write_stream(tmp_path / "a.dcm", suffix, codec, fragments, FrameTime=500)
    source, frames = read(path)
    wanted = [frame.image for frame in read(video)[1]]
    assert [frame.image for frame in frames] == wanted and source.recording.notices() == []
    assert [frame.seconds for frame in frames] == [number / 2 for number in range(50)]
    assert dict(source.recording.pictures([13, 49], 50)) == {13: wanted[13], 49: wanted[49]}
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    source, frames = read(path)
    assert 10 < len(frames) < 40 and "of 0:00:25.0" in str(source.recording.notices()[0])


@pytest.mark.parametrize(
    "suffix, tags, last",
    [
        ("mp4", {"CineRate": 25}, 11.96),
        ("mp4", {"CineRate": 30}, 11.96),
        ("ts", {"CineRate": 25, "FrameTime": 40}, 11.96),
        ("mp4", {"FrameTimeVector": [0] + [41] * 49}, 2.009),
        ("h264", {"CineRate": 10}, 4.9),  # a bare stream, which has no timestamps
    ],
)
def test_a_stream_with_a_pause_keeps_its_timestamps_where_the_tags_give_only_its_rate(tmp_path, suffix, tags, last):
    path, _ = write_stream(tmp_path / "a.dcm", suffix, ticks=[*range(20), *range(270, 300)], **tags)
    source, frames = read(path)
    assert (frames[-1].seconds, source.recording.notices()) == (last, [])


@pytest.mark.parametrize("form", ["native", "jpeg", "jpeg without offsets"])
def test_a_cut_file_gives_the_frames_before_the_cut(tmp_path, form):
    path = write_frames(tmp_path / "a.dcm", form=form)
    wanted = pydicom.dcmread(path).pixel_array
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    source, frames = read(path)
    assert 20 < len(frames) < 30 and source.recording.length == 50
    assert np.array_equal([frame.image for frame in frames], wanted[: len(frames)])


def with_palette(palette, bits=16, dtype="<u2"):
    made = dataset(NOISE[:1])
    made.set_pixel_data(NOISE[0, ..., 0], "PALETTE COLOR", 8)
    for name, entries in zip(("Red", "Green", "Blue"), palette.T, strict=True):
        made.add_new(f"{name}PaletteColorLookupTableDescriptor", "US", [256, 0, bits])
        made.add_new(f"{name}PaletteColorLookupTableData", "OW", entries.astype(dtype).tobytes())
    return made


@pytest.mark.parametrize("bits, dtype", [(16, "<u2"), (8, "u1"), (8, "<u2")])
def test_a_palette_gives_its_colours(tmp_path, bits, dtype):
    palette = NOISE[::8, ::8, ::8].reshape(-1, 3)[:256].astype(int)
    path = save(with_palette(palette * (2**bits // 255), bits, dtype), tmp_path / "a.dcm")
    assert np.array_equal(read(path)[1][0].image, palette[NOISE[0, ..., 0]])


@pytest.mark.parametrize("kind", ["MONOCHROME1", "MONOCHROME2"])
def test_grey_stills_become_rgb(tmp_path, kind):
    made = dataset(NOISE[:1])
    values = NOISE[0, ..., 0]
    made.set_pixel_data((values * (4095 / 255)).round().astype(np.uint16), kind, 12)
    wanted = np.dstack([255 - values if kind == "MONOCHROME1" else values] * 3)
    assert np.array_equal(read(save(made, tmp_path / "a.dcm").parent)[1][0].image, wanted)


def encoded(kind, **options):
    Image.fromarray(NOISE[0]).save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def marked(jpeg, markers=b""):
    """With these in place of its one marker, which is JFIF's or Adobe's."""
    return jpeg[:2] + markers + jpeg[jpeg.index(b"\xff\xdb") :]


YCBCR = encoded("JPEG", quality=95, subsampling=0)
RGB = encoded("JPEG", quality=95, keep_rgb=True)
JFIF = YCBCR[2:20]
ADOBE_YCBCR = RGB[2:17] + b"\x01"
STREAMS = {
    "JFIF": YCBCR,
    "YCbCr, unmarked": marked(YCBCR),
    "YCbCr, subsampled and unmarked": marked(as_jpeg(NOISE[0])),
    "YCbCr by Adobe": marked(YCBCR, ADOBE_YCBCR),
    "YCbCr by both": marked(YCBCR, JFIF + ADOBE_YCBCR),
    "RGB by Adobe": RGB,
    "RGB by its components' names": marked(RGB),
    "JPEG 2000 with a transform": encoded("JPEG2000", no_jp2=True, mct=1),
}


@pytest.mark.parametrize("stream", STREAMS)
def test_a_compressed_picture_has_its_true_colours_whatever_the_tags_say(tmp_path, stream):
    for colors, planes in [("RGB", 0), ("YBR_FULL", 0), ("YBR_FULL_422", 0), ("YBR_FULL", 1)]:
        made = dataset(NOISE[:1], PhotometricInterpretation=colors, PlanarConfiguration=planes)
        encapsulate(made, uid.JPEG2000Lossless if "2000" in stream else uid.JPEGBaseline8Bit, [STREAMS[stream]])
        [frame] = read(save(made, tmp_path / "a.dcm"))[1]
        assert np.abs(np.array(frame.image, int) - NOISE[0]).mean() < 6


def test_colours_that_pydicom_would_get_wrong_are_skipped_by_name(tmp_path, folds, capsys):
    write_frames(tmp_path / "exam/true.dcm", NOISE[:1])
    write_frames(tmp_path / "exam/partial.dcm", NOISE[:1], PhotometricInterpretation="YBR_PARTIAL_422")
    made = with_palette(np.arange(768).reshape(256, 3) * 64, dtype=">u2")
    made.file_meta.TransferSyntaxUID = uid.ExplicitVRBigEndian
    save(made, tmp_path / "exam/palette.dcm")
    made = dataset(NOISE[:1])
    encapsulate(made, uid.JPEGBaseline8Bit, [marked(RGB, JFIF)])
    save(made, tmp_path / "exam/both.dcm")
    encapsulate(made, uid.JPEGBaseline8Bit, [as_jpeg(NOISE[0].swapaxes(0, 1))])
    save(made, tmp_path / "exam/turned.dcm")
    with pytest.raises(SystemExit, match="3"):
        cli(capsys, "screen", folds / "fold0", tmp_path / "exam", "--out", tmp_path / "out")
    assert notices(tmp_path / "out")["unreadable"] == ["both.dcm", "palette.dcm", "partial.dcm"]
    assert [row["filename"] for row in read_csv(tmp_path / "out/frames.csv")] == ["true.dcm"]


def test_a_folder_goes_by_its_numbers_and_a_report_is_no_frame(tmp_path):
    for name, (series, number) in {"C": (1, 2), "B": (1, 10), "A": (2, 1), "D": (1, 1)}.items():
        tags = {"SeriesInstanceUID": f"1.2.{series}", "SeriesNumber": series, "InstanceNumber": number}
        write_frames(tmp_path / name, NOISE[:1], **tags)
    report = dataset(NOISE[:1], SOPClassUID=uid.BasicTextSRStorage)
    del report.Rows, report.PixelData
    save(report, tmp_path / "REPORT")
    save(report, tmp_path / "DICOMDIR")
    source = Source(tmp_path)
    assert source.names == list("DCBA") and not source.left_out + source.notices


@pytest.mark.parametrize("length", [1, 2])
@pytest.mark.parametrize("other", [{"PatientID": "MRN-7744112"}, {"StudyInstanceUID": "1.2.9"}])
def test_files_of_two_patients_or_two_studies_are_refused(tmp_path, length, other):
    write_frames(tmp_path / "part1", NOISE[:length], StudyInstanceUID="1.2.8")
    write_frames(tmp_path / "part2", NOISE[:length], **{"StudyInstanceUID": "1.2.8"} | other)
    with pytest.raises(UserError, match=r"part1, part2.* study .*--as-one"):
        Source(tmp_path)
    assert Source(tmp_path, as_one=True).names == ["part1", "part2"]


TIMES = ["235958", "235959.25", "235959.5", "000001"]
DATES = ["20240131"] * 3 + ["20240201"]
ORDERS = {
    "no numbers": lambda n: {"InstanceNumber": None, "ContentDate": DATES[n], "ContentTime": TIMES[n]},
    "some numbers": lambda n: {"InstanceNumber": None if n % 2 else n, "AcquisitionDateTime": DATES[n] + TIMES[n]},
    "one number": lambda n: {"InstanceNumber": 1, "AcquisitionTime": "0900", "ContentTime": f"090{n}"},
    "a series each": lambda n: {"SeriesInstanceUID": f"1.{9 - n}", "SeriesNumber": 9 - n, "AcquisitionTime": f"090{n}"},
    "a series each, and no times": lambda n: {"SeriesInstanceUID": f"1.{9 - n}", "InstanceNumber": n + 1},
}


@pytest.mark.parametrize("kind", ORDERS)
def test_stills_go_by_their_times_where_their_numbers_give_no_order(tmp_path, kind):
    for number, name in enumerate("CADB"):
        write_frames(tmp_path / name, NOISE[:1], **ORDERS[kind](number))
    source = Source(tmp_path)
    assert (source.names, source.notices) == (list("CADB"), [])


def test_clips_are_parts_and_a_still_beside_them_is_named(tmp_path):
    write_frames(tmp_path / "A", NOISE[3:5], FrameTime=250, InstanceNumber=2, BurnedInAnnotation="YES")
    write_frames(tmp_path / "B", NOISE[:3], FrameTime=500, InstanceNumber=1)
    write_frames(tmp_path / "C", NOISE[:1])
    source, frames = read(tmp_path)
    assert np.array_equal([frame.image for frame in frames], NOISE[:5])
    assert [frame.seconds for frame in frames] == [0, 0.5, 1, 1.5, 1.75]
    assert [notice.kind for notice in source.left_out + source.notices] == ["left_out", "burned_in", "parts"]


def test_what_cannot_be_read_says_why_and_quotes_no_tag(tmp_path, monkeypatch):
    (tmp_path / "text.dcm").write_text("Zyxwv")
    write_frames(tmp_path / "signed.dcm", PixelRepresentation=1)
    made = dataset(NOISE[:2])
    encapsulate(made, uid.JPEGLosslessSV1, [b"00", b"00"])
    save(made, tmp_path / "lossless.dcm")
    monkeypatch.setattr(pydicom.pixels.get_decoder(uid.JPEGLosslessSV1), "_available", {})
    shutil.copy(SAMPLES / "JPGExtended.dcm", tmp_path / "deep.dcm")
    monkeypatch.setattr(pydicom.pixels.get_decoder(uid.JPEGExtended12Bit), "_available", {"pillow": None})
    write_frames(tmp_path / "whole.dcm", PhotometricInterpretation="YBR_FULL_422")
    shutil.copy(SAMPLES / "dicomdirtests/DICOMDIR", tmp_path / "index.dcm")
    causes = {
        "text": "is no DICOM file",
        "signed": "signed",
        "lossless": "pip install .pylibjpeg",
        "deep": "12 bits.*pip install .pylibjpeg",
        "whole": "subsampled",
        "index": "is a DICOMDIR",
    }
    for name, message in causes.items():
        with pytest.raises(UserError, match=rf"{name}\.dcm cannot be read: .*{message}"):
            Source(tmp_path / f"{name}.dcm")


@pytest.mark.parametrize("command", ["screen", "study", "predict"])
@pytest.mark.parametrize("given", ["exam", "exam/IM1"])
def test_without_the_extra_one_line_says_how_to_get_it(tmp_path, folds, capsys, monkeypatch, command, given):
    write_frames(tmp_path / "exam/IM1")
    monkeypatch.setitem(sys.modules, "pydicom", None)
    with pytest.raises(UserError, match=r'^Reading DICOM needs pydicom.*pip install "\.\[dicom\]"$'):
        cli(capsys, command, folds, tmp_path / given, "--out", tmp_path / "out.csv")
    assert not (tmp_path / "out.csv").exists()


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    """One examination as image files, as DICOM stills whose names run backwards, and as one multi-frame file."""
    folder = tmp_path_factory.mktemp("archive")
    make_examination(folder / "images")
    frames = np.array([Image.open(folder / f"images/f{number}.png") for number in range(100)])
    for number in range(100):
        write_frames(folder / f"stills/IM{99 - number}", frames[number : number + 1], InstanceNumber=number + 1)
    write_frames(folder / "clip.dcm", frames, FrameTime=500)
    return folder


def assert_no_secret(folder, said):
    written = [path.read_bytes() + bytes(path) for path in folder.rglob("*") if path.is_file()]
    assert not [secret for secret in SECRETS for content in [*written, str(said).encode()] if secret in content]


def test_a_study_of_dicom_gives_the_scores_of_its_images_and_holds_no_tag(tmp_path, folds, archive, capsys):
    names = ["images", "stills", "clip"]
    rows = ([name, "0:00:30", "0:00:34.5", "bleeding"] for name in names)
    truth = write_csv(tmp_path / "truth.csv", [["examination", "start", "end", "label"], *rows])
    words = ["study", folds / "fold0", *archive.iterdir(), "--out", tmp_path / "out", "--threshold", 0.6, "--fps", 2]
    said = cli(capsys, *words, "--truth", truth)
    scores = [list(probabilities(tmp_path / "out" / name / "frames.csv").values()) for name in names]
    assert scores[0] == scores[1] == scores[2]
    assert [read_json(tmp_path / "out" / name / "metrics.json")["lesions_hit"] for name in names] == [1, 1, 1]
    assert read_csv(tmp_path / "out/stills/frames.csv")[0]["filename"] == "IM99"
    assert all(Image.open(path).format == "JPEG" for path in (tmp_path / "out/stills/frames").iterdir())
    assert_no_secret(tmp_path / "out", said)


def test_predict_and_embed_give_a_row_for_each_still_and_each_frame(tmp_path, folds, archive, capsys):
    said = cli(capsys, "predict", folds / "fold0", archive, "--out", tmp_path / "all.csv", "--batch-size", 25)
    rows = probabilities(tmp_path / "all.csv")
    names = [*(f"clip_{n:06}.jpg" for n in range(100)), *(f"stills/IM{99 - n}" for n in range(100))]
    assert list(rows)[100:] == names and list(rows.values()) == list(rows.values())[:100] * 3
    cli(capsys, "embed", folds / "fold0", archive / "clip.dcm", "--out", tmp_path / "clip.npz")
    assert np.load(tmp_path / "clip.npz")["filename"].tolist() == names[:100]
    table = write_csv(tmp_path / "t.csv", [["filename", "label"], ["IM90", "bleeding"], ["IM99", "normal"]])
    words = ["predict", folds / "fold0", table, "--labeled", "--image-root", archive / "stills"]
    cli(capsys, *words, "--out", tmp_path / "two.csv")
    assert probabilities(tmp_path / "two.csv")["IM90"] == pytest.approx(rows["images/f9.png"], abs=1e-5)
    assert_no_secret(tmp_path, said)


def test_no_caller_gets_only_the_first_of_several_frames(tmp_path, folds, capsys):
    first, second = map(Image.fromarray, NOISE[:2])
    model = evaluate.load(folds / "fold0")
    write_frames(tmp_path / "a.dcm", NOISE[:2])
    write_frames(tmp_path / "uncounted.dcm", NOISE[:2], NumberOfFrames=None)
    for name in ("a.tif", "a.png", "a.webp"):
        first.save(tmp_path / name, save_all=True, append_images=[second])
    for path in tmp_path.iterdir():
        with pytest.raises(UserError, match="predict or screen" if path.suffix == ".dcm" else "Save each"):
            model.predict(path)
    with pytest.raises(SystemExit, match="3"):
        cli(capsys, "predict", folds / "fold0", tmp_path, "--out", tmp_path / "out.csv")
    wanted = [f"{stem}_{number:06}.jpg" for stem in ("a", "uncounted") for number in range(2)]
    assert list(probabilities(tmp_path / "out.csv")) == wanted


def test_predict_reads_a_stream_to_its_end_and_says_if_it_is_cut(tmp_path, folds, capsys):
    path, _ = write_stream(tmp_path / "a.dcm", "ts", NumberOfFrames=1)
    words = ["predict", folds / "fold0", path, "--out", tmp_path / "out.csv", "--overwrite"]
    cli(capsys, *words)
    assert len(read_csv(tmp_path / "out.csv")) == 50
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(SystemExit, match="3"):
        cli(capsys, *words)
    assert "cut short" in capsys.readouterr().err


def test_a_damaged_frame_keeps_its_number_and_takes_no_other_with_it(tmp_path, folds, capsys):
    made = dataset(NOISE[:5], FrameTime=500, PhotometricInterpretation="YBR_FULL_422")
    encapsulate(made, uid.JPEGBaseline8Bit, [b"no picture" if n == 1 else as_jpeg(NOISE[n]) for n in range(5)])
    truth = write_csv(tmp_path / "truth.csv", [["start", "end", "label"], [0.5, 0.5, "ulcer"], [1.5, 2, "ulcer"]])
    words = ["screen", folds / "fold0", save(made, tmp_path / "a.dcm"), "--threshold", 0]
    with pytest.raises(SystemExit, match="3"):
        cli(capsys, *words, "--out", tmp_path / "out", "--truth", truth)
    assert [row["frame"] for row in read_csv(tmp_path / "out/frames.csv")] == list("0234")
    assert notices(tmp_path / "out")["unreadable"] == ["a_000001.jpg"]
    metrics = read_json(tmp_path / "out/metrics.json")
    assert (metrics["lesions"], metrics["lesions_shown"]) == (2, 1)  # the first lies in the damaged frame


@pytest.mark.parametrize(
    "name", ["SC_rgb_jpeg", "SC_ybr_full_422_uncompressed", "SC_rgb_rle_2frame", "examples_ybr_color", "ExplVR_BigEnd"]
)
@pytest.mark.filterwarnings("ignore:Expected explicit VR")
def test_files_of_other_writers_that_come_with_pydicom(name):
    path = SAMPLES / f"{name}.dcm"
    assert np.array_equal(np.squeeze([frame.image for frame in read(path)[1]]), pydicom.dcmread(path).pixel_array)
