"""Videos as recorders write them: every frame is read as a player shows it, or a message says what is missing."""

import struct
import threading
from fractions import Fraction

import numpy as np
import pytest
from PIL import Image

from datasets import Framing, UserError
from evaluation.inputs.video import Video

av = pytest.importorskip("av")
TICK = Fraction(1, 25)
VIDEOS = [("mp4", "libx264"), ("mkv", "libx264"), ("avi", "mpeg4"), ("mpg", "mpeg2video")]


def picture(number):
    noise = np.random.default_rng(number).integers(0, 256, (12, 16, 3), np.uint8)
    return Image.fromarray(noise).resize((64, 48), Image.Resampling.NEAREST)


def add_stream(container, codec, pixels="yuv420p", **settings):
    stream = container.add_stream(codec, 25, width=64, height=48, pix_fmt=pixels, bit_rate=2_000_000)
    for name, value in ({"gop_size": 12, "time_base": TICK} | settings).items():
        setattr(stream.codec_context, name, value)
    return stream


def encode(stream, times, images=picture):
    packets = []
    for number, time in enumerate(times):
        frame = av.VideoFrame.from_image(images(number))
        frame.pts, frame.time_base = time, TICK
        packets += stream.encode(frame)
    return packets + stream.encode()


def write_video(path, codec, times=range(100), images=picture, held=0, options=None, **settings):
    options = options or ({"movflags": "faststart"} if path.suffix in (".mp4", ".mov") else {})
    with av.open(path, "w", options=options) as container:
        container.metadata["title"] = "Untersuchung MXller"
        packets = encode(add_stream(container, codec, **settings), times, images)
        if held:
            max(packets, key=lambda packet: packet.pts).duration = held
        container.mux(packets)
    return path


def read(path):
    """The frames' times, and the kinds of the warnings."""
    video = Video(path)
    seconds = [frame.seconds for frame in video.frames(Framing(8))]
    return seconds, [notice.kind for notice in video.notices()]


def test_colours_are_converted_beside_the_decoders_thread_and_each_frame_keeps_its_own(tmp_path, monkeypatch):
    path, threads, upright = write_video(tmp_path / "a.mp4", "libx264"), set(), Video.upright
    monkeypatch.setattr(Video, "upright", lambda *given: threads.add(threading.get_ident()) or upright(*given))
    ours = [frame.pixels for frame in Video(path).frames(Framing(48))]
    assert threads and threading.get_ident() not in threads
    with av.open(path) as container:
        wanted = [Framing(48).apply(frame.to_image()) for frame in container.decode(video=0)]
    np.testing.assert_array_equal(ours, wanted)


def cut_before(path, frame):
    with av.open(path) as container:
        place = [packet.pos for packet in container.demux()][frame]
    path.write_bytes(path.read_bytes()[:place])
    return path


def test_frames_are_prepared_as_files_are_and_keep_their_own_times(tmp_path):
    times = np.cumsum([0, *np.random.default_rng(0).integers(4, 13, 29)]).tolist()
    video, framing = Video(write_video(tmp_path / "a.mkv", "ffv1", times, pixels="bgr0")), Framing(20, (0.1, 0, 1, 0.8))
    frames = list(video.frames(framing, start=3, keep_every=10))
    assert all((frame.pixels == framing.apply(picture(frame.number))).all() for frame in frames)
    assert [frame.seconds for frame in frames] == pytest.approx(np.divide(times[3:], 25))
    assert [frame.number for frame in frames if frame.image] == [10, 20, 29] and not video.notices()


@pytest.mark.parametrize("suffix, codec", VIDEOS)
def test_each_container_is_read_whole_and_gives_the_right_pictures(tmp_path, suffix, codec):
    path = write_video(tmp_path / f"a.{suffix}", codec)
    seconds, kinds = read(path)
    # An MPEG stream stamps only some of its frames, and FFmpeg's guess at the others can be one frame off.
    assert seconds == pytest.approx((np.arange(100) / 25).tolist(), abs=0.041 if suffix == "mpg" else 1e-6)
    originals = np.array([picture(number) for number in range(100)], float)
    pictures = Video(path).pictures([0, 11, 12, 13, 60, 99], 100)
    nearest = {number: np.abs(originals - np.array(image)).mean((1, 2, 3)).argmin() for number, image in pictures}
    assert nearest == {number: number for number in (0, 11, 12, 13, 60, 99)} and not kinds


