"""A video's frames, with their own times, as far as they can be read. It needs the `video` extra."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from PIL import Image

from .. import UserError, datasets
from ..console import import_extra
from ..model.frames import Frame


def clock(seconds: float) -> str:
    minutes, tenths = divmod(round(seconds * 10), 600)
    return f"{minutes // 60}:{minutes % 60:02}:{tenths / 10:04.1f}"


def upright(frame: Any) -> Image.Image:
    image = Image.fromarray(frame.to_ndarray(format="rgb24"))
    return image.rotate(frame.rotation, expand=True) if frame.rotation else image


class Video:
    def __init__(self, path: Path) -> None:
        self.av, self.path = import_extra("av", "video", "Reading a video"), path
        self.damaged_from: float | None = None  # the time of the first damage, in seconds
        self.read_until = 0.0
        with self.opened() as (container, stream):
            self.rate = float(stream.average_rate or stream.guessed_rate or 25)
            self.count: int | None = stream.frames or None
            self.is_indexed = any(name in container.format.name for name in ("mp4", "matroska"))
            self.duration = self.stated_duration(container, stream)

    @contextmanager
    def opened(self) -> Iterator[tuple[Any, Any]]:
        try:
            # Only files: a playlist could otherwise send FFmpeg to the network.
            container = self.av.open(str(self.path.resolve()), container_options={"protocol_whitelist": "file"})
        except self.av.FFmpegError as error:
            raise UserError(
                f"{self.path} cannot be read as a video ({error.strerror}). An MP4 that was cut short has often lost "
                "its index: export it again."
            ) from None
        with container:
            if not container.streams.video:
                raise UserError(f"{self.path} holds no video.")
            yield container, container.streams.video[0]

    def stated_duration(self, container: Any, stream: Any) -> float:
        """The seconds that the header promises, or 0. A file's own duration may be that of a longer sound track."""
        if container.format.name == "avi":
            return float(stream.frames * stream.time_base)
        if stream.duration:
            return float(stream.duration * stream.time_base)
        start = float((stream.start_time or 0) * stream.time_base)
        if stated := stream.metadata.get("DURATION"):
            return sum(float(part) * 60**place for place, part in enumerate(stated.split(":")[::-1])) - start
        return (container.duration or 0) / 1e6 - start if len(container.streams) == 1 else 0.0

    def note_damage(self) -> None:
        self.damaged_from = self.read_until if self.damaged_from is None else self.damaged_from

    def decode_all(self, container: Any, stream: Any) -> Iterator[Any]:
        """Go on past a damaged packet, as a player does."""
        try:
            for packet in container.demux(stream):
                try:
                    frames = packet.decode()
                except self.av.FFmpegError:
                    self.note_damage()
                    continue
                if packet.is_corrupt or any(frame.is_corrupt for frame in frames):
                    self.note_damage()
                yield from frames
        except self.av.FFmpegError:
            self.note_damage()
            yield from stream.codec_context.decode(None)

    def timed(self) -> Iterator[tuple[float, Any]]:
        """Each frame with its seconds from the start. Demuxers skip damage with only a line in FFmpeg's log."""
        log = self.av.logging
        level, seconds, longest, start = log.get_level(), -1 / self.rate, 1 / self.rate, None
        self.read_until = 0.0
        with self.opened() as (container, stream), log.Capture(local=False) as errors:
            log.set_level(log.ERROR)
            log.set_skip_repeated(False)
            stream.thread_count = 1  # so that damage is reported at its own frame
            try:
                for frame in self.decode_all(container, stream):
                    if errors:
                        self.note_damage()
                        errors.clear()
                    stamp = frame.dts if container.format.name == "avi" else frame.pts  # AVI has only decoding times
                    start = stamp if start is None else start
                    own = None if stamp is None else float((stamp - start) * stream.time_base)
                    step = own - seconds if own is not None and own > seconds else 1 / self.rate
                    seconds, longest = seconds + step, max(longest, step)
                    self.read_until = seconds
                    yield seconds, frame
            finally:
                log.set_level(level)
            if errors or self.duration - seconds > 2.5 * longest:
                self.note_damage()

    def name(self, number: int) -> str:
        return f"{self.path.stem}_{number:06}.jpg"

    def frames(self, framing: datasets.Framing) -> Iterator[Frame]:
        for number, (seconds, frame) in enumerate(self.timed()):
            yield Frame(number, self.name(number), framing.apply(upright(frame)), round(seconds, 6))

    def warnings(self) -> list[str]:
        if self.damaged_from is None:
            return []
        whole = f" of {clock(self.duration)}" if self.duration > self.read_until else ""
        return [
            f"The video is damaged or cut short from {clock(self.damaged_from)} ({self.damaged_from:.1f} s) on: frames "
            f"after that may be missing or garbled. The last one read is at {clock(self.read_until)}{whole}."
        ]

    def seek(self, numbers: list[int], count: int) -> Iterator[tuple[int, Image.Image]]:
        """Where the index holds one time for each of the `count` frames, jump to them. It stops at any doubt."""
        with self.opened() as (container, stream):
            packets = [(p.pts, p.is_keyframe) for p in container.demux(stream) if p.size and p.pts is not None]
            times, keys = sorted({pts for pts, _ in packets}), sorted(pts for pts, is_key in packets if is_key)
            frames: Iterator[Any] = iter(())
            at = None
            for number in numbers if len(times) == count else []:
                key = max((key for key in keys if key <= times[number]), default=times[0])
                if at is None or key > at:
                    container.seek(key, stream=stream)
                    frames = container.decode(stream)
                frame = next((frame for frame in frames if frame.pts >= times[number]), None)
                if frame is None or (at := frame.pts) != times[number]:
                    return
                yield number, upright(frame)

    def pictures(self, numbers: Iterable[int], count: int) -> Iterator[tuple[int, Image.Image]]:
        """The frames with these numbers, at full size."""
        left = set(numbers)
        try:
            for number, image in self.seek(sorted(left), count) if self.is_indexed else []:
                left.remove(number)
                yield number, image
        except self.av.FFmpegError:
            pass  # the rest is read from the start
        for number, (_, frame) in enumerate(self.timed() if left else []):
            if number in left:
                left.remove(number)
                yield number, upright(frame)
            if not left:
                return
