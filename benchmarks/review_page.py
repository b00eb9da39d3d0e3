"""What the review page of a long examination costs, with and without --all-frames. See docs/results/speed.md.

    python benchmarks/review_page.py [--frames 50000] [--picture FILE]

The scores are generated: fourteen classes, with a finding every fifty frames. They are given as a table, so no model
runs. They are screened beside a folder of JPEGs, and beside an H.264 video. Every frame is one picture, which is
generated unless you give one. In the video it moves a little at each frame.
The time to open runs from asking for the page until its picture is painted, in a browser that is already open.
"""

import argparse
import contextlib
import io
import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import datasets  # noqa: E402
import evaluate  # noqa: E402

CLASSES = ["normal", *(f"lesion {number}" for number in range(1, 14))]
SIDE = 336  # pixels, as in Kvasir-Capsule
OPENINGS = 5
HEADER = """\
| Examination | `--all-frames` | Pictures | Their MB | The page's MB | Seconds to screen | To open: median, slowest |
|---|---|---|---|---|---|---|"""
PAINTED = "document.getElementById('picture').decode().then(() => new Promise(requestAnimationFrame))"


def make_examination(folder: Path, count: int, picture: Path | None = None) -> None:
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(count, len(CLASSES))) + 7 * (np.arange(len(CLASSES)) == 0)
    for first in range(0, count, 50):
        logits[first : first + rng.integers(1, 25), rng.integers(1, len(CLASSES))] += rng.uniform(8, 14)
    probabilities = np.exp(logits) / np.exp(logits).sum(1, keepdims=True)
    rows = [[f"{number}.jpg", *row] for number, row in enumerate(probabilities.tolist())]
    datasets.write_table(folder / "scores.csv", ["filename", *(f"p_{name}" for name in CLASSES)], rows)
    (folder / "exam").mkdir()
    image = datasets.open_image(picture) if picture else Image.fromarray(datasets.demo_image(0)[0])
    image.resize((SIDE, SIDE)).save(folder / "picture.jpg", quality=95)
    for name, *_ in rows:
        (folder / "exam" / name).symlink_to(folder / "picture.jpg")


def make_video(folder: Path, count: int) -> None:
    import av

    pixels = np.asarray(Image.open(folder / "picture.jpg"))
    with av.open(str(folder / "exam.mp4"), "w") as container:
        stream = container.add_stream("libx264", rate=25, options={"preset": "ultrafast", "g": "250"})
        stream.width, stream.height = SIDE, SIDE
        for number in range(count):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.roll(pixels, number, axis=1), format="rgb24")))
        container.mux(stream.encode())


def seconds_to_screen(folder: Path, exam: str, out: Path, *flags: str) -> float:
    began = time.perf_counter()
    with contextlib.redirect_stdout(io.StringIO()):
        evaluate.main(["screen", f"{folder}/scores.csv", f"{folder}/{exam}", "--out", str(out), "--fps", "2", *flags])
    return time.perf_counter() - began


def seconds_to_open(browser: Any, path: Path) -> float:
    page = browser.new_page()
    began = time.perf_counter()
    page.goto(path.as_uri())
    page.evaluate(PAINTED)
    seconds = time.perf_counter() - began
    page.close()
    return seconds


def measure(browser: Any, folder: Path, exam: str, all_frames: bool) -> list[str]:
    """The table's cells, from the pictures on."""
    out = folder / "out"
    flags = ["--all-frames"] if all_frames else []
    seconds = seconds_to_screen(folder, exam, out, *flags)
    sizes = [path.stat().st_size for path in (out / "frames").iterdir()]
    page = out / "review.html"
    page_size = page.stat().st_size
    times = [seconds_to_open(browser, page) for _ in range(OPENINGS)]
    shutil.rmtree(out)
    return [
        f"{len(sizes):,}",
        f"{sum(sizes) / 1e6:,.0f}",
        f"{page_size / 1e6:.1f}",
        f"{seconds:.0f}",
        f"{statistics.median(times):.2f}, {max(times):.2f}",
    ]


def print_table(browser: Any, folder: Path) -> None:
    print(HEADER)
    for kind, exam in {"A folder of JPEGs": "exam", "A video": "exam.mp4"}.items():
        for all_frames in (False, True):
            cells = [kind, "Yes" if all_frames else "No", *measure(browser, folder, exam, all_frames)]
            print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    from playwright.sync_api import sync_playwright

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--frames", type=int, default=50_000)
    parser.add_argument("--picture", type=Path, help="a real frame, for real file sizes")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as driver:
        folder = Path(scratch)
        make_examination(folder, args.frames, args.picture)
        make_video(folder, args.frames)
        browser = driver.chromium.launch(executable_path=shutil.which("chromium") or shutil.which("google-chrome"))
        print_table(browser, folder)


if __name__ == "__main__":
    main()
