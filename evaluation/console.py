"""What every command shares: notes, progress, errors, extras, and owning an output."""

import argparse
import glob
import importlib
import os
import re
import signal
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import IO, Any

from . import Notice, UserError, datasets

EXIT_SKIPPED = 3
LOCK = ".lock"


def note(text: str) -> None:
    """Say something beside the result, so that standard output can be piped."""
    print(("\r\033[K" if sys.stderr.isatty() else "") + text, file=sys.stderr, flush=True)


def warn(notices: Iterable[Notice]) -> None:
    for notice in notices:
        note(f"Warning: {notice}")


class ProgressLine:
    """Drawn over in a terminal, and printed every ten seconds elsewhere."""

    def __init__(self, unit: str, total: int | None, start: int = 0) -> None:
        self.unit = unit
        self.total = total
        self.start = start
        self.began = self.shown = time.monotonic()

    def show(self, done: int, last: bool = False) -> None:
        now = time.monotonic()
        live = sys.stderr.isatty()
        if now - self.shown < (0.5 if live else 10) and not last:
            return
        self.shown = now
        rate = max(1, done - self.start) / max(now - self.began, 1e-6)
        text = f"{done:,}" + (f"/{self.total:,}" if self.total else "") + f" {self.unit}  {rate:.0f} img/s"
        if self.total:
            text += f"  {timedelta(seconds=round(max(0, self.total - done) / rate))} left"
        print(text, end="\033[K\r" if live else "\n", file=sys.stderr, flush=True)


def natural_order(name: str) -> list[int | str]:
    """A key by which frame_2 comes before frame_10."""
    parts = re.split(r"(\d{1,4300})", name.casefold())  # `int` takes no more digits
    return [int(part) if place % 2 else part for place, part in enumerate(parts)]


def import_extra(module: str, extra: str, feature: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise UserError(f'{feature} needs {module}. In the clone, run: pip install ".[{extra}]"') from None


def expand_wildcards(words: list[str], parsed: argparse.Namespace) -> list[str]:
    """The shells of Windows leave `*` and `?` to the program. Only words that were parsed as paths are expanded."""
    values = [each for value in vars(parsed).values() for each in (value if isinstance(value, list) else [value])]
    expanded = []
    for word in words:
        is_pattern = re.search("[*?]", word) and Path(word) in values and not os.path.exists(word)
        matches = glob.glob(word.replace("[", "[[]")) if is_pattern else []
        expanded += sorted(matches) or [word]
    return expanded


def try_lock(file: IO[str], path: Path) -> bool:
    """Whether this process now holds the lock. The system drops it with the process, however that ends."""
    try:
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
            return True
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        # Its last owner may just have removed it. Inode numbers cannot tell, as they change on some network drives.
        return os.fstat(file.fileno()).st_nlink > 0 and path.exists()
    except (BlockingIOError, PermissionError, FileNotFoundError):
        return False
    except OSError as error:
        note(f"Warning: {path.parent} cannot be locked ({error.strerror}), so keep other jobs out of it.")
        return True


@contextmanager
def owning(path: Path, is_folder: bool = False) -> Iterator[None]:
    """Hold an output from before it is checked until it is whole. Another job that asks for it meanwhile is refused.

    A folder holds the file LOCK meanwhile. One that was made here and stays empty is removed again.
    """
    if path.exists() and path.is_dir() != is_folder:
        given, wanted = ("file", "folder") if is_folder else ("folder", "file")
        raise UserError(f"{path} is a {given}. Give --out or --figures the name of a {wanted}.")
    lock = path / LOCK if is_folder else path.with_name(f".{path.name}{LOCK}")
    made = [folder for folder in lock.parents if not folder.exists()]
    lock.parent.mkdir(parents=True, exist_ok=True)
    with lock.open("a") as file:
        if not try_lock(file, lock):
            raise UserError(f"{path} is being written by another job. Wait for it, or give each job its own output.")
        try:
            yield
        finally:
            if sys.platform == "win32":
                file.close()  # Windows removes no open file, so neither one that the next job has opened meanwhile
            with suppress(OSError):  # a folder with something in it stays
                lock.unlink()
                for folder in made:
                    folder.rmdir()


@contextmanager
def owning_out(args: argparse.Namespace) -> Iterator[None]:
    """Hold the table or the model of --out, which replaces none without --overwrite."""
    with owning(args.out):
        datasets.refuse_overwriting(args.out, args.overwrite)
        yield


def run_as_command(main: Callable[[], None]) -> None:
    """Show an error of use as one message, without a traceback."""
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        main()
    except KeyboardInterrupt:
        note("Stopped.")
        sys.exit(128 + signal.SIGINT)
    except (UserError, OSError) as error:
        sys.exit(f"error: {error}")
    except (RuntimeError, MemoryError) as error:
        if not isinstance(error, MemoryError) and not re.search("out of memory|can't allocate memory", str(error)):
            raise
        sys.exit("error: Out of memory. If a model was running, lower --batch-size.")
