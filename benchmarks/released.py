"""Check that every method gives the very weights that a release gives here, and resumes that release's checkpoints.

    python benchmarks/released.py [--commit f535bf0]

It needs the clone's git history. Each case runs on one process and on two, on the generated demo set.
"""

import argparse
import subprocess
import sys
import tempfile
from itertools import islice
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
]


def check(release: Path, folder: Path, case: str, processes: int) -> dict[str, list[str]]:
    script, *flags = f"{case} {SMALL}".split()

    def begin(code: Path, name: str) -> tuple[subprocess.Popen, str]:
        return start([*launcher(processes), str(code / script), *flags, "--run-dir", str(folder / name), "--resume"])

    process, _ = begin(release, "stopped")
    list(islice(saves(process, folder / "stopped"), 1))
    kill(process)
    places = {}
    for code, name in [(release, "released"), (ROOT, "new"), (ROOT, "stopped")]:
        process, places[name] = begin(code, name)
        finish(process)
    titles = {"new": "from the start", "stopped": f"resumed from {places['stopped']}"}
    return {title: differences(folder / "released", folder / name) for name, title in titles.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--commit", default="f535bf0", help="the release")
    commit, failed = parser.parse_args().commit, False
    with tempfile.TemporaryDirectory() as release:
        for name in ("cmixup_simsiam.py", "vit_pool_capsule.py", "baselines.py", "datasets.py"):
            Path(release, name).write_bytes(subprocess.check_output(["git", "show", f"{commit}:{name}"], cwd=ROOT))
        for case, processes in [(case, processes) for case in CASES for processes in (0, 2)]:
            with tempfile.TemporaryDirectory() as folder:
                found = check(Path(release), Path(folder), case, processes)
            said = "; ".join(
                f"{title} {f'DIFFERENT {wrong}' if wrong else 'identical'}" for title, wrong in found.items()
            )
            print(f"{case}, {processes or 1} processes: {said}", flush=True)
            failed |= any(found.values())
    sys.exit(failed)


if __name__ == "__main__":
    main()