@pytest.mark.parametrize("suffix, codec, harm", [(*v, "cut") for v in VIDEOS[:3]] + [(*v, "damaged") for v in VIDEOS])
def test_a_harmed_video_gives_what_can_be_read_and_says_from_when(tmp_path, suffix, codec, harm):
    path = write_video(tmp_path / f"a.{suffix}", codec)
    content = path.read_bytes()
    half, lost = len(content) // 2, len(content) // 20
    path.write_bytes(content[:half] + (bytes(lost) + content[half + lost :]) * (harm == "damaged"))
    video = Video(path)
    count = len(list(video.frames(Framing(8))))
    assert count > 25 and (count > 75) == (harm == "damaged") and 1 <= video.damaged_from < 3
    [notice] = video.notices()
    assert notice.kind == "damaged" and f"0:00:0{video.damaged_from:.1f}" in notice.text


@pytest.mark.parametrize("suffix, codec", [*VIDEOS[:3], ("wmv", "wmv2")])
def test_a_held_last_frame_is_no_damage(tmp_path, suffix, codec):
    seconds, kinds = read(write_video(tmp_path / f"a.{suffix}", codec, range(30), held=250))
    assert (len(seconds), kinds) == (30, [])


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "avi"])
def test_a_long_pause_hides_no_cut(tmp_path, suffix):
    path = write_video(tmp_path / f"a.{suffix}", "mpeg4", [*range(10), *range(500, 570)])
    assert read(path)[1] == []
    seconds, kinds = read(cut_before(path, 20))
    assert (len(seconds), kinds) == (20, ["damaged"])


def test_an_error_about_side_data_is_no_damage(tmp_path):
    with av.open(tmp_path / "a.avi", "w") as container:
        stream = add_stream(container, "libx264", max_b_frames=0)
        for packet in encode(stream, range(10)):
            marked = av.Packet(bytes.fromhex("000000010605401122334480") + bytes(packet))  # an SEI that ends too soon
            marked.stream, marked.pts, marked.dts, marked.time_base = stream, packet.pts, packet.dts, TICK
            container.mux(marked)
    with av.logging.Capture() as said, av.open(tmp_path / "a.avi") as container:
        av.logging.set_level(av.logging.ERROR)
        list(container.decode())
        av.logging.set_level(None)
    assert "SEI" in said[0][2] and read(tmp_path / "a.avi")[1] == []


@pytest.mark.parametrize("suffix", ["avi", "mov"])
def test_a_title_in_a_windows_code_page_is_no_obstacle(tmp_path, suffix):
    path = write_video(tmp_path / f"a.{suffix}", "mpeg4", range(10))
    path.write_bytes(path.read_bytes().replace(b"MXller", "Müller".encode("cp1252")))
    assert len(read(path)[0]) == 10


@pytest.mark.parametrize("suffix", ["mp4", "mkv"])
@pytest.mark.parametrize("first, kinds", [(1, []), (20, ["other_streams"])])
def test_the_longest_stream_is_read_and_another_film_is_named(tmp_path, suffix, first, kinds):
    with av.open(tmp_path / f"a.{suffix}", "w") as container:
        streams = [add_stream(container, "mpeg4") for _ in range(2)]
        container.mux(encode(streams[0], range(first)) + encode(streams[1], range(30)))
    seconds, found = read(tmp_path / f"a.{suffix}")
    assert (len(seconds), found) == (30, kinds)


