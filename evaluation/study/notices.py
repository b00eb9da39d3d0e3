"""The examinations' warnings, gathered so that each stands once."""

import re
from collections import defaultdict

from .. import Notice
from .metrics import Screened

Alike = dict[str, Notice]  # warnings that differ only in their numbers and names, by their examinations


def alike_notices(screened: dict[str, Screened]) -> list[Alike]:
    alike: dict[tuple[str, str], Alike] = defaultdict(dict)
    for name, own in screened.items():
        for notice in own.metrics.notices:
            alike[notice.kind, re.sub(r"[\d.,]+", "", notice.text)].setdefault(name, notice)
    return list(alike.values())


def is_of_all(notices: Alike, examinations: int) -> bool:
    return len(notices) == examinations and len(set(notices.values())) == 1


def gather_notices(screened: dict[str, Screened]) -> list[Notice]:
    """One that is not the same for all is given for the first, with the names of the others."""
    gathered = []
    for notices in alike_notices(screened):
        (name, first), *others = notices.items()
        if is_of_all(notices, len(screened)):
            gathered.append(first)
        else:
            text = f"In {name}: {str(first)[:-1]}"
            if others:
                text += ". Likewise in"
            gathered.append(Notice.about(first.kind, text, dict(others)))
    return gathered
