"""The docs agree with the parsers, and their links lead somewhere."""

import importlib
import re
import shlex

import pytest
from support import ROOT, TINY

import evaluate

DOCS = {path: path.read_text("utf-8") for path in [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]}
REFERENCE = ROOT / "docs/reference"
PARSERS = {  # each reference page's module, and the words before its flags
    "baselines.md": ("baselines", []),
    "cmixup.md": ("cmixup_simsiam", []),
    "vit.md": ("vit_pool_capsule", []),
    "data.md": ("datasets", ["show"]),
    **{f"{name}.md": ("evaluate", [name]) for name in evaluate.COMMANDS},
}


def prose(path):
    return re.sub(r"(?ms)^```.*?^```", "", DOCS[path])


def anchors(path):
    headings = re.findall(r"(?m)^#+ (.*)", prose(path))
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def flags_in(text):
    return set(re.findall(r"--[\w-]+", text))


def flags_section(page):
    return re.search(r"(?ms)^## Flags$(.*?)(?=^## |\Z)", prose(REFERENCE / page))[1]


def flags_with_a_row(text):
    return flags_in(" ".join(re.findall(r"(?m)^\| (`--[^|]*)\|", text)))


def parser_flags(page, capsys):
    module, words = PARSERS[page]
    with pytest.raises(SystemExit):
        importlib.import_module(module).main([*words, "--help"])
    return set(re.findall(r"(?m)^  (--[\w-]+)", capsys.readouterr().out))


def documented_commands(pattern):
    """The groups of each match, in a code block or in a table's cell."""
    text = "\n".join(DOCS.values()).replace("\\\n", " ")
    return sorted(set(re.findall(pattern, text)))


def test_every_relative_link_and_anchor_resolves():
    for page in DOCS:
        for link in re.findall(r"\]\((?!\w+:)([^)]*)\)", prose(page)):
            target, _, anchor = link.partition("#")
            path = (page.parent / target).resolve() if target else page
            assert path.exists(), (page, link)
            assert not anchor or anchor in anchors(path), (page, link)


@pytest.mark.parametrize("page", PARSERS)
def test_a_reference_page_has_every_flag_of_its_parser_and_no_other(page, capsys):
    """Outside its table, the section may link to shared flags, as in "It takes the [data flags](data.md#flags)"."""
    section = flags_section(page)
    shared = re.findall(r"\]\(([\w-]+\.md)#flags\)", re.sub(r"(?m)^\|.*", "", section))
    documented = flags_in(section).union(*(flags_with_a_row(flags_section(other)) for other in shared))
    flags = parser_flags(page, capsys)
    assert flags and flags - documented == set()
    assert flags_with_a_row(section) - flags == set()


def test_no_table_has_a_row_for_a_flag_that_is_gone(capsys):
    flags = set().union(*(parser_flags(page, capsys) for page in PARSERS))
    assert flags_with_a_row("\n".join(DOCS.values())) - flags == set()


def test_every_training_command_parses():
    commands = documented_commands(rf"\b({'|'.join(TINY)})(?:\.py)?( +--[^`#\n|]*)")
    assert len(commands) > 40
    for script, flags in commands:
        words = shlex.split(flags)
        if "--data" not in words:
            words += ["--data", "labels.csv"]
        assert importlib.import_module(script).parse_args(words).name, flags


def test_every_command_of_evaluate_parses():
    commands = documented_commands(r"(?m)^python evaluate\.py ([^#>\n]*)")
    assert len(commands) > 20
    for command in commands:
        assert evaluate.parse_args(shlex.split(command)).command
