"""The table of frames: a row for each frame that could be read."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np


@dataclass
class FrameTable:
    names: list[str]
    numbers: np.ndarray  # rising, and with a gap where a frame could not be read
    seconds: np.ndarray  # NaN where unknown
    probabilities: np.ndarray  # [frames, classes]
    signals: dict[str, np.ndarray] = field(default_factory=dict)  # see signals.py. NaN where not measured

    def __len__(self) -> int:
        return len(self.numbers)

    def time(self, row: int) -> float | None:
        return None if np.isnan(self.seconds[row]) else float(self.seconds[row])

    def signals_at(self, row: int) -> dict[str, float]:
        return {name: float(values[row]) for name, values in self.signals.items() if not np.isnan(values[row])}

    @staticmethod
    def concatenate(parts: Sequence["FrameTable"]) -> "FrameTable":
        signals = {}
        for name in dict.fromkeys(name for part in parts for name in part.signals):
            signals[name] = np.concatenate([part.signals.get(name, np.full(len(part), np.nan)) for part in parts])
        return FrameTable(
            names=[name for part in parts for name in part.names],
            numbers=np.concatenate([part.numbers for part in parts]),
            seconds=np.concatenate([part.seconds for part in parts]),
            probabilities=np.concatenate([part.probabilities for part in parts]),
            signals=signals,
        )
