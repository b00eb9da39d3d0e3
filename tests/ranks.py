"""A script's ranks as real processes on loopback, forked from one that has imported torch so as to start at once."""

import importlib
import multiprocessing
import os
import sys
import time

FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(["torch", "torch._dynamo", "torchvision", "pytest"])


def be_a_rank(script, flags, environment, patch, output):
    os.environ.update(environment)
    file = os.open(output, os.O_WRONLY | os.O_APPEND)
    for stream in (1, 2):
        os.dup2(file, stream)
    module, sys.argv = importlib.import_module(script), [script, *flags]
    module.torch.set_num_threads(1)
    exec(patch, {"script": module, "torch": module.torch, "datasets": module.datasets, "os": os})
    module.run_as_command(module.main)


class Ranks:
    """One process for each list of flags, each as on a node of its own. `patch` is code that they run first."""

    def __init__(self, output, script, flags, port, patch="", **environment):
        self.output, self.processes = output, []
        output.write_text("")
        environment |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "WORLD_SIZE": str(len(flags))}
        for rank, own in enumerate(flags):
            given = script, own, os.environ | environment | {"RANK": str(rank)}, patch, output
            self.processes.append(FORKS.Process(target=be_a_rank, args=given, daemon=True))
            self.processes[-1].start()

    def wait_for(self, text):
        deadline = time.monotonic() + 100
        while text not in self.output.read_text():
            assert time.monotonic() < deadline and self.processes[0].is_alive(), self.output.read_text()
            time.sleep(0.01)
        return self

    def end(self, *statuses):
        """What they have printed. By default, all must succeed."""
        for process in self.processes:
            process.join(100)
        found = [process.exitcode for process in self.processes]
        for process in self.processes:
            process.kill()
        assert found == list(statuses or [0] * len(found)), self.output.read_text()
        return self.output.read_text()
