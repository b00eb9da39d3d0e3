"""What `compress` gains and loses with the strong preset. See docs/results/compression.md.

    python benchmarks/compress.py [accuracy speed] [--held 0 1 2 3 4] [--amp bf16]

For each number in --held, that fold's test groups are held out of everything. Five folds are trained on the rest,
calibrated and compressed. What is finished is kept in --runs.
"""

import argparse
import contextlib
import io
import itertools
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
from real_data import REAL_DATA

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import baselines  # noqa: E402
import datasets  # noqa: E402
import evaluate  # noqa: E402
from evaluation.model.classifier import Classifier  # noqa: E402
from evaluation.model.compression import fitting, precision  # noqa: E402
from evaluation.model.loading import load_model  # noqa: E402
from evaluation.screening import steps  # noqa: E402

BLEEDING = REAL_DATA / "bleeding.csv"


def quietly(main: Any, *words: Any) -> None:
    with contextlib.redirect_stdout(io.StringIO()):
        main(list(map(str, words)))


def prepare(args: argparse.Namespace, held: int) -> tuple[Path, Path, list[datasets.Record]]:
    """The calibrated folds, their compressed model, and the frames that neither has seen."""
    records = datasets.find(str(BLEEDING)).records
    parts = datasets.stratified_group_kfold(records, True, [1 / datasets.FOLDS] * datasets.FOLDS, 0)
    table, run = args.runs / f"without-{held}.csv", args.runs / f"strong-{held}"
    folds, fast = args.runs / f"folds-{held}.pt", args.runs / f"fast-{held}.pt"
    if not (run / "metrics.json").exists():
        rows = ([r.filename, r.label, r.group] for r, part in zip(records, parts, strict=True) if part != held)
        datasets.write_table(table, ["filename", "label", "group"], rows)
        flags = ["--preset", "strong", "--weights", args.weights, "--amp", args.amp, "--fold", "all", "--resume"]
        quietly(baselines.main, "--data", table, "--image-root", REAL_DATA, "--run-dir", run, *flags)
    if not folds.exists():
        quietly(evaluate.main, "calibrate", run, "--out", folds)
    if not fast.exists():
        evaluate.main(["compress", str(folds), "--out", str(fast), "--device", args.device])
    return folds, fast, [record for record, part in zip(records, parts, strict=True) if part == held]


def ways(folds: Path, fast: Path, device: str) -> Iterator[tuple[str, Classifier]]:
    """Each step of compressing on its own, and then all together, in each arithmetic that this processor has."""
    yield "five folds", load_model(folds, device=device)
    best = precision.fastest(torch.device(device))
    kinds = {"bf16": ["fp32", "int8", "bf16"], "int8": ["fp32", "int8"], "fp32": ["fp32"]}[best]
    for name, kind in [("mean weights", "fp32"), ("low resolution", "fp32"), *(("cascade", kind) for kind in kinds)]:
        model: Any = load_model(fast, device=device)
        model.precision = kind
        if name == "mean weights":
            model.small = None
        if name == "low resolution":
            model.compression.stage.margin = -1
        yield f"{name}, {kind}", model


def accuracy(args: argparse.Namespace) -> None:
    found: dict[str, list[np.ndarray]] = defaultdict(list)
    for held in args.held:
        folds, fast, records = prepare(args, held)
        is_lesion = np.array([record.label == "bleeding" for record in records])
        for name, model in ways(folds, fast, args.device):
            images = np.stack([datasets.decode(REAL_DATA / record.filename, model.size) for record in records])
            p = fitting.timed_probabilities(model, torch.from_numpy(images))[0]
            is_right, flagged = (p.argmax(1) == model.classes.index("bleeding")) == is_lesion, fitting.flags(model, p)
            passed = getattr(model, "escalated", 0) / max(1, getattr(model, "frames", 0)) * len(p)
            counts = [is_right.sum(), flagged[is_lesion].sum(), (~flagged[~is_lesion]).sum(), passed]
            found[name].append(np.array([counts, [len(p), is_lesion.sum(), (~is_lesion).sum(), len(p)]]))
    for name, each in found.items():
        counts, totals = np.sum(each, axis=0)
        rates = "accuracy {:.3f}, sensitivity {:.3f}, specificity {:.3f}, escalated {:.0%}".format(*counts / totals)
        print(f"{name}: {rates}; {totals[0]:,.0f} frames. Counts: {[own[0].round().tolist() for own in each]}")


