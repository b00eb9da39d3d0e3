"""Several real processes, on loopback."""

import os
import re
import signal
import sys
import time

import pytest
import torch
from kills import children, differences, free_port, launcher, start, trial
from ranks import Ranks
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
ENDLESS = ["--epochs", 10**6, "--save-every", 0]


@pytest.fixture(autouse=True)
def one_thread(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")


def ranks(tmp_path, data, *flags, script=VIT, world=2, port=None, **options):
    """Start a tiny run into tmp_path/run."""
    words = tiny_flags(script, data, tmp_path / "run", *flags)
    return Ranks(tmp_path / "output", script, [words] * world, port or free_port(), **options)


@pytest.fixture(scope="module")
def left_alone(tmp_path_factory, table):
    ranks(folder := tmp_path_factory.mktemp("two"), table, *LONG).end()
    return folder / "run"


def test_torchrun_gives_what_the_ranks_of_these_tests_give(tmp_path, table, left_alone):
    execute(command(VIT, table, tmp_path, *LONG, processes=2))
    assert differences(tmp_path, left_alone) == []


@pytest.mark.parametrize("tested, batch", [(7, 8), (1, 7)])
def test_two_processes_make_the_same_updates_and_count_each_test_image_once(tmp_path, tested, batch):
    table = make_table(tmp_path, 24 + tested, sides=["train"] * 24 + ["test"] * tested)
    flags = ["--augment", "none", "--optimizer", "sgd", "--lr", 0.1, "--batch-size", batch]
    ranks(tmp_path, table, *flags).end()
    one, two = train(VIT, table, tmp_path / "one", *flags), tmp_path / "run"
    torch.testing.assert_close(weights(two), weights(one), atol=1e-5, rtol=0)
    assert [x["loss"] for x in read_log(two)] == pytest.approx([x["loss"] for x in read_log(one)], abs=1e-5)
    torch.testing.assert_close(*(probabilities(run / "predictions.csv") for run in (one, two)), atol=1e-5, rtol=0)
    assert read_json(two / "metrics.json") == read_json(one / "metrics.json")


def test_a_run_resumes_on_another_number_of_processes_and_only_the_first_sends_the_checkpoint(tmp_path, table):
    patch = """
send = torch.distributed.distributed_c10d.broadcast
def counted(tensor, *given, **options):
    print("moved", tensor.numel(), flush=True)
    return send(tensor, *given, **options)
torch.distributed.distributed_c10d.broadcast, torch.distributed.distributed_c10d.all_gather = counted, None"""
    flags = ["--augment", "none", "--optimizer", "sgd", "--lr", 0.1]
    stop_after(7, VIT, table, tmp_path / "run", *flags)
    size = (tmp_path / "run/checkpoint.pt").stat().st_size
    said = ranks(tmp_path, table, *flags, "--resume", patch=patch).end()
    assert "at step 7" in said and sum(int(n) > size / 2 for n in re.findall(r"moved (\d+)", said)) == 2
    alone = train(VIT, table, tmp_path / "alone", *flags)
    torch.testing.assert_close(weights(tmp_path / "run"), weights(alone), atol=1e-5, rtol=0)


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
    ranks(tmp_path, table, "--val-fraction", 0, "--augment", "cmixup", "--allow-leaks", patch=patch).end()
    views = torch.cat([torch.load(tmp_path / f"views{rank}") for rank in "01"])
    assert len(views.flatten(1).unique(dim=0)) == len(views) == 3 * 16


@pytest.mark.skipif(sys.platform != "linux", reason="reads thread names from /proc")
@pytest.mark.parametrize(
    "script, flags", [(VIT, []), (CMIXUP, []), (BASELINES, ["--method", "moco", "--epochs", 1, "--pretrain-epochs", 1])]
)
def test_two_processes_write_what_one_does_and_no_gloo_thread_outlives_main(tmp_path, table, runs, script, flags):
    """Such a thread could abort Python's exit."""
    patch = """
import gc, pathlib
gc.disable()  # so that the group does not go by the luck of a collection
def gloo_threads():
    return sum("gloo" in path.read_text() for path in pathlib.Path("/proc/self/task").glob("*/comm"))
main, test_and_save = script.main, script.test_and_save
def checked_results(*given, **more):
    assert gloo_threads() > 0
    test_and_save(*given, **more)
def checked_main():
    main()
    assert gloo_threads() == 0
script.main, script.test_and_save = checked_main, checked_results"""
    ranks(tmp_path, table, *flags, script=script, patch=patch).end()
    run = tmp_path / "run"
    assert list(read_log(run)[-1]) == list(read_log(runs[script])[-1])
    assert list(weights(run)) == list(weights(runs[script]))
    assert set(os.listdir(run)) >= set(os.listdir(runs[script]))


def test_two_processes_train_all_folds(tmp_path, table):
    ranks(tmp_path, table, "--fold", "all", "--epochs", 1).end()
    assert read_json(tmp_path / "run/metrics.json")["images"] == 60


def nodes(tmp_path, tables, *flags):
    """Each with its own data, cache and run folder."""
    words = [
        tiny_flags(VIT, table, tmp_path / f"run{node}", *flags, "--cache-dir", tmp_path / f"cache{node}")
        for node, table in enumerate(tables)
    ]
    return Ranks(tmp_path / "output", VIT, words, free_port())


def test_when_one_node_fails_before_training_or_has_other_images_all_end(tmp_path, table):
    said = nodes(tmp_path, [table, tmp_path / "nowhere.csv"]).end(1, 1)
    assert "nowhere.csv" in said and said.count("error:") == 2
    other = make_table(tmp_path)
    save_image(tmp_path / "frames/f7.bmp", 999)
    assert "different images" in nodes(tmp_path, [table, other], "--resume").end(1, 1)


@pytest.mark.parametrize("how, status", [("SIGINT", 130), ("SIGTERM", 143)])
def test_a_signal_to_one_node_stops_both_and_they_resume_from_the_first_ones_folder(
    tmp_path, table, left_alone, how, status
):
    flags = [*LONG, "--save-every", 1000, "--resume"]
    both = nodes(tmp_path, [table, table], *flags).wait_for("train 1/")
    os.kill(both.processes[1].pid, getattr(signal, how))
    said, step = both.end(status, status), torch.load(tmp_path / "run0/checkpoint.pt")["step"]
    assert f"step {step}." in said and "--resume" in said and "Traceback" not in said and 5 <= step < 100
    nodes(tmp_path, [table, table], *flags).end()
    assert differences(tmp_path / "run0", left_alone) == []
    assert (tmp_path / "cache1").exists() and not (tmp_path / "run1").exists()


def test_a_signal_while_a_fold_is_tested_stops_before_the_next(tmp_path, table):
    patch = """
test_and_save = script.test_and_save
script.test_and_save = lambda *given: script.signal.raise_signal(15) or test_and_save(*given)"""
    ranks(tmp_path, table, "--fold", "all", world=1, patch=patch).end(143)
    assert not (tmp_path / "run/fold1").exists() and (tmp_path / "run/fold0/metrics.json").exists()


def test_a_killed_rank_ends_the_other_and_new_ones_resume_through_the_launchers_used_store(tmp_path, table, left_alone):
    store = torch.distributed.TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False)
    options = {"port": store.port, "TORCHELASTIC_USE_AGENT_STORE": "True"}
    both = ranks(tmp_path, table, *LONG, "--resume", **options).wait_for("train 1/")
    both.processes[1].kill()
    both.end(1, -9)
    assert "resuming" in ranks(tmp_path, table, *LONG, "--resume", **options).end()
    assert differences(tmp_path / "run", left_alone) == []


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
    "torchrun was killed": """
os.environ["TORCHELASTIC_RUN_ID"], end_step = "id", script.end_step
def orphaned(run, **values):
    script.LAUNCHER = os.getppid() * (run.step < 3)
    end_step(run, **values)
script.end_step = orphaned""",
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_nan_on_one_rank_a_full_disk_or_a_lost_launcher_ends_all_and_keeps_the_checkpoint(tmp_path, table, message):
    assert message in ranks(tmp_path, table, *LONG, patch=FAULTS[message]).end(1, 1)
    checkpoint = torch.load(tmp_path / "run/checkpoint.pt")
    assert checkpoint["step"] == 3 and all(value.isfinite().all() for value in checkpoint["model"].values())


