"""The modules behind evaluate.py. They reach the scripts through this file, in a clone and once installed alike."""

import sys
import time
from datetime import timedelta
from typing import TYPE_CHECKING

if TYPE_CHECKING or __name__ == "evaluation":
    import baselines
    import cmixup_simsiam
    import datasets
    import vit_pool_capsule
    from datasets import UserError, some
else:
    from .. import baselines, cmixup_simsiam, datasets, vit_pool_capsule
    from ..datasets import UserError, some

__all__ = ["UserError", "datasets", "some"]
SCRIPTS = {script.SCRIPT: script for script in (cmixup_simsiam, vit_pool_capsule, baselines)}
housekeeping = cmixup_simsiam  # it is the same text in each script
EXIT_SKIPPED = 3


def note(text: str) -> None:
    """Say something beside the result, so that standard output can be piped."""
    print(("\r\033[K" if sys.stderr.isatty() else "") + text, file=sys.stderr, flush=True)


class ProgressLine:
    """Drawn over in a terminal, and printed every ten seconds elsewhere."""

    def __init__(self, unit: str, total: int | None) -> None:
        self.unit, self.total = unit, total
        self.began = self.shown = time.monotonic()

    def show(self, done: int, last: bool = False) -> None:
        now, live = time.monotonic(), sys.stderr.isatty()
        if now - self.shown < (0.5 if live else 10) and not last:
            return
        rate, self.shown = max(1, done) / max(now - self.began, 1e-6), now
        text = f"{done:,}" + (f"/{self.total:,}" if self.total else "") + f" {self.unit}  {rate:.0f} img/s"
        text += f"  {timedelta(seconds=round(max(0, self.total - done) / rate))} left" if self.total else ""
        print(text, end="\033[K\r" if live else "\n", file=sys.stderr, flush=True)
