"""How long the review page of a long examination takes to open in Chromium. See docs/results/speed.md.

    python benchmarks/review_page.py [--frames 50000]

The scores are generated: fourteen classes, with a finding every fifty frames. Every frame is one generated picture.
The time runs from asking for the page until its picture and timeline are painted, in a browser that is already open.
"""

import argparse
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
PAINTED = "document.getElementById('picture').decode().then(() => new Promise(requestAnimationFrame))"


def make_page(folder: Path, count: int) -> Path:
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(count, len(CLASSES))) + 7 * (np.arange(len(CLASSES)) == 0)
    for first in range(0, count, 50):
        logits[first : first + rng.integers(1, 25), rng.integers(1, len(CLASSES))] += rng.uniform(8, 14)
    probabilities = np.exp(logits) / np.exp(logits).sum(1, keepdims=True)
    rows = [[f"{number}.jpg", *row] for number, row in enumerate(probabilities.tolist())]
    datasets.write_table(folder / "scores.csv", ["filename", *(f"p_{name}" for name in CLASSES)], rows)
    (folder / "exam").mkdir()
    Image.fromarray(datasets.demo_image(0)[0]).resize((512, 512)).save(folder / "picture.jpg")
    for name, *_ in rows:
        (folder / "exam" / name).symlink_to(folder / "picture.jpg")
    evaluate.main(["screen", f"{folder}/scores.csv", f"{folder}/exam", "--out", f"{folder}/out", "--fps", "2"])
    return folder / "out/review.html"


def seconds_to_open(browser: Any, path: Path) -> float:
    page = browser.new_page()
    began = time.perf_counter()
    page.goto(path.as_uri())
    page.evaluate(PAINTED)
    seconds = time.perf_counter() - began
    page.close()
    return seconds


def main() -> None:
    from playwright.sync_api import sync_playwright

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--frames", type=int, default=50_000)
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as driver:
        path = make_page(Path(scratch), parser.parse_args().frames)
        browser = driver.chromium.launch(executable_path=shutil.which("chromium") or shutil.which("google-chrome"))
        times = [seconds_to_open(browser, path) for _ in range(5)]
        print(f"{path.stat().st_size / 1e6:.2f} MB. It opens in {statistics.median(times):.2f} s, the median of five")
        print(f"The slowest took {max(times):.2f} s")


if __name__ == "__main__":
    main()