@pytest.mark.parametrize("length", [30, 300])
@pytest.mark.parametrize("program, is_followed", [("1", True), ("7", False)])
def test_a_transport_stream_is_followed_to_another_pid_or_said_to_be_cut(tmp_path, length, program, is_followed):
    options = {"mpegts_start_pid": "300", "mpegts_service_id": program}
    first = write_video(tmp_path / "1.ts", "mpeg2video", range(length))
    second = write_video(tmp_path / "2.ts", "mpeg2video", range(length, 2 * length), options=options)
    first.write_bytes(first.read_bytes() + second.read_bytes())
    seconds, kinds = read(first)
    assert (len(seconds), bool(kinds)) == (length * (1 + is_followed), not is_followed)


def test_an_unknown_codec_is_refused(tmp_path):
    path = write_video(tmp_path / "a.avi", "mpeg4", range(3))
    path.write_bytes(path.read_bytes().replace(b"FMP4", b"QQZZ"))
    with pytest.raises(UserError, match="cannot decode"):
        Video(path)


def test_a_tiff_of_many_pages_is_refused(tmp_path):
    picture(0).save(tmp_path / "a.tif", save_all=True, append_images=[picture(1), picture(2)])
    with pytest.raises(UserError, match="3 pages"):
        Video(tmp_path / "a.tif")


@pytest.mark.parametrize("matrix, is_full, yuv", [(1, False, (112, 108, 177)), (1, True, (112, 105, 184))])
def test_colours_follow_the_videos_own_matrix_and_range(tmp_path, matrix, is_full, yuv):
    """By hand, (200, 90, 70) is this Y, U and V under BT.709."""
    with av.open(tmp_path / "a.mkv", "w") as container:
        stream = add_stream(container, "ffv1", "yuv444p", colorspace=matrix, color_range=1 + is_full)
        frame = av.VideoFrame.from_ndarray(np.tile(np.uint8(yuv)[:, None, None], (1, 48, 64)), "yuv444p")
        frame.colorspace, frame.color_range = matrix, 1 + is_full
        container.mux(stream.encode(frame) + stream.encode())
    [frame] = Video(tmp_path / "a.mkv").frames(Framing(1))
    assert frame.pixels.ravel().tolist() == pytest.approx([200, 90, 70], abs=2)


@pytest.mark.parametrize("matrix", [8, 10])  # YCgCo, and BT.2020 with constant luminance
def test_colours_that_ffmpeg_cannot_convert_are_refused_at_once(tmp_path, matrix):
    with pytest.raises(UserError, match="YCgCo"):
        Video(write_video(tmp_path / "a.mp4", "libx264", range(2), colorspace=matrix))


def test_a_pyav_that_misreads_colours_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(av, "__version__", "17.0.1")
    with pytest.raises(UserError, match='pip install "av>=18"'):
        Video(write_video(tmp_path / "a.avi", "mpeg4", range(2)))


@pytest.mark.parametrize("suffix, codec", VIDEOS[:3])
def test_pixels_that_are_not_square_are_shown_as_a_player_shows_them(tmp_path, suffix, codec):
    path = write_video(tmp_path / f"a.{suffix}", codec, range(5), sample_aspect_ratio=Fraction(64, 45))
    assert [image.size for _, image in Video(path).pictures([2], 5)] == [(91, 48)]


