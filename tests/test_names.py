"""Names as other tools and systems write them: labels in JSON, a Mac's Unicode, absolute paths, and Windows' quotes."""

import unicodedata

import pytest
from support import load, write_csv

from datasets import UserError

NORMAL, POLYP = "정상", "용종"


def as_on_a_mac(text):
    return unicodedata.normalize("NFD", text)


def labelled(folder, labels):
    rows = ([f"{number}.jpg", labels[number % len(labels)]] for number in range(30))
    return write_csv(folder / "t.csv", [["filename", "label"], *rows])


@pytest.mark.parametrize(
    "cell, message",
    [
        ('{"choices": ["polyp", "ulcer"]}', "names several classes"),
        ('["blood","ulcer"]', "names several classes"),
        ("('blood', 'ulcer')", "names several classes"),
        ("['blood' 'ulcer']", "names several classes"),
        ('{"choices": ["polyp"]}', "differ only in how they are written"),
        ("['polyp']", "differ only in how they are written"),
    ],
)
def test_a_list_in_a_label_cell_is_no_class_of_its_own(tmp_path, cell, message):
    with pytest.raises(UserError, match=message):
        load(labelled(tmp_path, ["polyp", "normal", cell]))


def test_brackets_and_apostrophes_alone_make_no_list(tmp_path):
    labels = ["(5, 10] mm", "Barrett's, short", '{"choices": ["polyp"]}']
    assert load(labelled(tmp_path, labels)).classes == labels
