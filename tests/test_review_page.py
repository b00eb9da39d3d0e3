"""Reading an examination on review.html, in headless Chromium."""

import shutil

import numpy as np
import pytest
import review_page as benchmark
from reviewing import BLEEDING, THREE, download, frame, press, rendered

from datasets import Notice
from evaluation.screening.examination import Section

pytest_plugins = ["browser"]
NOTICES = [
    Notice("threshold", "The threshold rests on few lesions"),
    Notice("flooded", "Over half the frames reach the threshold, so lesions can hide within long findings"),
    Notice("unfamiliar", "{count} frames look unlike what the model trained on, so its scores mean little", count=80),
]
SECTIONS = [Section("stomach", 0, 19, 10.0), Section("small intestine", 20, 89, 35.0), Section("colon", 90, 99, 4.5)]


def click_timeline(page, number, count=100):
    width = page.locator("#lanes").bounding_box()["width"]
    page.click("#lanes", position={"x": width * (number + 0.5) / count, "y": 5})


def test_a_reader_steps_orders_and_plays_in_a_copy_of_the_folder(tmp_path, page):
    rendered(tmp_path)
    page.goto((shutil.move(tmp_path / "out", tmp_path / "moved") / "review.html").as_uri())
    assert page.inner_text("#heading").strip() == f"1. {BLEEDING}"
    assert page.inner_text("#facts") == "Score 0.950 at 0:00:32.0; 10 frames"
    press(page, "> > o")
    assert frame(page) == 66 and page.locator("#list li").first.inner_text().startswith("3. ")
    press(page, "^ Space")
    page.wait_for_function("document.getElementById('place').textContent.startsWith('Frame 11,')")
    page.wait_for_function("document.getElementById('picture').naturalWidth == 64")


def test_a_click_on_the_timeline_opens_the_nearest_frame_that_the_page_has(tmp_path, page):
    page.goto(rendered(tmp_path, [(0, 10, 69, 12, 0.9)]))
    kept = np.array(sorted(int(path.stem[-6:]) for path in (tmp_path / "out/frames").iterdir()))
    for number in (0, 13, 31, 46, 69, 99):
        click_timeline(page, number)
        assert frame(page) == kept[np.abs(kept - number).argmin()]
    assert "no frame there" in page.inner_text("#said")
    assert page.inner_text("#extent").startswith(f"Only {(kept >= 10).sum()} of its 60 frames are shown")


def test_one_frame_in_50000_shows_on_the_timeline_and_one_that_is_left_out_looks_different(tmp_path, page):
    spans = [(0, 12_300, 12_300, 12_300, 0.9), (0, 31_007, 31_007, 31_007, 0.8)]
    page.goto(rendered(tmp_path, spans, 50_000, top=1, pictures=False))
    painted = """() => {
        const canvas = document.querySelector("canvas");
        const row = canvas.getContext("2d").getImageData(0, canvas.height * 0.75, canvas.width, 1).data;
        const solid = [...Array(canvas.width).keys()].filter((x) => row[4 * x + 3] == 255);
        return solid.map((x) => [x / canvas.width, row[4 * x] - row[4 * x + 2]]);
    }"""
    (listed, its_redness), *_, (left_out, redness) = page.evaluate(painted)
    assert (listed, left_out) == pytest.approx((12_300 / 50_000, 31_007 / 50_000), abs=0.003)
    assert its_redness > 100 and redness < 0 and page.is_visible("#legend")
    assert "--top left out 1 more" in page.inner_text("header")
    press(page, "<")
    click_timeline(page, 12_320, 50_000)  # half a pixel off
    assert frame(page) == 12_300 and page.is_hidden("#done")
    press(page, "r")
    assert "not read" in page.inner_text("#done") and "1 finding" in page.inner_text("#done")


