"""`labels`: one label table with boxes and groups, from the reviews that readers have saved."""

import argparse
import itertools
import re
import sys
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlparse
from urllib.request import url2pathname

from ... import UserError, datasets, some
from ...console import EXIT_SKIPPED, note, owning_out
from .page import read_page

FORMAT_VERSION = 1  # as in review-file.js
DEPTHS = ("", "*/", "*/*/")  # a screen, a study, and a folder of studies
Frame = tuple[str, int]  # its examination's fingerprint, and its position there


@dataclass
class Label:
    name: str
    number: int  # its frame's, as the reader saw it
    boxes: list[tuple[float, float, float, float]]


@dataclass
class SavedReview:
    path: Path
    examination: str
    group: str
    id: str  # which stays the same each time that it is opened and saved
    changed: str
    page: str
    reader: str
    labels: dict[Frame, Label]


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("reviews", type=Path, nargs="+", metavar="REVIEW", help="a saved review, or a folder of reviews or of screens")
    add("--out", type=Path, required=True, metavar="TABLE", help="the table to write")
    datasets.add_overwrite(add)


def files_in(folder: Path, pattern: str) -> list[Path]:
    return [file for depth in DEPTHS for file in sorted(folder.glob(depth + pattern)) if not file.name.startswith(".")]


def read_review(path: Path) -> SavedReview:
    if not path.exists():
        raise UserError(f"{path} does not exist.")
    stored = datasets.read_json(path)
    try:
        if stored["format_version"] != FORMAT_VERSION:
            raise UserError(f"{path} was saved by a newer CleanEndo.")
        labels = {}
        for entry in stored["labels"]:
            boxes = [(+left, +top, +right, +bottom) for left, top, right, bottom in entry["boxes"]]
            if not entry.get("verdict_only"):
                labels[stored["examination"], +entry["position"]] = Label(
                    entry["label"].strip(), entry["number"], boxes
                )
        texts = {key: stored[key].strip() for key in ("examination", "group", "id", "changed", "page", "reader")}
    except (KeyError, TypeError, ValueError, AttributeError):
        raise UserError(f"{path} is damaged, or is not the file that a review page's Save writes.") from None
    return SavedReview(path, labels=labels, **texts)


def latest(reviews: list[SavedReview]) -> list[SavedReview]:
    """The oldest first. A browser keeps every save, and a review that was named later replaces its nameless saves."""
    reviews = sorted(reviews, key=lambda review: (review.changed, review.path.stat().st_mtime))
    kept = []
    for place, own in enumerate(reviews):
        if later := [new for new in reviews[place + 1 :] if new.id == own.id and own.reader in ("", new.reader)]:
            note(f"Passed over {own.path}, as {later[-1].path} is a later save of that review.")
        else:
            kept.append(own)
    return kept


def find_pictures(folders: list[Path], reviews: list[SavedReview]) -> dict[Frame, Path]:
    """In the screens that are given, that lie beside a review, or on which it was saved."""
    folders = list(dict.fromkeys([*folders, *(review.path.parent for review in reviews)]))
    pages = [page for folder in folders for page in files_in(folder, "review.html")]
    addresses = [review.page for review in reviews if re.match("file:///[^/]", review.page)]  # none on another machine
    pages += [Path(url2pathname(urlparse(address).path)) for address in addresses]
    wanted = {frame for review in reviews for frame in review.labels}
    pictures: dict[Frame, Path] = {}
    for page in dict.fromkeys(page.resolve() for page in pages if page.is_file()):
        content = read_page(page)
        if "examination" not in content:  # an earlier release's
            continue
        for entry in content["frames"]:
            frame = (content["examination"], entry["position"])
            if frame in wanted and entry["picture"] and (page.parent / entry["picture"]).is_file():
                pictures.setdefault(frame, page.parent / entry["picture"])
    return pictures


def cohens_kappa(pairs: list[tuple[str, str]]) -> float | None:
    """None if both readers gave all frames one and the same class."""
    observed = sum(first == second for first, second in pairs) / len(pairs)
    firsts, seconds = map(Counter, zip(*pairs, strict=True))
    by_chance = sum(firsts[name] * seconds[name] for name in firsts) / len(pairs) ** 2
    return (observed - by_chance) / (1 - by_chance) if by_chance < 1 else None


def say_agreement(votes: dict[Frame, dict[str, Label]]) -> None:
    shared = defaultdict(list)
    for labels in votes.values():
        for first, second in itertools.combinations(sorted(labels), 2):
            shared[first, second].append((labels[first].name, labels[second].name))
    for readers, pairs in sorted(shared.items()):
        kappa = cohens_kappa(pairs)
        same = sum(first == second for first, second in pairs)
        print(f"{' and '.join(readers)} agree on {same:,} of the {len(pairs):,} frames that both labelled.", end=" ")
        print("Cohen's kappa:", "undefined" if kappa is None else f"{kappa:.3f}")


def run(args: argparse.Namespace) -> None:
    folders = [path for path in args.reviews if path.is_dir()]
    files = [path for path in args.reviews if path not in folders]
    files += [file for folder in folders for file in files_in(folder, "*-review*.json")]
    reviews = latest([read_review(file) for file in dict.fromkeys(file.resolve() for file in files)])
    groups = {review.examination: review.group for review in reversed(reviews)}
    votes: dict[Frame, dict[str, Label]] = defaultdict(dict)
    for review in reviews:
        for frame, label in review.labels.items():
            votes[frame][review.reader or str(review.path)] = label
    if not votes:
        raise UserError(f"{some(map(str, args.reviews))} holds no saved review with a label. Press Save on the page.")

    with owning_out(args):
        pictures = find_pictures(folders, reviews)
        if lost := {groups[exam] for exam in {exam for exam, _ in votes} - {exam for exam, _ in pictures}}:
            raise UserError(f"No screen with the pictures of {some(lost)} was found. Add its folder, or the study's.")
        rows: list[list[object]] = []
        missing = []
        for frame, by_reader in sorted(votes.items(), key=lambda vote: (groups[vote[0][0]], vote[0])):
            group = groups[frame[0]]
            first, *others = labels = list(by_reader.values())
            if any(other.name != first.name for other in others):
                answers = "; ".join(f"{reader}: {label.name}" for reader, label in by_reader.items())
                print(f"Left out, as the readers differ: {group}, frame {first.number} ({answers})")
            elif frame not in pictures:
                missing.append(f"{group}, frame {first.number}")
            else:
                name = datasets.relative_name(pictures[frame], args.out.parent.resolve())
                boxes = sorted({box for label in labels for box in label.boxes})
                rows += [[name, first.name, group, *box] for box in boxes]
                if not boxes:
                    rows.append([name, first.name, group, "", "", "", ""])
        say_agreement(votes)
        if not rows:
            raise UserError("No frame is left for the table.")
        datasets.write_table(args.out, ["filename", "label", "group", *datasets.SIDES], rows)

    counts = Counter(str(label) for _, label in {(row[0], row[1]) for row in rows})
    classes = ", ".join(f"{count:,} {label}" for label, count in sorted(counts.items()))
    boxed = sum(row[-1] != "" for row in rows)
    print(f"Wrote {args.out}. Frames: {classes}. Boxes: {boxed:,}. Examinations: {len({row[2] for row in rows}):,}.")
    if missing:
        note(f"Warning: no screen that was found holds these labelled frames: {some(missing)}. Add one that does.")
        sys.exit(EXIT_SKIPPED)
