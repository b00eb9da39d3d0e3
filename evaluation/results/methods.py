"""For `compare --by`: the rows of a comparison as methods, each with a row for every value of one setting."""

import os
import re
from collections import Counter
from collections.abc import Sequence

from .. import UserError, some
from .comparison import Row
from .runs import NO_SETTINGS, differences, read_settings

Value = float | str | None


def config_of(row: Row) -> dict:
    return row.results[0].config


def value_of(row: Row, setting: str) -> Value:
    """None where it has no such setting. Every C-Mixup run stores `steps`, but only the step scheduler reads them."""
    config = config_of(row)
    has_steps = config.get("scheduler", "step") == "step" and not config.get("no_mixup")
    if (value := config.get(setting)) is None or (setting == "steps" and not has_steps):
        return None
    return value if type(value) in (int, float) else str(value)


def value_order(value: Value) -> tuple[bool, Value]:
    """Numbers come before words."""
    return isinstance(value, str), value


def value_text(value: Value) -> str:
    return "–" if value is None else value if isinstance(value, str) else f"{value:g}"


def other_settings(one: Row, other: Row, setting: str) -> set[str]:
    """In which they differ. One that neither command names has followed from `setting`, as a network's size may."""
    ours = read_settings(one.results[0])
    theirs = read_settings(other.results[0])
    found = differences(ours, theirs) & (ours.typed | theirs.typed | {"script", "code"})
    if config_of(one).get("preset") != config_of(other).get("preset"):
        found.add("preset")
    return found - {setting}


def common_name(names: Sequence[str]) -> str:
    """The words with which they all begin: `c-mixup` for `c-mixup-2-steps` and `c-mixup-4-steps`."""
    shared = os.path.commonprefix([re.findall(r"\w+|\W", name) for name in names])
    name = "".join(shared).rstrip(" (,-_=") or names[0]
    return name + ")" * (name.count("(") - name.count(")"))


def sort_into_methods(rows: Sequence[Row], setting: str) -> list[list[Row]]:
    """Runs are one method if they differ in nothing else, and either share a name or each have a name of their own."""
    uses = Counter(config_of(row).get("name") for row in rows)
    may_vary = {"epochs"} if setting == "label_fraction" else set()  # so that each share gets as many steps

    def belongs(row: Row, method: list[Row]) -> bool:
        values = [own.value for own in method]
        if row.value in values or None in (row.value, *values):
            return False
        name = config_of(row)["name"]
        its_name = config_of(method[0])["name"]
        is_named_alike = name == its_name or uses[name] == uses[its_name] == 1
        return is_named_alike and other_settings(row, method[0], setting) <= may_vary

    methods: list[list[Row]] = []
    for row in rows:
        if method := next((method for method in methods if belongs(row, method)), None):
            method.append(row)
        else:
            methods.append([row])
    return [sorted(method, key=lambda row: value_order(row.value)) for method in methods]


def name_methods(methods: list[list[Row]], setting: str) -> None:
    """Each row takes its method's name. Methods of one name keep the words in which their first rows' names differ."""
    names = [common_name([config_of(row).get("name", row.name) for row in method]) for method in methods]
    for method, name in zip(methods, names, strict=True):
        if names.count(name) > 1:
            own = re.escape(f"{setting}={config_of(method[0]).get(setting)}")
            name = re.sub(rf" \({own}\)|(?<=\(){own}, |, {own}(?=[,)])", "", method[0].name)
        for row in method:
            row.name = name


def by_method(rows: Sequence[Row], setting: str) -> list[list[Row]]:
    """It gives each row its value and its method's name."""
    for row in rows:
        row.value = value_of(row, setting)
    if setting in NO_SETTINGS - {"preset"} or all(row.value is None for row in rows):
        runs = [read_settings(row.results[0]) for row in rows if config_of(row)]
        varied = set[str]().union(*(differences(run, runs[0]) & run.typed for run in runs))
        hint = f" They differ in {some(varied, 20)}." if varied else ""
        raise UserError(f"--by {setting} is no setting of these runs. Give a training flag's name.{hint}")
    methods = sort_into_methods(rows, setting)
    name_methods(methods, setting)
    return methods


def is_paired_by_value(methods: list[list[Row]]) -> bool:
    """Whether each value has a control of its own, in the first method. If not, the first row is everyone's."""
    first, *others = ({row.value for row in method} for method in methods)
    return len(first) > 1 and bool(first & set[Value]().union(*others))


def controls_of(methods: list[list[Row]]) -> list[Row | None]:
    """Each row's, in the order of the methods."""
    rows = [row for method in methods for row in method]
    if not is_paired_by_value(methods):
        return [rows[0]] * len(rows)
    first = {row.value: row for row in methods[0]}
    return [first.get(row.value) for row in rows]