@pytest.mark.parametrize("width, height", [(360, 700), (800, 600), (1280, 720)])
def test_the_picture_its_time_and_the_buttons_stay_in_view(tmp_path, page, width, height):
    page.set_viewport_size({"width": width, "height": height})
    page.goto(rendered(tmp_path, classes=["bleeding", "ulcer", "normal"], notices=list(NOTICES), sections=SECTIONS))

    def in_view(*selectors):
        boxes = [page.locator(selector).bounding_box() for selector in selectors]
        return all(box["y"] > -1 and box["y"] + box["height"] < height + 1 for box in boxes)

    assert in_view(".alarm", "#picture", "#place", "#play", "#accept")
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    page.locator("#list li").last.click()
    assert frame(page) == 9 and in_view("#picture", "#place", "#play", "#accept", "#relabel")
    assert page.locator("#picture").bounding_box()["height"] >= 170


def test_the_readers_warnings_are_in_sight_and_the_trainers_are_folded_away(tmp_path, page):
    page.goto(rendered(tmp_path, notices=list(NOTICES)))
    assert page.inner_text(".alarm") == str(NOTICES[2]) and "not a clean examination" in page.inner_text("header")
    assert "Over half" in page.inner_text("body") and "few lesions" not in page.inner_text("body")
    assert page.is_hidden("#command")
    page.focus("summary")
    press(page, "Space")
    assert "few lesions" in page.inner_text("body") and page.is_visible("#command")


def test_a_missing_folder_of_frames_is_explained_and_labels_nothing(tmp_path, page):
    address = rendered(tmp_path)
    shutil.rmtree(tmp_path / "out/frames")
    page.goto(address)
    assert "folder frames/" in page.wait_for_selector("#no-picture").inner_text()
    press(page, "m a")
    assert page.is_disabled("#download") and download(page, "f")[0]["decision"] == "accepted"


def test_rendering_again_mends_a_half_written_folder(tmp_path):
    rendered(tmp_path)
    whole = {path: path.read_bytes() for path in (tmp_path / "out").rglob("*.*")}
    first, second, *_ = sorted((tmp_path / "out/frames").iterdir())
    first.write_bytes(whole[first][:20])
    second.unlink()
    rendered(tmp_path)
    assert {path: path.read_bytes() for path in (tmp_path / "out").rglob("*.*")} == whole


def test_organs_lie_on_the_timeline_and_narrow_the_list(tmp_path, page):
    page.goto(rendered(tmp_path, sections=SECTIONS))
    lanes, band = page.locator("#lanes").bounding_box(), page.locator("#sections span").nth(1).bounding_box()
    assert (band["x"] - lanes["x"], band["width"]) == pytest.approx((0.2 * lanes["width"], 0.7 * lanes["width"]), abs=1)
    assert "small intestine 20 89 0:00:10.0 0:00:35.0" in " ".join(page.inner_text("#transit").split())
    assert [row["organ"] for row in download(page, "f")] == ["small intestine", "small intestine", "stomach"]

    press(page, "g")
    assert frame(page) == 9 and page.locator("#list li").count() == 1 and "stomach" in page.inner_text("#facts")
    press(page, "a")
    assert frame(page) == 9 and page.inner_text("#left") == "2 of 3 left to decide; 0 of 1 in stomach"
    page.click("#organs >> text=small intestine")
    assert frame(page) == 64 and page.locator("#list li").count() == 2 and page.is_disabled("#organs >> text=colon")
    click_timeline(page, 9)
    assert frame(page) == 9 and page.locator("#list li").count() == len(THREE)


def test_a_page_without_findings_does_not_call_the_examination_clean(tmp_path, page):
    page.goto(rendered(tmp_path, [], sections=SECTIONS))
    press(page, "a > d")
    assert page.is_visible("#nothing") and page.is_hidden("#accept") and page.is_visible("#sections")


def test_the_benchmark_opens_its_page(tmp_path, chromium):
    assert benchmark.seconds_to_open(chromium, benchmark.make_page(tmp_path, 300)) > 0
