"""What decoding makes of a SIMULATED model of organs, and what a real one costs. See docs/results/screening.md.

    python benchmarks/organs.py                        # on Galar's timelines
    python benchmarks/organs.py --cost runs/probe      # a model trained on bleeding.csv stands in for one of organs

The simulated model is wrong on a fifth of the frames, in bursts of 1 to 50 that each name one wrong organ. It gives its
answer 0.9, right or wrong.
"""

import argparse
import contextlib
import io
import itertools
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image
from real_data import REAL_DATA
from timelines import read_timelines

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import evaluate  # noqa: E402
from evaluation.results.normal import ORGANS  # noqa: E402
from evaluation.screening.organs import reach_notices, sampled_path, viterbi_path  # noqa: E402
from evaluation.screening.truth import Lesion  # noqa: E402

WRONG, LONGEST_BURST, CONFIDENCE = 0.2, 50, 0.9
BORDERS = ("small intestine", "colon")


def true_organs(timeline: list[Lesion]) -> np.ndarray:
    """Of the frames that have one."""
    organs = np.full(max(run.last for run in timeline) + 1, -1)
    for first, last, label in timeline:
        if label in ORGANS:
            organs[first : last + 1] = ORGANS.index(label)
    return organs[organs >= 0]


def simulate(truth: np.ndarray, rng: np.random.Generator, neighbours_only: bool) -> np.ndarray:
    """[frames, ORGANS]. Errors that name a neighbouring organ are the harder ones, as they can move a border."""
    answers, start = truth.copy(), 0
    mean_between = (1 + LONGEST_BURST) / 2 * (1 - WRONG) / WRONG
    while (start := start + rng.geometric(1 / mean_between)) < len(truth):
        burst = slice(start, start := start + rng.integers(1, LONGEST_BURST + 1))
        if neighbours_only:
            step = rng.choice([-1, 1])
            answers[burst] += np.where(np.isin(truth[burst] + step, range(len(ORGANS))), step, -step)
        else:
            answers[burst] = (truth[burst] + rng.integers(1, len(ORGANS))) % len(ORGANS)
    return np.where(answers[:, None] == np.arange(len(ORGANS)), CONFIDENCE, (1 - CONFIDENCE) / (len(ORGANS) - 1))


def from_every_tenth(probabilities: np.ndarray) -> np.ndarray:
    """As for a model, which is asked for some frames only."""
    return sampled_path(len(probabilities), {}, lambda rows: {row: probabilities[row] for row in rows})


def decoding(truths: list[np.ndarray], neighbours_only: bool) -> None:
    rng = np.random.default_rng(0)
    simulated = [simulate(truth, rng, neighbours_only) for truth in truths]
    print(f"Errors name {'a neighbouring' if neighbours_only else 'any other'} organ")
    ways = {"undecoded": lambda p: p.argmax(1), "every frame": viterbi_path, "every tenth": from_every_tenth}
    for name, decode in ways.items():
        pairs = list(zip(truths, map(decode, simulated), strict=True))
        print(f"  {name}: {np.mean(np.concatenate([truth == path for truth, path in pairs])):.2%} of frames right")
        for organ in BORDERS if name != "undecoded" else []:
            place = ORGANS.index(organ)
            entering = [(truth, path) for truth, path in pairs if truth[0] < place <= truth.max()]
            errors = [abs((path < place).sum() - np.argmax(truth >= place)) for truth, path in entering]
            median, most, largest = np.percentile(errors, [50, 90, 100])
            print(f"    first frame of the {organ}, in {len(errors)}: off by {median:g} (median), ", end="")
            print(f"{most:.0f} (90th percentile), {largest:g} (most)")
        for reaches in (True, False) if name != "undecoded" else []:
            said = [reach_notices(path, list(ORGANS)) for truth, path in pairs if (truth[-1] == 4) == reaches]
            kinds = [notice.kind for notices in said for notice in notices]
            counts = ", ".join(f"{kinds.count(kind)} {kind}" for kind in ("not_reached", "barely_reached"))
            print(f"    of {len(said)} that {'end' if reaches else 'do not end'} in the colon: {counts}")


def cost(model: Path, frames: int) -> None:
    """A 336 px video of normal and then of bleeding frames, so that there is a border. The better of two runs each."""
    import av

    files = [sorted((REAL_DATA / "bleeding" / label).iterdir()) for label in ("normal", "bleeding")]
    with tempfile.TemporaryDirectory() as scratch:
        video, seconds = Path(scratch, "exam.mp4"), {False: [], True: []}
        with av.open(video, "w") as container:
            stream = container.add_stream("libx264", 5, width=336, height=336, options={"preset": "veryfast"})
            for file in (file for own in files for file in itertools.islice(itertools.cycle(own), frames // 2)):
                container.mux(stream.encode(av.VideoFrame.from_image(Image.open(file).resize((336, 336)))))
            container.mux(stream.encode())
        for turn, has_organs in enumerate([False, True] * 2):
            words = ["screen", model, video, "--out", Path(scratch, str(turn))]
            words += ["--organs", model, "--organ-order", "normal,bleeding"] * has_organs
            began = time.monotonic()
            with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
                evaluate.main(list(map(str, words)))
            seconds[has_organs].append(time.monotonic() - began)
    without, with_organs = min(seconds[False]), min(seconds[True])
    print(
        f"{frames:,} frames: {without:.1f} s, and {with_organs:.1f} s with --organs: {with_organs / without - 1:+.0%}"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cost", type=Path, metavar="MODEL")
    parser.add_argument("--frames", type=int, default=4000, help="of the video for --cost")
    args = parser.parse_args()
    if args.cost:
        cost(args.cost, args.frames)
    for neighbours_only in () if args.cost else (False, True):
        decoding(list(map(true_organs, read_timelines().values())), neighbours_only)
