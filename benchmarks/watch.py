"""Run a command, and measure its time and memory from outside. It reads /proc, so needs Linux."""

import contextlib
import re
import subprocess
import threading
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent


@dataclass
class Watched:
    seconds: float = 0.0
    resident: float = 0.0  # the peak in GB, summed over the command's processes, with libraries and mapped files
    lines: list[tuple[str, float]] = field(default_factory=list)  # each with the peak private GB since the one before

    def __str__(self) -> str:
        return f"{self.seconds:.0f} s, {self.resident:.2f} GB"


def gigabytes(pid: int, key: str) -> float:
    """A figure of /proc/PID/status, summed over a process and its descendants."""
    with contextlib.suppress(OSError, TypeError):  # the process has just ended
        own = int(re.search(rf"{key}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) * 1024 / 1e9
        children = [
            child for path in Path(f"/proc/{pid}/task").glob("*/children") for child in path.read_text().split()
        ]
        return own + sum(gigabytes(int(child), key) for child in children)
    return 0.0


def watch(*command: Any) -> Watched:
    result, began, private = Watched(), time.monotonic(), [0.0]
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)

    def sample() -> None:
        while process.poll() is None:
            result.resident = max(result.resident, gigabytes(process.pid, "VmHWM"))
            private.append(gigabytes(process.pid, "RssAnon"))
            time.sleep(0.05)

    threading.Thread(target=sample, daemon=True).start()
    for line in process.stdout:
        result.lines.append((line.rstrip(), max(private)))
        del private[:-1]
    if process.wait():
        raise RuntimeError("\n".join(line for line, _ in result.lines))
    result.seconds = time.monotonic() - began
    return result
