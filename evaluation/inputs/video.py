"""A video's frames, with their own times, as far as they can be read. It needs the `video` extra."""

import bisect
import math
import os
import re
import statistics
import struct
import threading
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import Any

from PIL import Image, ImageOps

from .. import Notice, UserError
from ..console import import_extra
from .recording import Recording, TimedImage, clock

OLDEST_PYAV = 18  # 15 and 16 misread BT.709 and full-range colours, and 17 a USB camera's MJPEG
HARMLESS = re.compile(r"\b(SEI|APP\d*|VUI|EXIF)\b")  # FFmpeg's errors about data that stands beside the picture
OPENING = {
    "protocol_whitelist": "file",  # a playlist could otherwise send FFmpeg to the network
    "merge_pmt_versions": "1",  # a transport stream stays one when its PID changes
}
MISCOUNT = 2  # frames by which a video's header may be off
PARSER_DELAY = 2  # packets by which FFmpeg's word of a break in a transport stream can come early
DECODED_AHEAD = 4  # frames that the decoder's threads may have begun. A jump throws their work away
RECENT_STEPS = 1000  # between frames. Their median is how long the last frame is shown
LONGEST_PAUSE = 3600  # seconds: where an MPEG stream's clock jumps further, another recording has been joined on


def import_av() -> Any:
    av = import_extra("av", "video", "Reading a video")
    if int(av.__version__.split(".")[0]) < OLDEST_PYAV:
        raise UserError(f'PyAV {av.__version__} misreads colours. Run: pip install "av>={OLDEST_PYAV}"')
    return av


def refuse_pages(path: Path) -> None:
    """FFmpeg would read the first page of a TIFF as a whole video."""
    with suppress(OSError, Image.DecompressionBombError), Image.open(path, formats=["TIFF"]) as image:
        if (pages := getattr(image, "n_frames", 1)) > 1:
            raise UserError(f"{path} is a TIFF of {pages:,} pages. Save each as a file, and give their folder.")


def is_whole_riff(path: Path) -> bool:
    """Whether an AVI is as long as its parts say."""
    with path.open("rb") as file:
        while (head := file.read(8))[:4] == b"RIFF":
            file.seek(int.from_bytes(head[4:], "little"), os.SEEK_CUR)
        return not head and file.tell() == path.stat().st_size


def why_unreadable(path: Path, cause: str) -> str:
    with path.open("rb") as file:
        head = file.read(8)
    if not head:
        return f"{path} is empty. Copy or export it again."
    text = f"{path} cannot be read as a video ({cause})."
    if head[4:] == b"ftyp":
        text += " An MP4 that was cut short has often lost its index."
    return f"{text} Export it again."


def as_displayed(image: Image.Image, frame: Any) -> Image.Image:
    """Turned and mirrored as the frame's display matrix says. PyAV's `rotation` alone takes a mirror for a turn."""
    try:
        matrix = frame.side_data.get("DISPLAYMATRIX")
    except ValueError:  # PyAV 18.0 lists no side data if one kind is new to it
        return image.rotate(frame.rotation, expand=True)
    if matrix is None:
        return image
    a, b, _, c, d = struct.unpack_from("5i", bytes(matrix))
    degrees = round(math.degrees(math.atan2(c, d)))
    if a * d < b * c:
        image = ImageOps.mirror(image)
    return image.rotate(degrees, expand=True)


