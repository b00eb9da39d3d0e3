"""Which examinations are a fair test of the model. The others are screened, but not counted against the truth."""

from collections import defaultdict

from .metrics import Screened

LEARNED = {"seen", "seen_group", "seen_image", "seen_by_folds"}  # kinds of notices, from a screen or from `predict`


def names_of_one(screened: dict[str, Screened]) -> dict[str, list[str]]:
    """For each examination, all the names under which it stands, in their order."""
    names = defaultdict(set)
    for name, own in screened.items():
        for identity in own.identities:
            names[identity].add(name)
    return {name: sorted({name}.union(*(names[each] for each in own.identities))) for name, own in screened.items()}


def not_counted(screened: dict[str, Screened], allow_leaks: bool) -> dict[str, str]:
    """The cause for each. One recording counts once, under the first of its names."""
    learned = {name for name, own in screened.items() if own.kinds & LEARNED}
    causes = {}
    for name, names in sorted(names_of_one(screened).items()):
        if learned.intersection(names) and not allow_leaks:
            causes[name] = "trained on"
        elif name != names[0]:
            causes[name] = f"a copy of {names[0]}"
    return causes
