"""What shapes a list of findings."""

from dataclasses import dataclass, replace

from .findings import GAP


@dataclass(frozen=True)
class Settings:
    """Each has its flag's name. A finished screen keeps them, and is never done again with others."""

    top: int | None = None
    threshold: float | None = None
    gap: int = GAP
    normal: str | None = None
    fps: float | None = None
    frame_numbers: str | None = None
    organ_order: str | None = None
    filename_column: str | None = None
    all_frames: bool = False

    def going_on_from(self, stored: "Settings") -> "Settings":
        """Without --top, finished work keeps its own. Release 0.4 stored 100 there when none was given."""
        return replace(self, top=self.top or stored.top)
