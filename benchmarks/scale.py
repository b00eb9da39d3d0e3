"""Time and memory on large inputs, all of them generated. See docs/results/speed.md.

python benchmarks/scale.py [listing examination report audit screen epochs]
"""

import argparse
import sys
import tempfile
from fractions import Fraction
from pathlib import Path

import numpy as np
from PIL import Image
from watch import ROOT, watch

sys.path.insert(0, str(ROOT))

import datasets  # noqa: E402

EVALUATE = (sys.executable, ROOT / "evaluate.py")
FRAMES = 50_000
SAMPLE = """
import sys; sys.path.insert(0, sys.argv[1])
import numpy as np, datasets, vit_pool_capsule as script
data = datasets.load(script.parse_args(["--data", sys.argv[2], "--split", sys.argv[3]]))
labels = np.array([data.classes.index(record.label) for record in data.subset("train")])
for balanced in (False, True):
    script.epoch_order(labels, balanced, np.random.default_rng(0))
"""


def listing(folder: Path) -> None:
    """In a process that has imported torch, as a training script has."""
    for count in (10_000, 100_000, 1_000_000):
        rows = ((f"video{i // 500}/frame_{i:07}.jpg", f"class{i % 23}", f"video{i // 500}") for i in range(count))
        datasets.write_table(folder / "labels.csv", ["filename", "label", "group"], rows)
        for split in ("group", "random"):
            cost = watch(sys.executable, "-c", SAMPLE, ROOT, folder / "labels.csv", split)
            print(f"List, split ({split}) and sample {count:,} images: {cost}", flush=True)


