"""A label is what the reader said of a frame, and it is not lost."""

import json
import shlex
import shutil

import numpy as np
from reviewing import BLEEDING, download, frame, labels, press, rendered, verdicts
from support import cli, make_examination, read_json, write_csv

import baselines
import datasets

pytest_plugins = ["browser"]


def test_a_decision_labels_the_best_frame_and_looking_changes_nothing(tmp_path, page):
    page.goto(rendered(tmp_path))
    press(page, "> > a < r")
    assert labels(page) == {64: "B", 70: "normal"}
    press(page, "^ ^ < < Space")
    page.wait_for_function("document.getElementById('place').textContent.startsWith('Frame 64,')")
    page.reload()
    assert labels(page) == {64: "B", 70: "normal"}


def test_marks_say_which_frames_before_or_after_the_decision_and_undo_takes_each_step_back(tmp_path, page):
    page.goto(rendered(tmp_path))
    press(page, "m > Shift+ArrowRight Shift+ArrowRight")
    page.reload()
    assert page.inner_text("#covers") == "A decision labels 3 marked frames: 65–67"
    press(page, "a 2 ^ ^")
    page.locator("#marks button").first.click()  # a frame below the threshold
    assert frame(page) == 58 and labels(page) == {58: "B", 65: "B", 66: "B", 67: "B", 70: "ulcer"}
    press(page, "r u u")
    assert labels(page) == {65: "B", 66: "B", 67: "B", 70: "ulcer"}
    press(page, "u u")
    assert page.inner_text("#left").startswith("3 of 3") and page.inner_text("#covers").endswith("65–67")


def test_a_frame_that_two_findings_show_has_the_label_that_it_was_given_last(tmp_path, page):
    page.goto(rendered(tmp_path))
    press(page, "> > > > > > m a")
    assert labels(page) == {64: "B", 70: "B"}
    press(page, "a ^ ^ < m")
    assert labels(page) == {63: "B", 64: "B", 70: "ulcer"}


def test_a_frame_that_was_never_on_the_screen_gets_no_label(tmp_path, page):
    page.goto(rendered(tmp_path))
    width = page.locator("#lanes").bounding_box()["width"]
    page.click("#lanes", position={"x": width * 12.5 / 100, "y": 5})
    assert frame(page) == 12
    press(page, "a a")
    assert labels(page) == {64: "B"} and verdicts(page)[9] == "accepted"


def test_a_double_click_or_a_held_key_decides_once_and_space_works_only_a_button_reached_by_keys(tmp_path, page):
    page.goto(rendered(tmp_path))
    page.dblclick("#accept")
    press(page, "Space")
    assert page.inner_text("#left").startswith("2 of 3") and "Pause" in page.inner_text("#play")
    page.focus("#reject")
    press(page, "Space")
    assert page.inner_text("#left").startswith("1 of 3")
    for key in ("Enter", "a"):
        press(page, "u u")
        for _ in range(3):
            page.keyboard.down(key)
        page.keyboard.up(key)
        assert page.inner_text("#left").startswith("2 of 3")


def test_the_reader_chooses_among_several_normal_classes(tmp_path, page):
    page.goto(rendered(tmp_path, classes=[BLEEDING, "ulcer", "pylorus", "clean"], normal=["pylorus", "clean"]))
    press(page, "3 r")
    assert labels(page) == {64: "pylorus", 70: "clean"}
    assert verdicts(page) == {64: "rejected", 70: "rejected", 9: "undecided"}


def test_a_page_without_pictures_downloads_its_decisions_by_finding(tmp_path, page):
    page.goto(rendered(tmp_path, pictures=False))
    press(page, "m 2 r")
    rows = download(page, "f")
    assert [list(row.values())[:-1] for row in rows] == [
        ["1", f"'{BLEEDING}", "60", "69", "64", "f64.png", "32", "0.95", "", "relabelled", "ulcer", ""],
        ["2", "ulcer", "70", "72", "70", "f70.png", "35", "0.8", "", "rejected", "normal", ""],
        ["3", f"'{BLEEDING}", "9", "9", "9", "f9.png", "4.5", "0.7", "", "undecided", "", ""],
    ]
    assert "scores alone" in page.inner_text("#stage") and page.is_hidden("#download")


def test_two_tabs_share_their_decisions_and_another_examination_has_none(tmp_path, page):
    page.goto(address := rendered(tmp_path))
    other = page.context.new_page()
    other.goto(address)
    press(other, "a")
    page.wait_for_function("document.getElementById('left').textContent.startsWith('2 of 3')")
    press(page, "v r")
    assert labels(page) == {64: "B", 70: "normal"}
    page.goto(rendered(tmp_path / "another"))
    assert page.inner_text("#left").startswith("3 of 3") and page.title() != "1"


