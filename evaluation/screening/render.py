"""review.html, and the full-size frames that are kept beside it. What the page does is in pages/review.js."""

from __future__ import annotations

import json
import os
import re
import shlex
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import Notice, UserError, datasets
from ..pages.markup import Html, asset, page, tag
from .examination import Examination
from .findings import Finding
from .video import Video

if TYPE_CHECKING:
    from ..model.classifier import Classifier

AROUND, ALONG = 6, 12  # a reader is shown so many frames on each side of the peak, and so many along the finding
BINS = 2000  # of the timeline; each keeps its highest score
SHOWN_AS_THEY_ARE = {"JPEG": ".jpg", "PNG": ".png", "BMP": ".bmp", "WEBP": ".webp"}


@dataclass
class Shown:
    rows: list[int]  # those on the page, in order
    missing: int  # how many of their pictures could not be read


def rows_to_show(finding: Finding, scores: np.ndarray) -> list[int]:
    """The frames around the peak, the first and the last, and the highest in each of some equal parts between."""
    around = range(max(0, finding.peak - AROUND), min(len(scores), finding.peak + AROUND + 1))
    parts = np.array_split(finding.rows, min(ALONG, len(finding.rows)))
    return sorted({*around, finding.first, finding.last, *(int(part[scores[part].argmax()]) for part in parts)})


def copy_files(root: Path, exam: Examination, stems: dict[int, Path]) -> Iterator[tuple[int, Path]]:
    """A copy keeps its bytes, so a model that learns from it later still recognises the original."""
    for row, stem in stems.items():
        path = root / datasets.clean_filename(exam.names[row])
        try:
            image = datasets.open_image(path)
        except UserError:
            continue
        kept = stem.with_suffix(SHOWN_AS_THEY_ARE.get(image.info["format"], ".png"))
        if image.info["format"] in SHOWN_AS_THEY_ARE:
            shutil.copyfile(path, kept)
        else:
            image.save(kept, compress_level=1)
        yield row, kept


def save_frames(video: Video, exam: Examination, stems: dict[int, Path]) -> Iterator[tuple[int, Path]]:
    rows = {int(exam.numbers[row]): row for row in stems}
    for number, image in video.pictures(rows, int(exam.numbers[-1]) + 1):
        kept = stems[rows[number]].with_suffix(".jpg")
        image.save(kept, quality=95, subsampling=0)
        yield rows[number], kept


def keep_pictures(out: Path, key: str, exam: Examination, rows: list[int], source: Video | Path) -> dict[int, str]:
    """Each row's picture, by its path from `out`."""
    (out / "frames").mkdir(exist_ok=True)
    stems = {row: out / "frames" / f"{key[:8]}_{exam.numbers[row]:06}" for row in rows}
    saved = save_frames(source, exam, stems) if isinstance(source, Video) else copy_files(source, exam, stems)
    pictures = {row: f"frames/{path.name}" for row, path in saved}
    if len(pictures) < len(rows):
        text = "{count} frames of the table could not be read in the examination"
        exam.notices.append(Notice("missing_pictures", text, count=len(rows) - len(pictures)))
    return pictures


def timeline(exam: Examination) -> list[dict[str, Any]]:
    """For each class that is not normal, the highest score in each bin among the frames of that class."""
    length = int(exam.numbers[-1]) + 1
    bins = min(BINS, length)
    highest = np.zeros((len(exam.classes), bins))
    np.maximum.at(highest, (exam.likeliest(normal=False), exam.numbers * bins // length), exam.scores())
    lanes = [(kind, name) for kind, name in enumerate(exam.classes) if name not in exam.normal]
    return [{"name": name, "scores": highest[kind].round(3).tolist()} for kind, name in lanes]


def page_findings(exam: Examination, findings: list[Finding], pictures: dict[int, str]) -> list[dict[str, Any]]:
    scores, normal, described = exam.scores(), exam.likeliest(normal=True), []
    for rank, finding in enumerate(findings, 1):
        rows, own = rows_to_show(finding, scores), set(finding.rows.tolist())
        first, last = exam.numbers[[finding.first, finding.last]].tolist()
        frames = [
            {
                "number": int(exam.numbers[row]),
                "name": exam.names[row],
                "seconds": exam.time(row),
                "score": round(float(scores[row]), 4),
                "own": row in own,
                "picture": pictures.get(row),
            }
            for row in rows
        ]
        about = {"rank": rank, "name": exam.classes[finding.kind], "normal": exam.classes[normal[finding.peak]]}
        described.append(about | {"first": first, "last": last, "peak": rows.index(finding.peak), "frames": frames})
    return described


def write_review(
    out: Path,
    source: Path,
    key: str,
    exam: Examination,
    findings: list[Finding],
    pictures: dict[int, str],
    metrics: dict[str, Any],
) -> None:
    title = source.stem if source.is_file() else source.name
    download = re.sub(r"[^\w.-]+", "-", title).strip("-.") + "-decisions.csv"
    root = shlex.quote(os.path.abspath(out))
    command = f"python baselines.py --preset probe --data {download} --split none --image-root {root}"
    data = {
        "key": key,
        "group": f"{title} {datasets.digest(bytes(source)) % 16**6:06x}",  # many examinations are called frames
        "download": download,
        "length": int(exam.numbers[-1]) + 1,
        "ticks": [
            [int(exam.numbers[row]), exam.time(row)] for row in np.linspace(0, len(exam.numbers) - 1, 5).astype(int)
        ],
        "threshold": exam.threshold,
        "lanes": timeline(exam),
        "findings": page_findings(exam, findings, pictures),
    }
    summary = "{frames:,} frames. Findings at a threshold of {threshold:.4g}: {findings:,}; ".format(**metrics)
    summary += f"--top left out {metrics['findings_left_out']:,} more above it. Model: {exam.model}."
    header = tag(
        "header",
        tag("h1", title),
        tag("p", tag("b", "This is pre-screening, not diagnosis: a short list is not a clean examination. "), summary),
        *(tag("p", text, class_="wary") for text in exam.warnings),
    )
    footer = tag(
        "footer",
        tag("h2", "Train on your decisions"),
        tag(
            "p",
            "The download labels the frames that you were shown, that belong to a decided finding, and that reach the "
            "threshold. Training needs two classes or more, and this folder's present place after --image-root:",
        ),
        tag("code", command, id="command"),
    )
    as_json = json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")  # so that no name can end the element
    scripts = tag("script", Html(as_json), type="application/json", id="data"), tag("script", asset("review.js"))
    body = header, asset("review.html"), footer if pictures else "", *scripts
    datasets.write_text(out / "review.html", page(f"Review of {title}", "review.css", *body))


def render(
    out: Path,
    exam: Examination,
    findings: list[Finding],
    top: int,
    source: Path | None,
    video: Video | None,
    model: Classifier | None,
    metrics: dict[str, Any],
    origin: Path,
) -> Shown:
    """Keep the pictures of the first `top` findings, and write their page. What is in `out` already is written over.

    `source` is the examination, if there is one. `origin` names the page: the examination, or else the table.
    """
    scores, listed = exam.scores(), findings[:top]
    rows = sorted({row for finding in listed for row in rows_to_show(finding, scores)})
    # With this in their names, two examinations share neither decisions nor kept frames.
    key = f"{datasets.digest(bytes(origin) + scores.tobytes()):016x}"
    pictures = keep_pictures(out, key, exam, rows, video or source) if source else {}
    write_review(out, origin, key, exam, listed, pictures, metrics)
    return Shown(rows, len(rows) - len(pictures) if source else 0)
