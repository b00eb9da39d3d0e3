"""review.html in headless Chromium."""

import shlex
import shutil

import pytest
from support import cli, make_examination, read_csv, read_json, write_csv

import baselines

pytest_plugins = ["browser"]
BLEEDING = '=<img src=x onerror="document.title=1"></script>'


def screened(folder, capsys, *flags):
    """Three findings: frames 60 to 69 with their peak at 64, an ulcer from 70 to 72, and frame 9."""
    exam = make_examination(folder / "exam")
    p = {
        9: (0.7, 0),
        **dict.fromkeys(range(60, 70), (0.85, 0)),
        64: (0.95, 0),
        **dict.fromkeys(range(70, 73), (0, 0.8)),
    }
    rows = [[f"f{i}.png", *p.get(i, (0, 0)), 1 - sum(p.get(i, (0, 0)))] for i in range(100)]
    table = write_csv(folder / "frames.csv", [["filename", f"p_{BLEEDING}", "p_ulcer", "p_normal"], *rows])
    cli(capsys, "screen", table, exam, "--out", folder / "out", "--fps", 2, *flags)
    return (folder / "out/review.html").as_uri()


def press(page, *keys):
    for key in keys:
        page.evaluate("document.getElementById('picture').decode().then(() => new Promise(requestAnimationFrame))")
        page.keyboard.press(key)


def test_a_reader_steps_decides_reloads_downloads_and_trains(tmp_path, capsys, page, monkeypatch):
    page.goto(screened(tmp_path, capsys))
    assert page.inner_text(
        "#heading"
    ).strip() == f"1. {BLEEDING}" and "0.950 at 0:00:32.0; 10 frames" in page.inner_text("#facts")
    press(page, "ArrowRight", "ArrowRight")
    assert page.inner_text("#place").startswith("Frame 66")
    press(page, "a", "ArrowLeft", "a", "u")  # frame 69 is shown beside the ulcer, but is none of it
    assert page.inner_text("#left").startswith("2 of 3") and "ulcer" in page.inner_text("#heading")
    press(page, "r", "2")
    page.reload()
    assert page.inner_text("#left").startswith("0 of 3")
    with page.expect_download() as download:
        press(page, "d")
    monkeypatch.chdir(tmp_path)
    download.value.save_as(download.value.suggested_filename)
    rows = read_csv(tmp_path / download.value.suggested_filename)
    wanted = {**dict.fromkeys((64, 65, 66), f"'{BLEEDING}"), 70: "normal", 9: "ulcer"}
    assert {int(row["filename"][-10:-4]): row["label"] for row in rows} == wanted and len(
        {r["group"] for r in rows}
    ) == 1

    words = shlex.split(page.inner_text("#command"))
    assert words[:2] == ["python", "baselines.py"] and {"--split", "none", "--image-root"} <= set(words)
    baselines.main([*words[2:], "--weights", "none", "--image-size", "14", "--run-dir", "run"])
    assert read_json(tmp_path / "run/metrics.json")["classes"] == [BLEEDING, "normal", "ulcer"]

    page.goto(screened(tmp_path / "another", capsys))
    assert page.inner_text("#left").startswith("3 of 3") and page.title() != "1"


def test_the_timeline_order_and_playing_work_in_a_narrow_window_and_in_a_copy(tmp_path, capsys, page):
    screened(tmp_path, capsys)
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto((shutil.move(tmp_path / "out", tmp_path / "moved") / "review.html").as_uri())
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    page.locator(".lane").first.click(position={"x": 30, "y": 20})
    assert page.inner_text("#place").startswith("Frame 9,")
    press(page, "o", "Space")
    assert page.locator("#list li").first.inner_text().startswith("3. ")
    page.wait_for_function("document.getElementById('place').textContent.startsWith('Frame 11,')")
    assert page.evaluate("document.getElementById('picture').naturalWidth") == 64


def test_one_frame_in_50000_shows_on_the_timeline_and_what_is_left_out_is_said(tmp_path, capsys, page):
    rows = [[f"{i}.jpg", {123: 0.9, 31_007: 0.8}.get(i, 0.01)] for i in range(50_000)]
    cli(
        capsys,
        "screen",
        write_csv(tmp_path / "t.csv", [["filename", "score"], *rows]),
        "--out",
        tmp_path / "out",
        "--top",
        1,
    )
    page.goto((tmp_path / "out/review.html").as_uri())
    painted = """() => {
        const canvas = document.querySelector("canvas");
        const row = canvas.getContext("2d").getImageData(0, canvas.height * 0.75, canvas.width, 1).data;
        return [...Array(canvas.width).keys()].filter((x) => row[4 * x + 3]).map((x) => x / canvas.width);
    }"""
    assert max(page.evaluate(painted)) == pytest.approx(31_007 / 50_000, abs=0.003)
    assert "--top left out 1 more" in page.inner_text("header") and "not a clean examination" in page.inner_text(
        "header"
    )