def examination(folder: Path) -> None:
    """Frames of 336 px, as Kvasir-Capsule's, that all differ."""
    scenes = [datasets.demo_image(index) for index in range(480)]
    scenes = [(Image.fromarray(pixels).resize((336, 336)), label) for pixels, label, _ in scenes]
    rows = []
    for index in range(FRAMES):
        image, label = scenes[index % len(scenes)]
        rows.append((f"frames/frame_{index}.jpg", label, f"video{index // 1000}"))
        (folder / "frames").mkdir(exist_ok=True)
        image.rotate(index // len(scenes) * 3.3).save(folder / rows[-1][0])
    table, run, cache = folder / "labels.csv", folder / "run", ("--cache-dir", folder / "cache")
    datasets.write_table(table, ["filename", "label", "group"], rows)
    print(f"audit, {FRAMES:,} frames: {watch(*EVALUATE, 'audit', '--data', table, *cache)}", flush=True)
    watch(sys.executable, ROOT / "vit_pool_capsule.py", "--run-dir", run, "--epochs", 5, *cache)
    cost = watch(*EVALUATE, "predict", run, table, "--labeled", "--overwrite", "--out", folder / "predicted.csv")
    memory = ", ".join(f"{peak:.2f}" for line, peak in cost.lines if "img/s" in line)
    print(f"predict, {FRAMES:,} frames, the quick ViT: {cost}. Private GB at each progress line: {memory}", flush=True)


def report(folder: Path) -> None:
    rng, classes = np.random.default_rng(0), [f"class{number}" for number in range(23)]
    header = ["filename", "label", *(f"p_{name}" for name in classes)]
    guesses = ([f"{i}.jpg", classes[i % 23], *rng.dirichlet(np.ones(23)).tolist()] for i in range(FRAMES))
    datasets.write_table(folder / "many.csv", header, guesses)
    print(f"report, {FRAMES:,} predictions of 23 classes: {watch(*EVALUATE, 'report', folder / 'many.csv')}")


def audit(folder: Path, videos: int = 500) -> None:
    """Half a million small frames. Each video drifts, so that neighbours are near copies, under two labels too."""
    rng, rows = np.random.default_rng(0), []
    for video in range(videos):
        (folder / f"{video}").mkdir()
        scene, tint = rng.normal(0, 25, (4, 4, 3)), rng.normal((150, 95, 70), 12)
        for frame in range(1000):
            scene = 0.99 * scene + rng.normal(0, 3.5, scene.shape)
            image = Image.fromarray((scene + tint).clip(0, 255).astype(np.uint8)).resize((16, 16))
            rows.append((f"{video}/{frame}.bmp", f"class{(video + frame // 100) % 8}", f"video{video}"))
            image.save(folder / rows[-1][0])
    datasets.write_table(folder / "labels.csv", ["filename", "label", "group"], rows)
    datasets.Images(
        folder, sorted(row[0] for row in rows), datasets.Framing(16), folder / "cache", say=lambda text: None
    )
    cost = watch(*EVALUATE, "audit", "--data", folder / "labels.csv", "--cache-dir", folder / "cache")
    found = [line for line, _ in cost.lines if line.startswith("Images with near")]
    print(f"audit, {len(rows):,} images that are decoded already: {cost}. {'; '.join(found)}", flush=True)


def write_video(path: Path, count: int) -> Path:
    """H.264 at 336 px: up to 500 generated frames, some with lesions, and then their packets again and again."""
    import av

    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", 5, {"preset": "veryfast", "bf": "0"}, width=336, height=336)
        packets, length = [], min(count, 500)
        for number in range(length):
            pixels = datasets.demo_image(1000 + number, "polyp" if number % 250 == 99 else "normal")[0]
            packets += stream.encode(av.VideoFrame.from_image(Image.fromarray(pixels).resize((336, 336))))
        packets += stream.encode()
        for number in range(count):
            packet = av.Packet(bytes(packets[number % length]))
            packet.stream, packet.time_base, packet.pts, packet.dts = stream, Fraction(1, 5), number, number
            packet.is_keyframe, packet.duration = packets[number % length].is_keyframe, 1
            container.mux(packet)
    return path


def screen(folder: Path) -> None:
    run, video = folder / "run", write_video(folder / "exam.mp4", FRAMES)
    watch(sys.executable, ROOT / "vit_pool_capsule.py", "--run-dir", run, "--cache-dir", folder / "cache")
    cost = watch(*EVALUATE, "screen", run, video, "--out", folder / "first")
    memory = ", ".join(f"{peak:.2f}" for line, peak in cost.lines if "img/s" in line)
    print(f"screen, a video of {FRAMES:,} frames, the quick ViT: {cost}. Private GB at each progress line: {memory}")
    again = watch(
        *EVALUATE, "screen", folder / "first/frames.csv", video, "--out", folder / "again", "--threshold", 0.3
    )
    print(f"The same from its frames.csv, at another threshold: {again}", flush=True)

    rng, classes = np.random.default_rng(0), ["normal", *(f"class{number}" for number in range(13))]
    p = rng.dirichlet([3] + [0.01] * 13, 10 * FRAMES)
    rows = ([f"{number}.jpg", *own.tolist()] for number, own in enumerate(p))
    datasets.write_table(folder / "many.csv", ["filename", *(f"p_{name}" for name in classes)], rows)
    cost = watch(*EVALUATE, "screen", folder / "many.csv", "--out", folder / "many")
    print(f"screen, a table of {len(p):,} frames and 14 classes: {cost}", flush=True)


def epochs(folder: Path) -> None:
    """Private memory leaves out the mapped cache."""
    for script in ("cmixup_simsiam.py", "vit_pool_capsule.py", "baselines.py"):
        cost = watch(sys.executable, ROOT / script, "--run-dir", folder / script, "--cache-dir", folder / "cache")
        for stage in ("pretrain ", "train "):
            if peaks := [f"{peak:.2f}" for line, peak in cost.lines if line.startswith(stage)]:
                print(f"{script}, {stage.strip()}, peak private GB in each epoch: {' '.join(peaks)}", flush=True)


def main() -> None:
    sections = {function.__name__: function for function in (listing, examination, report, audit, screen, epochs)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sections", nargs="*", default=list(sections), help="by default all")
    chosen = parser.parse_args().sections
    if unknown := set(chosen) - set(sections):
        parser.error(f"{datasets.some(unknown)} is not among {', '.join(sections)}")
    for name in chosen:
        with tempfile.TemporaryDirectory() as folder:
            sections[name](Path(folder))


if __name__ == "__main__":
    main()
