"""Kill runs with SIGKILL at random moments, resume them, and check that they end as runs left alone do.

    python benchmarks/kills.py [--kills 5]

It uses the generated demo set, on the CPU. A checkpoint is written at every step, so many kills land in a save.
"""

import argparse
import contextlib
import json
import os
import random
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import torch

ROOT = Path(__file__).resolve().parent.parent
SMALL = "--device cpu --image-size 16 --label-fraction 0.5 --epochs 2 --batch-size 48 --save-every 0"
CASES = [  # processes under torchrun (0 for plain python), and the command
    (0, "cmixup_simsiam.py --pretrain-epochs 1"),
    (2, "cmixup_simsiam.py --pretrain-epochs 1"),
    (0, "vit_pool_capsule.py --epochs 12 --patch-size 4 --balance sampler"),
    (2, "vit_pool_capsule.py --epochs 12 --patch-size 4"),
    (0, "baselines.py --method balanced-mixup --arch wrn16_2 --epochs 6"),
    (2, "baselines.py --method moco --arch wrn16_2 --pretrain-epochs 2 --epochs 6"),
]


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def launcher(processes: int) -> list[str]:
    if not processes:
        return [sys.executable]
    loopback = ["--master-addr", "127.0.0.1", "--master-port", str(free_port())]
    return [sys.executable, "-m", "torch.distributed.run", f"--nproc_per_node={processes}", *loopback]


def children(pid: int) -> list[int]:
    return [int(word) for word in subprocess.run(["pgrep", "-P", str(pid)], capture_output=True).stdout.split()]


def start(command: list[str]) -> tuple[subprocess.Popen, str]:
    """Start a run and wait until it opens its folder. Returns it, and where it says that it resumes."""
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    said = []
    for line in process.stdout:
        said.append(line)
        if line.startswith("Run folder:"):
            resumed = re.search(r"resuming (.*)", line)
            return process, resumed[1] if resumed else "no checkpoint"
    raise RuntimeError("".join(said))


def finish(process: subprocess.Popen) -> None:
    output = process.communicate(timeout=600)[0]
    if process.returncode:
        raise RuntimeError(output)


def kill(process: subprocess.Popen) -> None:
    for pid in [*children(process.pid), process.pid]:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    process.communicate()


def saves(process: subprocess.Popen, folder: Path) -> Iterator[float]:
    """The time of each checkpoint that a run writes from now on, until it ends or ten minutes have passed."""
    last = began = time.time()
    while process.poll() is None and time.time() < began + 600:
        with contextlib.suppress(FileNotFoundError):
            if (written := (folder / "checkpoint.pt").stat().st_mtime) > last:
                yield (last := written)
        time.sleep(0.002)


def outcome(folder: Path) -> dict[str, object]:
    """All that must be the same, to the bit. Only the speed in the log may differ."""
    weights = torch.load(folder / "model.pt", weights_only=True)["weights"]
    log = [json.loads(line) | {"images_per_second": 0} for line in (folder / "log.jsonl").read_text().splitlines()]
    files = {name: (folder / name).read_text("utf-8") for name in ("metrics.json", "predictions.csv")}
    return {"weights": {name: value.numpy().tobytes() for name, value in weights.items()}, "log": log} | files


def differences(a: Path, b: Path) -> list[str]:
    first, second = outcome(a), outcome(b)
    return [key for key in first if first[key] != second[key]]


def trial(processes: int, words: list[str], folder: Path, kills: int, seed: int) -> tuple[list[str], list[str]]:
    """Returns what differed from the run left alone, and where the run went on after each kill.

    The gaps between kills are drawn in steps. Drawn in seconds, most kills would land in the slow start.
    """

    def begin(name: str) -> tuple[subprocess.Popen, str]:
        return start([*launcher(processes), *words, "--run-dir", str(folder / name), "--resume"])

    process, _ = begin("alone")
    times = list(saves(process, folder / "alone"))
    finish(process)
    step_seconds = (times[-1] - times[0]) / (len(times) - 1)
    rng, places, wrong, attempt = random.Random(seed), [], [], 0
    while len(places) < kills:  # a run may finish before it has had all its kills; then another starts
        name = f"killed-{(attempt := attempt + 1)}"
        process, _ = begin(name)
        while len(places) < kills:
            steps, part = divmod(rng.uniform(0, 2 * len(times) / (kills + 1)), 1)
            list(islice(saves(process, folder / name), int(steps)))
            time.sleep(part * step_seconds)
            if (folder / name / "metrics.json").exists():
                break
            kill(process)
            process, place = begin(name)
            places.append(place)
        finish(process)
        wrong += differences(folder / "alone", folder / name)
    return wrong, places


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kills", type=int, default=5, help="for each of the six cases")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    failed = False
    for number, (processes, case) in enumerate(CASES):
        script, *flags = case.split()
        with tempfile.TemporaryDirectory() as folder:
            words = [str(ROOT / script), *SMALL.split(), *flags]
            wrong, places = trial(processes, words, Path(folder), args.kills, args.seed + number)
        print(f"{case}, {processes or 1} processes: {f'DIFFERENT {wrong}' if wrong else 'identical'}")
        print(f"  resumed from: {'; '.join(places)}", flush=True)
        failed |= bool(wrong) or set(places) == {"no checkpoint"}
    sys.exit(failed)


if __name__ == "__main__":
    main()