@pytest.mark.parametrize("b_frames", [0, 2])
@pytest.mark.parametrize("suffix, codec", [*VIDEOS[:3], ("avi", "libx264"), ("mp4", "mpeg4"), ("mkv", "mpeg2video")])
def test_pictures_that_are_jumped_to_are_those_of_a_reading_from_the_start(tmp_path, suffix, codec, b_frames):
    def drifting(number):  # so that an encoder builds one frame on another
        return picture(0).rotate(number)

    rng = np.random.default_rng(0)
    times = np.cumsum(rng.choice([1, 1, 1, 3], 60)).tolist()
    video = Video(write_video(tmp_path / f"a.{suffix}", codec, times, drifting, max_b_frames=b_frames))
    every = [frame.image for frame in video.frames(Framing(8), keep_every=1)]
    for numbers in (rng.choice(60, size, replace=False).tolist() for size in (1, 5, 20)):
        assert dict(video.pictures(numbers, 60)) == {number: every[number] for number in numbers}


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
@pytest.mark.parametrize("hflip, vflip", [(False, False), (True, False), (False, True)])
def test_a_track_that_is_turned_or_mirrored_is_shown_as_a_player_shows_it(tmp_path, degrees, hflip, vflip):
    with av.open(tmp_path / "a.mov", "w") as container:
        stream = add_stream(container, "png", "rgb24")
        stream.set_display_rotation(degrees, hflip, vflip)  # anticlockwise, and then mirrored
        container.mux(encode(stream, range(1)))
    wanted = np.rot90(picture(0), degrees // 90)[:: -1 if vflip else 1, :: -1 if hflip else 1]
    video = Video(tmp_path / "a.mov")
    [frame] = video.frames(Framing(8), keep_every=1)
    assert np.array_equal(frame.image, wanted) and np.array_equal(dict(video.pictures([0], 1))[0], wanted)


def trim(path, first, count):
    """As an editor does without encoding again: all 100 samples stay, and the edit list shows only some."""
    content = bytearray(path.read_bytes())
    entry = content.index(b"elst") + 12
    _, start = struct.unpack_from(">Ii", content, entry)
    struct.pack_into(">Ii", content, entry, count * 40, start + first * 512)
    path.write_bytes(content)
    return path


@pytest.mark.parametrize("first", [0, 20, 40])
def test_an_edit_list_decides_the_count_and_the_pictures(tmp_path, first, monkeypatch):
    video = Video(trim(write_video(tmp_path / "a.mp4", "libx264"), first, 60))
    every = [frame.image for frame in video.frames(Framing(8), keep_every=1)]
    assert (video.count, len(every), video.notices()) == (60, 60, [])
    monkeypatch.delattr(Video, "timed")  # so they are jumped to
    assert dict(video.pictures([0, 30, 59], 60)) == {number: every[number] for number in (0, 30, 59)}


def test_the_pauses_of_an_avi_are_no_frames(tmp_path):
    assert Video(write_video(tmp_path / "a.avi", "mpeg4", [*range(10), *range(500, 520)])).count == 30


@pytest.mark.parametrize("suffix, codec", [("ts", "libx264"), ("ts", "mpeg2video"), ("mpg", "mpeg2video")])
@pytest.mark.parametrize("starts", [(0, 0), (0, 50), (5000, 0), (0, 500_000)])
def test_streams_that_are_joined_end_to_end_are_no_damage_and_their_times_run_on(tmp_path, suffix, codec, starts):
    parts = [write_video(tmp_path / f"{n}.{suffix}", codec, range(at, at + 50)) for n, at in enumerate(starts)]
    parts[0].write_bytes(b"".join(part.read_bytes() for part in parts))
    seconds, kinds = read(parts[0])
    assert seconds == pytest.approx((np.arange(100) / 25).tolist(), abs=0.1) and kinds == []


@pytest.mark.parametrize("codec", ["libx264", "mpeg2video"])
@pytest.mark.parametrize("frame", [20, 23, 24, 49])
def test_a_transport_stream_that_has_lost_packets_is_still_damaged(tmp_path, codec, frame):
    path = write_video(tmp_path / "a.ts", codec, range(50))
    with av.open(path) as container:
        place = [packet.pos for packet in container.demux()][frame] + 2 * 188
    content = path.read_bytes()
    path.write_bytes(content[:place] + content[place + 3 * 188 :])
    assert read(path)[1] == ["damaged"]


@pytest.mark.parametrize(
    "name, content, message",
    [
        ("a.avi", b"", "is empty"),
        ("a.mp4", b"", "is empty"),
        ("a.avi", b"no video" * 99, r"as a video \([^)]*\)\. Export"),
        ("a.avi", b"\0\0\0\x10ftypisom\0\0\0\0", "its index"),
    ],
)
def test_only_an_mp4_gets_advice_about_its_index(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UserError, match=message):
        Video(tmp_path / name)
