"""Real processes under torchrun, on loopback."""

import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
import torch
from kills import children, differences, finish, free_port, launcher, start, trial
from support import (
    BASELINES,
    CMIXUP,
    ROOT,
    VIT,
    command,
    execute,
    make_table,
    probabilities,
    read_json,
    read_log,
    save_image,
    stop_after,
    tiny_flags,
    train,
    weights,
)

import datasets

LONG = ["--epochs", 20, "--save-every", 0]


@pytest.fixture(autouse=True)
def one_thread(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")


@pytest.fixture(scope="module")
def left_alone(tmp_path_factory, table):
    folder = tmp_path_factory.mktemp("two")
    execute(command(VIT, table, folder, *LONG, processes=2), env=os.environ | {"OMP_NUM_THREADS": "1"})
    return folder


def patched(tmp_path, patch, data, *flags, script=VIT):
    """The command for a script on two processes, with some of its code replaced."""
    driver = tmp_path / "driver.py"
    lines = [f"import sys; sys.path.insert(0, {str(ROOT)!r})", f"import os, torch, datasets, {script} as script"]
    driver.write_text("\n".join([*lines, patch, "script.run_as_command(script.main)"]))
    return [*launcher(2), str(driver), *tiny_flags(script, data, tmp_path / "run", *flags)]


@pytest.mark.parametrize("tested, batch", [(7, 8), (1, 7)])
def test_two_processes_make_the_same_updates_and_count_each_test_image_once(tmp_path, tested, batch):
    table = make_table(tmp_path, 24 + tested, sides=["train"] * 24 + ["test"] * tested)
    flags = ["--augment", "none", "--optimizer", "sgd", "--lr", 0.1, "--batch-size", batch]
    execute(command(VIT, table, tmp_path / "two", *flags, processes=2))
    one, two = train(VIT, table, tmp_path / "one", *flags), tmp_path / "two"
    torch.testing.assert_close(weights(two), weights(one), atol=1e-5, rtol=0)
    assert [x["loss"] for x in read_log(two)] == pytest.approx([x["loss"] for x in read_log(one)], abs=1e-5)
    torch.testing.assert_close(*(probabilities(run / "predictions.csv") for run in (one, two)), atol=1e-5, rtol=0)
    assert read_json(two / "metrics.json") == read_json(one / "metrics.json")


def test_a_run_resumes_on_another_number_of_processes(tmp_path, table):
    flags = ["--augment", "none", "--optimizer", "sgd", "--lr", 0.1]
    stop_after(7, VIT, table, tmp_path / "run", *flags)
    assert "at step 7" in execute(command(VIT, table, tmp_path / "run", *flags, "--resume", processes=2)).stdout
    alone = train(VIT, table, tmp_path / "alone", *flags)
    torch.testing.assert_close(weights(tmp_path / "run"), weights(alone), atol=1e-5, rtol=0)


@pytest.mark.parametrize("script, processes", [(VIT, 1), (CMIXUP, 2)])
def test_torchrun_writes_the_same_keys_as_plain_python(tmp_path, table, runs, script, processes):
    execute(command(script, table, tmp_path, processes=processes))
    assert [list(line) for line in read_log(tmp_path)] == [list(line) for line in read_log(runs[script])]
    assert list(weights(tmp_path)) == list(weights(runs[script]))
    assert sorted(os.listdir(tmp_path)) == sorted(os.listdir(runs[script]))


def test_views_of_one_repeated_image_differ_by_image_rank_and_epoch(tmp_path):
    table = make_table(tmp_path, 19, sides=["train"] * 16 + ["test"] * 3)
    for path in (tmp_path / "frames").iterdir():
        save_image(path)
    patch = f"""
augment, views = script.augment, []
def recorded(*given):
    views.append(augment(*given))
    torch.save(torch.cat(views), {str(tmp_path)!r} + "/views" + os.environ["RANK"])
    return views[-1]
script.augment = recorded"""
    execute(patched(tmp_path, patch, table, "--val-fraction", 0, "--augment", "cmixup"))
    views = torch.cat([torch.load(tmp_path / f"views{rank}") for rank in "01"])
    assert len(views.flatten(1).unique(dim=0)) == len(views) == 3 * 16


@pytest.mark.skipif(sys.platform != "linux", reason="reads thread names from /proc")
@pytest.mark.parametrize("script, flags", [(VIT, []), (CMIXUP, []), (BASELINES, ["--method", "moco"])])
def test_no_gloo_thread_outlives_main_where_it_could_abort_pythons_exit(tmp_path, table, script, flags):
    patch = """
import gc, pathlib
gc.disable()  # so that the group does not go by the luck of a collection
def gloo_threads():
    return sum("gloo" in path.read_text() for path in pathlib.Path("/proc/self/task").glob("*/comm"))
main, say_scores = script.main, script.say_scores
def checked_scores(*given):
    assert gloo_threads() > 0
    say_scores(*given)
def checked_main():
    main()
    assert gloo_threads() == 0
script.main, script.say_scores = checked_main, checked_scores"""
    assert "Next:" in execute(patched(tmp_path, patch, table, *flags, script=script)).stdout


def start_nodes(tmp_path, tables):
    meeting = ["--nnodes=2", "--master-addr", "127.0.0.1", "--master-port", str(free_port())]
    nodes = []
    for node, table in zip("01", tables, strict=True):
        flags = tiny_flags(VIT, table, tmp_path / f"run{node}", *LONG, "--cache-dir", tmp_path / f"cache{node}")
        words = [sys.executable, "-m", "torch.distributed.run", *meeting, "--node-rank", node, ROOT / f"{VIT}.py"]
        nodes.append(subprocess.Popen([*words, *flags], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True))
    return nodes


def test_when_one_node_fails_before_training_the_other_ends_too(tmp_path, table):
    waiting, failing = start_nodes(tmp_path, [table, tmp_path / "nowhere.csv"])
    assert "does not exist" in failing.communicate(timeout=100)[0]
    assert "Another process has ended" in waiting.communicate(timeout=100)[0] and waiting.returncode


def test_two_nodes_with_their_own_caches_match_two_processes_on_one(tmp_path, table, left_alone):
    nodes = start_nodes(tmp_path, [table, table])
    for node in nodes:
        finish(node)
    assert differences(tmp_path / "run0", left_alone) == []
    assert (tmp_path / "cache1").exists() and not (tmp_path / "run1").exists()


def wait_for_checkpoint(folder):
    deadline = time.monotonic() + 60
    while not (folder / "checkpoint.pt").exists():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_max_restarts_with_resume_recovers_from_a_killed_worker(tmp_path, table, left_alone):
    flags = tiny_flags(VIT, table, tmp_path, *LONG, "--resume")
    process, _ = start([*launcher(2), "--max-restarts=1", str(ROOT / f"{VIT}.py"), *flags])
    wait_for_checkpoint(tmp_path)
    os.kill(children(process.pid)[-1], signal.SIGKILL)
    assert "resuming train at step" in process.communicate(timeout=200)[0] and process.returncode == 0
    assert differences(tmp_path, left_alone) == []


@pytest.mark.parametrize("victim, how", [("worker", "SIGKILL"), ("torchrun", "SIGKILL")])
def test_a_dead_rank_or_launcher_ends_every_process(tmp_path, table, victim, how):
    process, _ = start(command(VIT, table, tmp_path, "--epochs", 10**6, "--save-every", 0, processes=2))
    wait_for_checkpoint(tmp_path)
    os.kill(children(process.pid)[-1] if victim == "worker" else process.pid, getattr(signal, how))
    process.communicate(timeout=60)  # the pipe closes only when the workers, which share it, have gone too
    assert process.returncode != 0 and torch.load(tmp_path / "checkpoint.pt")["step"] > 0


FAULTS = {
    "The loss is not finite at train step 3": """
entropy, calls = torch.nn.functional.cross_entropy, iter(range(99))
if os.environ["RANK"] == "1":
    script.F.cross_entropy = lambda *given: entropy(*given) * (torch.nan if next(calls) == 3 else 1)""",
    "File too large": """
import resource, signal
save = script.save_file
def save_then_fill_the_disk(path, content):
    save(path, content)
    if content["step"] == 3:
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
script.save_file = save_then_fill_the_disk""",
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_nan_on_one_rank_or_a_full_disk_ends_every_process_and_keeps_the_checkpoint(tmp_path, table, message):
    assert message in execute(patched(tmp_path, FAULTS[message], table, *LONG), status=1).stderr
    checkpoint = torch.load(tmp_path / "run/checkpoint.pt")
    assert checkpoint["step"] == 3 and all(np.isfinite(value.numpy()).all() for value in checkpoint["model"].values())


def test_a_failed_build_of_the_cache_ends_all_ranks(tmp_path, table):
    patch = """
import time
def build(*given):
    time.sleep(3600 * int(os.environ["RANK"]))
    raise OSError("the cache failed")
datasets.Images = build"""
    assert "error: the cache failed" in execute(patched(tmp_path, patch, table), status=1).stderr


@pytest.mark.parametrize("script, processes, flags", [(VIT, 0, LONG), (BASELINES, 2, ["--method", "moco"])])
def test_killed_at_random_moments_a_run_ends_as_if_left_alone(tmp_path, table, script, processes, flags):
    words = [str(ROOT / f"{script}.py"), *tiny_flags(script, table, "", "--save-every", 0, *flags)]
    wrong, places = trial(processes, words, tmp_path, kills=2, seed=0)
    assert wrong == [] and len(places) == 2
    assert "at step" in places[-1]  # or the run would only have started anew


@pytest.mark.parametrize("processes, how", [(0, "SIGINT"), (2, "SIGTERM")])
def test_a_signal_stops_all_ranks_at_one_step_and_saves(tmp_path, table, left_alone, processes, how):
    flags = [*LONG, "--save-every", 1000, "--resume"]
    process, _ = start(command(VIT, table, tmp_path, *flags, processes=processes))
    next(line for line in process.stdout if line.startswith("train 1/"))
    os.kill(children(process.pid)[-1] if processes else process.pid, getattr(signal, how))  # only one rank gets it
    said = process.communicate(timeout=60)[0]
    step = torch.load(tmp_path / "checkpoint.pt")["step"]
    assert f"saved at train step {step}. To go on" in said and "--resume" in said and 5 <= step < 100
    if processes:
        execute(command(VIT, table, tmp_path, *flags, processes=2))
        assert differences(tmp_path, left_alone) == []
    else:
        assert process.returncode == 130 and "Traceback" not in said


def test_a_folder_has_one_owner_and_a_killed_one_leaves_no_lock(tmp_path, table):
    process, _ = start(command(VIT, table, tmp_path, "--epochs", 10**6, "--resume"))
    try:
        with pytest.raises(datasets.UserError, match="in use by another job"):
            train(VIT, table, tmp_path, "--resume", "--fold", 1)
    finally:
        process.kill()
        process.communicate()
    assert (train(VIT, table, tmp_path, "--resume") / "metrics.json").exists()


def test_mocos_queue_receives_the_keys_of_every_rank(tmp_path, table):
    patch = f"""
info_nce, made = script.info_nce, []
def recorded(queries, keys, *rest):
    made.append(keys)
    torch.save(torch.cat(made), {str(tmp_path)!r} + "/keys" + os.environ["RANK"])
    return info_nce(queries, keys, *rest)
script.info_nce = recorded"""
    flags = ["--method", "moco", "--epochs", 0, "--pretrain-epochs", 1, "--batch-size", 9, "--moco-queue", 36]
    execute(patched(tmp_path, patch, table, *flags, script=BASELINES))
    keys = torch.cat([torch.load(tmp_path / f"keys{rank}") for rank in "01"])
    queue = torch.load(tmp_path / "run/checkpoint.pt")["model"]["queue"]
    assert len(keys) == 36 and sorted(queue.tolist()) == sorted(keys.tolist())


def test_a_run_needs_few_open_files_and_no_more_than_ascii_of_its_terminal(tmp_path):
    resource = pytest.importorskip("resource")
    table = make_table(tmp_path, 64 * 40, ("ulcère", "normal"))  # forty shards
    few_files = lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (32, 32))  # noqa: E731
    words = command(VIT, table, tmp_path / "run", "--epochs", 1, "--batch-size", 256)
    assert r"ulc\xe8re" in execute(words, preexec_fn=few_files, env=os.environ | {"PYTHONIOENCODING": "ascii"}).stdout