def test_workers_save_on_a_signal_that_has_also_ended_torchrun(tmp_path, table):
    """SLURM signals every process of a job, and torchrun waits for none if it gets a second from its parent."""
    patch = FAULTS["torchrun was killed"].replace(
        "    end_step(", "    run.step < 3 or os.kill(os.getpid(), 15)\n    end_step("
    )
    ranks(tmp_path, table, *LONG, "--save-every", 1000, patch=patch).end(143, 143)
    assert torch.load(tmp_path / "run/checkpoint.pt")["step"] == 4


def test_a_folder_has_one_owner_and_a_killed_one_leaves_no_lock(tmp_path, table):
    owner = ranks(tmp_path, table, "--epochs", 10**6, world=1).wait_for("Run folder")
    try:
        with pytest.raises(datasets.UserError, match="in use by another job"):
            train(VIT, table, tmp_path / "run", "--resume", "--fold", 1)
    finally:
        owner.processes[0].kill()
    owner.end(-9)
    assert (train(VIT, table, tmp_path / "run", "--resume") / "metrics.json").exists()


def test_an_error_of_use_is_one_message_without_a_traceback(tmp_path):
    [line] = ranks(tmp_path, tmp_path / "nowhere", world=1).end(1).splitlines()
    assert str(tmp_path / "nowhere") in line


