"""Names as other tools and systems write them: labels in JSON, a Mac's Unicode, absolute paths, and Windows' quotes."""

import shlex
import sys
import unicodedata

import pytest
from support import VIT, audit, cli, load, read_csv, read_json, save_image, touch, train, write_csv

import datasets
from datasets import UserError
from evaluation.results.normal import normal_classes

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


def test_both_codings_of_a_name_are_one_class_and_one_group(tmp_path):
    codings = [str, as_on_a_mac]
    rows = (
        [f"{n}.jpg", codings[n % 2]([NORMAL, POLYP][n % 3 > 0]), codings[n % 2](f"환자{n // 6}")] for n in range(60)
    )
    table = write_csv(tmp_path / "t.csv", [["filename", "label", "group"], *rows])
    data = load(table, "--classes", f"{NORMAL},{POLYP}")
    assert len(data.classes) == 2 and len(data.records) == 60 and len({r.group for r in data.records}) == 10
    assert normal_classes([as_on_a_mac(POLYP), as_on_a_mac(NORMAL)], NORMAL) == [as_on_a_mac(NORMAL)]


def test_a_macs_folders_agree_with_typed_tables_and_flags(tmp_path, capsys):
    rows = [[f"{[NORMAL, POLYP][n % 2]}/사진{n}.png", [NORMAL, POLYP][n % 2], "a"] for n in range(30)]
    for number, (name, _, _) in enumerate(rows):
        folder, file = name.split("/")
        save_image(tmp_path / "data" / as_on_a_mac(folder) / file, number, channel=number % 2)
    table = write_csv(tmp_path / "data/t.csv", [["filename", "label", "site"], *rows])
    run = train(VIT, tmp_path / "data", tmp_path / "run", "--epochs", 1)
    cli(capsys, "predict", run, table, "--labeled", "--label-map", f"{POLYP}=polyp", "--out", tmp_path / "p.csv")
    assert [row["label"] for row in read_csv(tmp_path / "p.csv")].count("polyp") == 15
    cli(capsys, "embed", run, table, "--out", tmp_path / "e.npz")
    flags = ["--normal", NORMAL, "--truth", table, "--top", 1, "--as-one"]
    cli(capsys, "screen", run, tmp_path / "data", *flags, "--out", tmp_path / "out")
    assert read_json(tmp_path / "out/metrics.json")["lesions"] == 1
    sides = ([name, label, "test" if n < 6 else "train"] for n, (name, label, _) in enumerate(rows))
    split = write_csv(tmp_path / "split.csv", [["filename", "label", "split"], *sides])
    assert len(load(tmp_path / "data", "--split", split).subset("test")) == 6


@pytest.mark.parametrize("name", ["/data/upload/3/a.jpg", "D:\\x\\a.jpg", "\\\\server\\x\\a.jpg"])
def test_absolute_names_are_said_to_be_so(tmp_path, name):
    with pytest.raises(UserError, match="are absolute, so --image-root"):
        datasets.check_root(touch(tmp_path, ["a.jpg"]), [datasets.clean_filename(name)])


@pytest.fixture
def marked(tmp_path):
    rows = ([f"{n // 3}/{n}.jpg", n % 2, 0, int(n % 3 == 0)] for n in range(30))
    return write_csv(tmp_path / "t.csv", [["filename", "ulcer", "polyp", "Crohn's ulcer"], *rows])


def test_a_label_column_that_is_missing_or_holds_no_1_is_named(marked):
    with pytest.raises(UserError, match="--label-columns names polip, but"):
        load(marked, "--label-columns", "ulcer,polip")
    notices = load(marked, "--label-columns", "ulcer,polyp").notices
    assert (notices[0].kind, notices[0].names) == ("empty_columns", ("polyp",))


def test_advice_can_be_pasted_on_linux_and_on_windows(marked, monkeypatch):
    def advice():
        with pytest.raises(UserError) as refused:
            audit(marked)
        return str(refused.value).partition("of these: ")[2]

    assert load(marked, *shlex.split(advice())).classes == ["Crohn's ulcer", "normal", "ulcer"]
    monkeypatch.setattr(sys, "platform", "win32")
    assert advice() == '--label-columns "ulcer,polyp,Crohn\'s ulcer" --layout "{group}/*"'


@pytest.mark.parametrize("suffix", [".dcm", ""])
@pytest.mark.parametrize("given", ["folder", "table"])
def test_training_on_dicom_says_how_to_get_frames(tmp_path, suffix, given):
    rows = [[f"{label}/IM{n}{suffix}", label] for label in "ab" for n in range(10)]
    for name, _ in rows:
        (touch(tmp_path / "dicom", [name]) / name).write_bytes(b"\0" * 128 + b"DICM\xff")
    table = write_csv(tmp_path / "dicom/t.csv", [["filename", "label"], *rows])
    data = {"folder": table.parent, "table": table}[given]
    with pytest.raises(UserError, match="DICOM.*docs/reference/dicom.md"):
        train(VIT, data, tmp_path / "run")
