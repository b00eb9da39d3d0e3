"""Time a run's network for the ViT paper's last column: fp32, at the run's batch size, with the images on the device.

python benchmarks/papers/inference_time.py RUN DEVICE
"""

import statistics
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[2]))

import torch  # noqa: E402
from printing import INFERENCE  # noqa: E402
from trial import clock  # noqa: E402

import datasets  # noqa: E402
from evaluation.model.loading import load_model  # noqa: E402

BATCHES = 11  # their median counts, as the first is slow


def main(folder: str, device: str) -> None:
    model = load_model(Path(folder), device=device)
    images = torch.randn(model.settings["batch_size"], 3, model.size, model.size, device=model.device)
    seconds = []
    for _ in range(BATCHES):
        start = clock(model.device)
        model.networks[0](images)
        seconds.append(clock(model.device) - start)
    name = torch.cuda.get_device_name(model.device) if model.device.type == "cuda" else model.device.type.upper()
    milliseconds = 1000 * statistics.median(seconds) / len(images)
    datasets.write_json(Path(folder, INFERENCE), {"milliseconds": milliseconds, "device": name})


if __name__ == "__main__":
    main(*sys.argv[1:])
