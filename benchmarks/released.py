"""Check that every method gives the very weights that a release gives here, and resumes that release's checkpoints.

    python benchmarks/released.py [--commits f535bf0 59c44d7 9490a00] [--cases 0 1] [--processes 1 2]

It needs the clone's git history. By default each case runs for every release, on one process and on two, on the
generated demo set.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
from itertools import islice, product
from pathlib import Path

from kills import ROOT, differences, finish, kill, launcher, saves, start

SMALL = "--device cpu --image-size 16 --label-fraction 0.3 --epochs 2 --batch-size 45 --save-every 0"
PRETRAINED = "--weights none --pretrain-epochs 1 --pretrain-batch-size 115"
CASES = [
    f"cmixup_simsiam.py --preset paper --arch resnet18 {PRETRAINED}",
    "vit_pool_capsule.py --preset paper --arch small --patch-size 4 --balance sampler",
    "baselines.py --preset paper-vit --arch wrn16_2 --balance loss",
    "baselines.py --preset paper-vit --arch wrn16_2 --method balanced-mixup",
    f"baselines.py --preset paper-cmixup --arch wrn16_2 --method moco {PRETRAINED}",
    "baselines.py --preset strong --arch wrn16_2 --weights none",
    "baselines.py --preset paper-vit --arch mobilenet_v3_small --fold all --label-fraction 0.15",
]
RELEASES = {"f535bf0": 5, "59c44d7": 7, "9490a00": 7}  # and how many of the cases each has the flags for


def unpack_release(commit: str, folder: Path) -> Path:
    subprocess.run(["git", "archive", "--output", folder / "release.zip", commit], cwd=ROOT, check=True)
    shutil.unpack_archive(folder / "release.zip", folder)
    return folder


def check(release: Path, folder: Path, case: str, processes: int) -> dict[str, list[str]]:
    script, *flags = case.split()
    flags = [*SMALL.split(), *flags]
    parts = [f"fold{fold}" for fold in range(5)] if "--fold all" in case else [""]

    def begin(code: Path, name: str) -> tuple[subprocess.Popen, str]:
        return start([*launcher(processes), str(code / script), *flags, "--run-dir", str(folder / name), "--resume"])

    process, _ = begin(release, "stopped")
    list(islice(saves(process, folder / "stopped" / parts[len(parts) // 2]), 1))
    kill(process)
    places = {}
    for code, name in [(release, "released"), (ROOT, "new"), (ROOT, "stopped")]:
        process, places[name] = begin(code, name)
        finish(process)
    titles = {"new": "from the start", "stopped": f"resumed from {parts[len(parts) // 2] or places['stopped']}"}
    return {
        title: [wrong for part in parts for wrong in differences(folder / "released" / part, folder / name / part)]
        for name, title in titles.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--commits", nargs="+", choices=RELEASES, default=list(RELEASES), help="the releases")
    parser.add_argument("--cases", nargs="+", type=int, default=range(len(CASES)), help="their places in CASES")
    parser.add_argument("--processes", nargs="+", type=int, default=[1, 2])
    args, failed = parser.parse_args(), False
    for commit, place, processes in product(args.commits, args.cases, args.processes):
        if place >= RELEASES[commit]:
            continue
        with tempfile.TemporaryDirectory() as scratch:
            release = unpack_release(commit, Path(scratch))
            found = check(release, Path(scratch, "runs"), CASES[place], 0 if processes == 1 else processes)
        said = "; ".join(f"{title} {f'DIFFERENT {wrong}' if wrong else 'identical'}" for title, wrong in found.items())
        print(f"{commit}, {CASES[place]}, {processes} processes: {said}", flush=True)
        failed |= any(found.values())
    sys.exit(failed)


if __name__ == "__main__":
    main()