def write_video(path: Path, records: list[datasets.Record], count: int) -> Path:
    """H.264 at 336 px: the frames in their order, again and again."""
    import av

    pictures = [datasets.decode(REAL_DATA / record.filename, 336).transpose(1, 2, 0).copy() for record in records]
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", 5, {"preset": "veryfast", "crf": "18"}, width=336, height=336)
        for picture in itertools.islice(itertools.cycle(pictures), count):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture)))
        container.mux(stream.encode())
    return path


def screen(model: Classifier, video: Path) -> tuple[float, float]:
    """The seconds of screen's pass over the frames, with decoding; and of all else but loading the model."""
    score_frames, seconds = steps.score_frames, []

    def timed(*given: Any) -> Any:
        began = time.perf_counter()
        result = score_frames(*given)
        seconds.append(time.perf_counter() - began)
        return result

    with (
        tempfile.TemporaryDirectory() as out,
        mock.patch.object(steps, "score_frames", timed),
        mock.patch("evaluation.model.loading.load_model", lambda *given: model),
        contextlib.redirect_stderr(io.StringIO()),
    ):
        began = time.perf_counter()
        quietly(evaluate.main, "screen", model.path, video, "--out", out)
        return seconds[0], time.perf_counter() - began - seconds[0]


def speed(args: argparse.Namespace) -> None:
    folds, fast, records = prepare(args, args.held[0])
    with tempfile.TemporaryDirectory() as scratch:
        counts = [len(records) * rounds for rounds in (1, args.rounds)]
        short, long = (write_video(Path(scratch, f"{count}.mp4"), records, count) for count in counts)
        rates = []
        for name, model in ways(folds, fast, args.device):
            video, count = (short, counts[0]) if name.startswith(("five", "mean")) else (long, counts[1])
            scoring, rest = screen(model, video)
            rates.append(count / scoring)
            passed = getattr(model, "escalated", 0) / max(1, getattr(model, "frames", 0))
            print(
                f"{name}: {rates[-1]:.1f} frames per second, {rates[-1] / rates[0]:.1f}x, "
                f"{50_000 / rates[-1] / 60:.1f} minutes for 50,000; escalated {passed:.0%}; the page {rest:.0f} s",
                flush=True,
            )


def main() -> None:
    sections = {function.__name__: function for function in (accuracy, speed)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sections", nargs="*", default=list(sections), help="by default both")
    parser.add_argument("--held", type=int, nargs="+", default=[0], choices=range(datasets.FOLDS))
    parser.add_argument("--runs", type=Path, default=Path("runs/compress"), help="where the runs and models go")
    parser.add_argument("--rounds", type=datasets.number(int, 1), default=5, help="of the frames, for the fast ways")
    parser.add_argument("--amp", default="auto", help="for training; bf16 is faster on a CPU that has it")
    parser.add_argument("--weights", default="hf:facebook/dinov2-small", help="or a copy of them")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    args = parser.parse_args()
    if unknown := set(args.sections) - set(sections):
        parser.error(f"{datasets.some(unknown)} is not among {', '.join(sections)}")
    if not BLEEDING.exists():
        parser.error(f"{BLEEDING} does not exist. Set CLEANENDO_DATA to the folder that holds it.")
    for name in args.sections:
        sections[name](args)


if __name__ == "__main__":
    main()