class Video(Recording):
    rate: float

    def __init__(self, path: Path) -> None:
        super().__init__(path, path.stem)
        refuse_pages(path)
        self.av = import_av()
        self.per_thread = threading.local()
        self.damaged_from: float | None = None  # the time of the first damage, in seconds
        self.read_until = 0.0
        self.stream_index, self.other_streams = self.choose_stream()
        with self.opened() as container:
            stream = container.streams[self.stream_index]
            self.check_colors(stream.codec_context.colorspace)
            self.rate = float(stream.average_rate or stream.guessed_rate or 25)
            self.time_base = stream.time_base
            self.format: str = container.format.name
            self.count = self.stated_count(stream)
            has_times = self.format == "avi" and not stream.codec_context.has_b_frames  # it shows in decoding order
            self.is_indexed = has_times or "mp4" in self.format or "matroska" in self.format
            self.pixel_width = float(stream.sample_aspect_ratio or 1)
            self.duration = self.stated_duration(container, stream)

    @contextmanager
    def stream_file(self) -> Iterator[object]:
        """What FFmpeg reads: a path, or a file object."""
        yield str(self.path.resolve())

    @contextmanager
    def opened(self) -> Iterator[Any]:
        with self.stream_file() as file:
            try:
                container = self.av.open(file, container_options=OPENING, metadata_errors="replace")
            except self.av.FFmpegError as error:
                raise UserError(why_unreadable(self.path, error.strerror)) from None
            with container:
                yield container

    def choose_stream(self) -> tuple[int, int]:
        """The one with the most frames, as the first may be a thumbnail; and how many others are more than a still."""
        with self.opened() as container:
            streams = container.streams.video
            packets = Counter[int]()
            if not streams:
                raise UserError(f"{self.path} holds no video.")
            if len(streams) > 1:
                with suppress(self.av.FFmpegError, IndexError):
                    packets.update(packet.stream.index for packet in container.demux(streams) if packet.size)
            if not (known := [stream for stream in streams if stream.codec_context]):
                raise UserError(f"{self.path} is in a codec that FFmpeg cannot decode. Export it as H.264 or MJPEG.")
            best = max(known, key=lambda stream: (packets[stream.index], stream.width * stream.height))
            return best.index, sum(count > 1 for index, count in packets.items() if index != best.index)

    def check_colors(self, colorspace: int) -> None:
        trial = self.av.VideoFrame(16, 16, "yuv444p")
        trial.colorspace = colorspace
        try:
            trial.reformat(format="rgb24", threads=1)
        except self.av.FFmpegError:
            raise UserError(
                f"{self.path} has colours that FFmpeg cannot convert, such as YCgCo. Export it with those of BT.709."
            ) from None

    def stated_count(self, stream: Any) -> int | None:
        """A header's own count includes the frames that an MP4's edit list hides, and the pauses of an AVI."""
        has_index = "mp4" in self.format or (self.format == "avi" and is_whole_riff(self.path))
        if stream.frames and has_index:
            return sum(not entry.is_discard for entry in stream.index_entries) or None
        return stream.frames or None

    def stated_duration(self, container: Any, stream: Any) -> float:
        """The seconds that the header promises, or 0. A file's own duration may be that of a longer sound track."""
        if self.format == "avi":
            return float(stream.frames * stream.time_base)
        if stream.duration:
            return float(stream.duration * stream.time_base)
        start = float((stream.start_time or 0) * stream.time_base)
        if stated := stream.metadata.get("DURATION"):
            return sum(float(part) * 60**place for place, part in enumerate(stated.split(":")[::-1])) - start
        return (container.duration or 0) / 1e6 - start if len(container.streams) == 1 else 0.0

    # ---- Reading from the start

    def note_damage(self) -> None:
        self.damaged_from = self.read_until if self.damaged_from is None else self.damaged_from

    def packets(self, container: Any, stream: Any) -> Iterator[Any]:
        """A transport stream also has a break where two were joined. A key frame follows there, and nothing is lost."""
        since_break = None
        for packet in container.demux(stream):
            if since_break is not None:
                since_break = None if packet.is_keyframe else since_break + 1
            if since_break == PARSER_DELAY or (packet.is_corrupt and self.format != "mpegts"):
                self.note_damage()
            if packet.is_corrupt and since_break is None:
                since_break = 0
            yield packet

    def decode_all(self, container: Any, stream: Any) -> Iterator[Any]:
        """Go on past a damaged packet, as a player does."""
        promised = len(stream.index_entries) if self.count else 0  # an MP4's or an AVI's index lists every packet
        read = place = 0
        try:
            for packet in self.packets(container, stream):
                read += packet.pos is not None
                place = max(place, (packet.pos or 0) + packet.size)
                try:
                    frames = packet.decode()
                except self.av.FFmpegError:
                    self.note_damage()
                    continue
                if any(frame.is_corrupt for frame in frames):
                    self.note_damage()
                yield from frames
        except (self.av.FFmpegError, IndexError):  # the second is PyAV's answer to a stream that begins midway
            self.note_damage()
            with suppress(self.av.FFmpegError):
                yield from stream.codec_context.decode(None)
        goes_on_elsewhere = self.format == "mpegts" and not container.streams.audio and place < 0.9 * container.size
        if read < promised or goes_on_elsewhere:
            self.note_damage()

    def is_cut(self, usual_step: float) -> bool:
        """Whether the frames end before the header says. Some formats keep no word of a last frame that is held."""
        if self.format == "asf" or (self.count and "mp4" in self.format):
            return False
        return self.duration - self.end > 1.5 * usual_step and not (self.format == "avi" and is_whole_riff(self.path))

    def decoded(self) -> Iterator[Any]:
        """Each frame. Demuxers skip damage with only a line in FFmpeg's log."""
        log = self.av.logging
        level = log.get_level()
        with self.opened() as container, log.Capture(local=False) as errors:

            def heed_log() -> None:
                if any(not HARMLESS.search(text) for _, _, text in errors):
                    self.note_damage()
                errors.clear()

            log.set_level(log.ERROR)
            log.set_skip_repeated(False)
            stream = container.streams[self.stream_index]
            stream.thread_count = 1  # so that damage is reported at its own frame
            try:
                for frame in self.decode_all(container, stream):
                    heed_log()
                    yield frame
            finally:
                log.set_level(level)
            heed_log()

    def stamp(self, number: int, frame: Any) -> Fraction | float | None:
        """The frame's time on the file's own clock, in seconds."""
        ticks = frame.dts if self.format == "avi" else frame.pts  # AVI has only decoding times
        return None if ticks is None else ticks * self.time_base

    def shown_for(self, frame: Any) -> float:
        return float((frame.duration or 0) * self.time_base)

    def timed(self) -> Iterator[tuple[float, Any]]:
        """Each frame with its seconds from the start."""
        steps = deque([1 / self.rate], RECENT_STEPS)
        seconds = -steps[0]
        start: Fraction | float | None = None  # the stamp that stands for 0 seconds
        held = self.read_until = 0.0
        is_joined = False
        number = -1
        for number, frame in enumerate(self.decoded()):
            step = 1 / self.rate
            if (stamp := self.stamp(number, frame)) is not None:
                start = stamp if start is None else start
                own_step = float(stamp - start) - seconds
                if self.format in ("mpeg", "mpegts") and not -1 < own_step < LONGEST_PAUSE:
                    start += own_step - step
                    is_joined = True
                elif own_step > 0:
                    step = own_step
            steps.append(step)
            self.read_until = seconds = seconds + step
            held = self.shown_for(frame)
            yield seconds, frame
        usual_step = statistics.median(steps)
        if is_joined:
            self.duration = 0.0  # FFmpeg took it from the first and the last stamp
        self.length = number + 1
        self.end = seconds + max(held, usual_step)
        if self.is_cut(usual_step):
            self.note_damage()
        if self.damaged_from is not None:
            self.end = max(self.end, self.duration)

    def upright(self, frame: Any, pixel_width: float = 1) -> Image.Image:
        if not hasattr(self.per_thread, "converter"):  # it keeps its tables between frames, and cannot be shared
            self.per_thread.converter = self.av.video.reformatter.VideoReformatter()
        plane = self.per_thread.converter.reformat(frame, format="rgb24", threads=1).planes[0]
        image = Image.frombytes("RGB", (plane.width, plane.height), plane, "raw", "RGB", plane.line_size)
        if pixel_width != 1:
            image = image.resize((max(1, round(image.width * pixel_width)), image.height), Image.Resampling.BICUBIC)
        return as_displayed(image, frame)

    def unstretched(self, frame: Any) -> Image.Image:
        """For a model, which needs only the size that a player would stretch it to."""
        image = self.upright(frame)
        if self.pixel_width != 1:
            blank = Image.new("1", (max(1, round(frame.width * self.pixel_width)), frame.height))
            image.info["shown_size"] = as_displayed(blank, frame).size
        return image

    def images(self, start: int = 0) -> Iterator[TimedImage]:
        for number, (seconds, frame) in enumerate(self.timed()):
            if number >= start:
                yield number, seconds, partial(self.unstretched, frame)

    def notices(self) -> list[Notice]:
        found = []
        if self.other_streams:
            text = "The video has {count} more picture streams, and only the one with the most frames was read"
            found.append(Notice("other_streams", text, count=self.other_streams))
        if self.damaged_from is not None:
            whole = f" of {clock(self.duration)}" if self.duration > self.read_until else ""
            text = (
                f"The video is damaged or cut short from {clock(self.damaged_from)} ({self.damaged_from:.1f} s) on: "
                f"frames after that may be missing or garbled. The last one read is at {clock(self.read_until)}{whole}"
            )
            found.append(Notice("damaged", text))
        return found

    # ---- Reading some frames again

    def seek(self, numbers: list[int], count: int) -> Iterator[tuple[int, Any]]:
        """Where the index holds one time for each of the `count` frames, jump to them. It stops at any doubt."""
        with self.opened() as container:
            stream = container.streams[self.stream_index]
            stream.thread_type = "AUTO"  # no model is running now
            packets = [(p.pts, p.is_keyframe, p.is_discard) for p in container.demux(stream) if p.size]
            times = sorted({pts for pts, _, is_hidden in packets if pts is not None and not is_hidden})
            keys = sorted(pts for pts, is_key, _ in packets if pts is not None and is_key)
            if len(times) != count:
                return
            frames: Iterator[Any] = iter(())
            last = None
            for number in numbers:
                earlier_keys = bisect.bisect(keys, times[number])
                key = keys[earlier_keys - 1] if earlier_keys else times[0]
                if last is None or bisect.bisect_left(times, key) > last + DECODED_AHEAD:
                    container.seek(key, stream=stream)
                    frames = container.decode(stream)
                frame = next((frame for frame in frames if frame.pts >= times[number]), None)
                if frame is None or frame.pts != times[number]:
                    return
                last = number
                yield number, frame

    def pictures(self, numbers: Iterable[int], count: int) -> Iterator[tuple[int, Image.Image]]:
        left = set(numbers)
        if left and self.is_indexed:
            with suppress(self.av.FFmpegError):  # the rest is read from the start
                for number, frame in self.seek(sorted(left), count):
                    left.remove(number)
                    yield number, self.upright(frame, self.pixel_width)
        if not left:
            return
        for number, (_, frame) in enumerate(self.timed()):
            if number in left:
                left.remove(number)
                yield number, self.upright(frame, self.pixel_width)
            if not left:
                return