def test_the_pages_command_trains_on_the_download(tmp_path, page, monkeypatch):
    page.goto(rendered(tmp_path))
    press(page, "a r 2")
    with page.expect_download() as started:
        page.click("#download")
    monkeypatch.chdir(tmp_path)
    started.value.save_as(started.value.suggested_filename)
    words = shlex.split(page.text_content("#command"))
    assert words[:2] == ["python", "baselines.py"]
    baselines.main([*words[2:], "--weights", "none", "--image-size", "14", "--run-dir", "run"])
    assert read_json(tmp_path / "run/metrics.json")["classes"] == [BLEEDING, "normal", "ulcer"]


# The page of format 1 stored this for the scores below. It took the peaks at 20 and 36 for one finding, of which the
# reader looked at four frames. They accepted it, and rejected the one at 80.
FORMAT_1 = (
    r'{"labels":{"[\"finding\",10,45]":"finding","[\"finding\",80,80]":null},'
    r'"shown":{"[\"finding\",10,45]":[20,21,22,36],"[\"finding\",80,80]":[80]},'
    r'"history":[["[\"finding\",10,45]",[]],["[\"finding\",80,80]",[]]],"byTime":false,"current":"[\"finding\",80,80]"}'
)


def test_decisions_of_format_1_survive_a_finding_that_is_split_and_invent_no_label(tmp_path, page, capsys):
    scores = np.full(100, 0.01)
    scores[10:46], scores[[20, 36, 80]] = 0.2, (0.9999, 0.999, 0.9)
    rows = [[f"f{number}.png", score] for number, score in enumerate(scores.tolist())]
    table, exam = write_csv(tmp_path / "t.csv", [["filename", "score"], *rows]), make_examination(tmp_path / "exam")
    store = f"cleanendo-review-{datasets.digest(bytes(exam.resolve()) + scores.tobytes()):016x}"

    def visit(*flags):
        shutil.rmtree(tmp_path / "out", ignore_errors=True)
        cli(capsys, "screen", table, exam, "--out", tmp_path / "out", *flags)
        page.goto((tmp_path / "out/review.html").as_uri())

    page.goto(exam.as_uri())  # all pages on a disk share one storage
    page.evaluate("([store, stored]) => localStorage.setItem(store, stored)", [store, FORMAT_1])
    visit("--threshold", 0.15, "--gap", 5)
    assert verdicts(page) == {20: "accepted", 36: "undecided", 80: "rejected"}
    assert labels(page) == {20: "finding", 80: "normal"} and "part of a longer finding" in page.inner_text("#said")

    visit("--threshold", 0.15, "--top", 1)
    assert verdicts(page) == {20: "accepted", 80: "rejected"} and "1 earlier decision" in page.inner_text("#unlisted")

    visit("--threshold", 0.5, "--gap", 5)
    press(page, "u")
    page.reload()
    assert verdicts(page) == {20: "accepted", 36: "undecided", 80: "undecided"}
    assert page.evaluate("(store) => localStorage[store]", store) == FORMAT_1


def test_a_decision_does_not_pass_to_the_frame_that_has_its_number_in_another_numbering(tmp_path, page):
    page.goto(rendered(tmp_path, pictures=False))
    press(page, "a")
    page.goto(rendered(tmp_path, pictures=False, is_numbered_by_name=True))
    assert page.inner_text("#left").startswith("3 of 3")


def store_as_format_1(page, decided, shown):
    by_id = [
        {json.dumps(key, separators=(",", ":")): value for key, value in part.items()} for part in (decided, shown)
    ]
    stored = json.dumps({"labels": by_id[0], "shown": by_id[1], "history": [], "byTime": False, "current": None})
    page.evaluate("(stored) => localStorage.setItem(`cleanendo-review-${data.key}`, stored)", stored)
    page.reload()


def test_a_rejection_does_not_pass_to_a_higher_peak_that_has_joined_its_finding(tmp_path, page):
    page.goto(rendered(tmp_path))
    store_as_format_1(page, {(BLEEDING, 60, 61): None}, {(BLEEDING, 60, 61): [60, 61, 64]})
    assert verdicts(page) == {64: "undecided", 70: "undecided", 9: "undecided", 60: "rejected"}
    assert labels(page) == {60: "normal"}


def test_decisions_of_format_1_survive_on_a_page_without_pictures(tmp_path, page):
    page.goto(rendered(tmp_path, pictures=False))
    store_as_format_1(page, {(BLEEDING, 5, 69): "ulcer", ("ulcer", 70, 72): None}, {})
    assert verdicts(page) == {64: "relabelled", 70: "rejected", 9: "undecided"}
