"""On an accelerator, steps do not wait for each other, yet a signal is seen before torchrun's 30 s are over."""

import importlib
import signal
import time
from unittest import mock

import pytest
import torch
from accelerator import DEVICE, accelerator
from support import TINY


@pytest.mark.parametrize("script", TINY)
@pytest.mark.parametrize("step_seconds", [0.01, 0.5, 5])
def test_a_signal_is_seen_within_seconds_and_fast_steps_are_read_seldom(script, step_seconds, monkeypatch):
    module = importlib.import_module(script)
    optimizer = torch.optim.SGD([torch.zeros(1)])
    run = module.Run(module.parse_args([]), DEVICE, steps_per_epoch=1000, batch_size=8, epochs=1)
    run.training = {"optimizer": optimizer}
    seen, read_progress = {}, module.read_progress
    monkeypatch.setattr(module, "RANK", 1)  # which writes no checkpoint
    monkeypatch.setattr(module, "read_progress", lambda run: seen.update({run.step: 0}) or read_progress(run))
    monkeypatch.setattr(module, "stop_if_signalled", lambda run: seen.update({run.step: run.received_signal}))
    with accelerator(), mock.patch.object(time, "monotonic", lambda: run.step * step_seconds):
        for step in range(100):
            run.received_signal = signal.SIGTERM if step > 41 else 0
            module.end_step(run, loss=torch.ones((), device=DEVICE))
    stopped = min(step for step, received in seen.items() if received)
    assert (stopped - 42) * step_seconds <= 5
    assert len(seen) <= {0.01: 6, 0.5: 26, 5: 100}[step_seconds]