def test_mocos_queue_receives_the_keys_of_every_rank(tmp_path, table):
    patch = f"""
info_nce, made = script.info_nce, []
def recorded(queries, keys, *rest):
    made.append(keys)
    torch.save(torch.cat(made), {str(tmp_path)!r} + "/keys" + os.environ["RANK"])
    return info_nce(queries, keys, *rest)
script.info_nce = recorded"""
    flags = ["--method", "moco", "--epochs", 0, "--pretrain-epochs", 1, "--batch-size", 9, "--moco-queue", 36]
    ranks(tmp_path, table, *flags, script=BASELINES, patch=patch).end()
    keys = torch.cat([torch.load(tmp_path / f"keys{rank}") for rank in "01"])
    queue = torch.load(tmp_path / "run/checkpoint.pt")["model"]["queue"]
    assert len(keys) == 36 and sorted(queue.tolist()) == sorted(keys.tolist())


def test_a_run_needs_few_open_files_and_no_more_than_ascii_of_its_terminal(tmp_path):
    patch = """
import resource, sys
resource.setrlimit(resource.RLIMIT_NOFILE, (32, 32))
sys.stdout.reconfigure(encoding="ascii")"""
    table = make_table(tmp_path, 64 * 40, ("ulcère", "normal"))  # forty shards
    assert r"ulc\xe8re" in ranks(tmp_path, table, "--epochs", 1, "--batch-size", 256, world=1, patch=patch).end()


def wait_for_checkpoint(folder):
    deadline = time.monotonic() + 60
    while not (folder / "checkpoint.pt").exists():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.mark.slow
def test_max_restarts_with_resume_recovers_from_a_killed_worker(tmp_path, table, left_alone):
    flags = tiny_flags(VIT, table, tmp_path, *LONG, "--resume")
    process, _ = start([*launcher(2), "--max-restarts=1", str(ROOT / f"{VIT}.py"), *flags])
    wait_for_checkpoint(tmp_path)
    os.kill(children(process.pid)[-1], signal.SIGKILL)
    assert "resuming" in process.communicate(timeout=200)[0] and process.returncode == 0
    assert differences(tmp_path, left_alone) == []


@pytest.mark.slow
def test_a_killed_torchrun_ends_its_workers(tmp_path, table):
    process, _ = start(command(VIT, table, tmp_path, *ENDLESS, processes=2))
    wait_for_checkpoint(tmp_path)
    process.kill()
    assert "torchrun was killed" in process.communicate(timeout=60)[0]  # the pipe closes once the workers have gone


@pytest.mark.slow
@pytest.mark.parametrize("script, processes, flags", [(VIT, 0, LONG), (BASELINES, 2, ["--method", "moco"])])
def test_killed_at_random_moments_a_run_ends_as_if_left_alone(tmp_path, table, script, processes, flags):
    words = [str(ROOT / f"{script}.py"), *tiny_flags(script, table, "", "--save-every", 0, *flags)]
    wrong, places = trial(processes, words, tmp_path, kills=2, seed=0)
    assert wrong == [] and len(places) == 2
    assert "at step" in places[-1]  # or the run would only have started anew
