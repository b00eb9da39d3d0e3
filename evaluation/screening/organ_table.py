"""Organs from a table of scores, given with --organs. One table may serve a whole study, and is then read once."""

from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from .. import Notice, UserError, datasets, some
from ..results.reader import Lines, ScoreTable, is_off_one, read_score_table
from .examination import Examination
from .matching import FrameIndex, Shares, id_keys, match_files, match_numbers, share_rows
from .organs import FEW_FRAMES, FEW_SHARE, choose_order, refuse_unplaced, set_sections, spread, viterbi_path
from .record import file_digest
from .settings import Settings
from .table import read_numbers

EACH = "{examination}"  # in the path, where each examination has a table of its own


def open_table(path: Path, filename_column: str | None) -> tuple[list[str], Lines]:
    """Frames go by `filename`, or else by `frame`."""
    try:
        return datasets.read_table(path, "filename", filename=filename_column)
    except UserError:
        with suppress(UserError):
            return datasets.read_table(path, "frame")
        raise


@dataclass
class OrganTables:
    pattern: Path
    names: list[str]  # of the examinations
    filename_column: str | None
    digests: dict[Path, str] = field(default_factory=dict)
    last_read: tuple[ScoreTable, Shares | None] | None = None

    def path(self, name: str) -> Path:
        return Path(str(self.pattern).replace(EACH, name))

    def digest(self, name: str) -> str:
        path = self.path(name)
        if path not in self.digests:
            self.digests[path] = file_digest(path)
        return self.digests[path]

    def read(self, name: str) -> tuple[ScoreTable, Shares | None]:
        path = self.path(name)
        if not self.last_read or self.last_read[0].path != path:
            header, lines = open_table(path, self.filename_column)
            keys = id_keys(header)
            table = read_score_table(path, lines, ["filename", "frame", *keys])
            if not table.classes:
                raise UserError(f"{path} needs rows with a column p_<class> for each organ.")
            self.last_read = table, share_rows(str(path), table.cells, keys, self.names)
        return self.last_read

    def refuse_doubts(self, order: str | None) -> None:
        table, _ = self.read(self.names[0])
        if len(self.names) > 1 and EACH not in str(self.pattern) and not id_keys(list(table.cells)):
            raise UserError(f"{self.pattern} needs a column examination. Or give each its own table, with {EACH}.")
        if not is_off_one(table.probabilities).any():  # independent columns are often findings and organs together
            refuse_unplaced(table.classes, order)

    def rows(self, name: str) -> ScoreTable:
        """Those of this examination."""
        table, shares = self.read(name)
        if shares and name not in shares.rows:
            raise UserError(f"{table.path} has no row of the examination {name}, only of {some(shares.rows, 3)}.")
        return table.select(shares.rows[name]) if shares else table


def match_rows(table: ScoreTable, index: FrameIndex, settings: Settings, notices: list[Notice]) -> np.ndarray:
    """The number of the frame that each of the table's rows stands for, or -1."""
    written = table.cells.get("filename", [])
    rows = match_files(written, index)
    numbers = np.where(rows < 0, -1, index.numbers[rows])
    if (rows < 0).all() and "frame" in table.cells:
        written = table.cells["frame"]
        numbers = read_numbers(table, "frame", whole=True).astype(int)
        if not settings.frame_numbers:
            spans = np.column_stack([numbers, numbers])
            numbers = match_numbers("the table of organs", spans, index)[:, 0]
        numbers = np.where(np.isin(numbers, index.numbers), numbers, -1)
    if (numbers < 0).all():
        raise UserError(f"{table.path} names none of the examination's frames, of which the first is {index.names[0]}.")
    if unmatched := [written[row] for row in np.flatnonzero(numbers < 0)]:
        text = "{count} rows of the table of organs match no frame of the examination"
        notices.append(Notice("organs", text, tuple(unmatched[:3]), len(unmatched)))
    return numbers


def decode_table(exam: Examination, table: ScoreTable, index: FrameIndex, settings: Settings) -> None:
    """Give `exam` its sections. The table need not hold every frame, nor keep their order."""
    order = choose_order(table.classes, settings.organ_order)
    numbers = match_rows(table, index, settings, exam.notices)
    places = np.flatnonzero(np.isin(numbers, exam.frames.numbers))
    places = places[np.argsort(numbers[places])]
    rows = np.searchsorted(exam.frames.numbers, numbers[places])
    if not len(rows):
        raise UserError(f"{table.path} names only frames that cannot be read.")
    if twice := {exam.frames.names[row] for row in rows[1:][np.diff(rows) == 0]}:
        raise UserError(f"In {table.path}, frames stand twice: {some(twice, 3)}. Keep one row of each.")
    unseen = int(np.diff(rows, prepend=-1, append=len(exam.frames)).max()) - 1
    if unseen > max(FEW_FRAMES, FEW_SHARE * len(exam.frames)):
        text = "The table of organs lacks {count} frames in a row, so a border there would be missed or misplaced"
        exam.notices.append(Notice("organs", text, count=unseen))
    path = viterbi_path(table.probabilities[places][:, [table.classes.index(name) for name in order]])
    set_sections(exam, spread(rows.tolist(), path, len(exam.frames)), order)
