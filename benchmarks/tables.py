"""Time the reading, thinning and splitting of a GENERATED table of Galar's size and form. See docs/results/speed.md.

python benchmarks/tables.py [--rows 3500000]
"""

import argparse
import random
import sys
import tempfile
from pathlib import Path

from watch import ROOT, watch

ORGANS = ["mouth", "esophagus", "stomach", "small intestine", "colon"]
FINDINGS = [f"finding {number}" for number in range(24)]
VIDEOS = 80


def write_table(path: Path, rows: int) -> Path:
    """Each video passes through the organs, and a tenth of its stretches of 50 frames hold a finding."""
    rng, frames = random.Random(0), rows // VIDEOS
    with path.open("w") as file:
        file.write(",".join(["path", "index", "frame", *ORGANS, *FINDINGS]) + "\n")
        for video in range(1, VIDEOS + 1):
            for start in range(0, frames, 50):
                held = {ORGANS[start * len(ORGANS) // frames], rng.choice(FINDINGS) if rng.random() < 0.1 else ""}
                marks = ",".join(str(int(name in held)) for name in [*ORGANS, *FINDINGS])
                stretch = range(start, min(start + 50, frames))
                file.writelines(f"{video:03}/frame_{5 * i:06}.PNG,{i},{5 * i},{marks}\n" for i in stretch)
    return path


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, default=3_500_000)
    rows = parser.parse_args(argv).rows
    with tempfile.TemporaryDirectory() as folder:
        table = write_table(Path(folder, "galar.csv"), rows)
        flags = ["--label-columns", ",".join(FINDINGS[:9]), "--layout", "{group}/*", "--per-group", 200]
        cost = watch(sys.executable, ROOT / "datasets.py", "show", table, *flags, "--out", Path(folder, "split.csv"))
        print(f"{rows:,} rows, {table.stat().st_size / 2**20:.0f} MiB, thinned and split: {cost}")


if __name__ == "__main__":
    main()
