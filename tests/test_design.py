"""What makes each script a single file that can be copied."""

import ast
import importlib
import itertools
import re
import shutil
import sys

import pytest
from kills import differences
from support import BASELINES, CMIXUP, ROOT, TINY, VIT, python, tiny_flags
from torch.distributed.run import get_args_parser

OWN = {"main", "parse_args", "build_classifier", "sync_batchnorm", "SCRIPT", "PRESETS"}  # each script has its own
SCRIPTS = "evaluation/model/scripts"
CONTRACT = "evaluation/model/contract"


def definitions(script):
    """Each top-level function, class and constant, by its name."""
    tree = ast.parse((ROOT / f"{script}.py").read_text("utf-8"))
    named = {node.name: node for node in tree.body if isinstance(node, ast.FunctionDef | ast.ClassDef)}
    return named | {
        ast.unparse(node.targets[0] if isinstance(node, ast.Assign) else node.target): node
        for node in tree.body
        if isinstance(node, ast.Assign | ast.AnnAssign)
    }


def text(script, node):
    return (ROOT / f"{script}.py").read_text("utf-8").splitlines()[node.lineno - 1 : node.end_lineno]


def calls(node):
    return {ast.unparse(call.func) for call in ast.walk(node) if isinstance(call, ast.Call)}


@pytest.mark.parametrize("one, other", list(itertools.combinations(TINY, 2)))
def test_what_stands_in_two_scripts_has_the_same_text(one, other):
    ours, theirs = definitions(one), definitions(other)
    shared = (ours.keys() & theirs.keys()) - OWN
    assert {"end_step", "Run", "FREE_SETTINGS"} <= shared
    assert [name for name in shared if text(one, ours[name]) != text(other, theirs[name])] == []


def test_evaluation_checks_a_network_on_the_image_that_the_scripts_use():
    assert text(SCRIPTS, definitions(SCRIPTS)["reference_image"]) == text(VIT, definitions(VIT)["reference_image"])


def test_evaluation_finds_a_head_as_baselines_py_does():
    """Their texts differ only in that the script may be given a network in training mode."""
    theirs = [line for line in text(BASELINES, definitions(BASELINES)["head_name"]) if "was_training" not in line]
    assert text(CONTRACT, definitions(CONTRACT)["head_name"]) == [line.replace(".eval()", "") for line in theirs]


@pytest.mark.parametrize("script", TINY)
def test_a_script_holds_only_what_it_uses(script):
    nodes, reached, waiting = definitions(script), set(), ["main", "run_as_command", "build_classifier"]
    while waiting:
        reached.add(name := waiting.pop())
        waiting += ({node.id for node in ast.walk(nodes[name]) if isinstance(node, ast.Name)} & nodes.keys()) - reached
    assert reached == nodes.keys()


@pytest.mark.parametrize(
    "script, loops",
    [
        (CMIXUP, {"pretrain", "fine_tune"}),
        (VIT, {"train"}),
        (BASELINES, {"train_supervised", "pretrain_moco", "train_locator"}),
    ],
)
def test_each_loop_is_written_out_before_main_with_its_forward_backward_and_step(script, loops):
    nodes = definitions(script)
    assert {name for name, node in nodes.items() if "scaler.step" in calls(node)} == loops
    for name in loops:
        (epochs,) = [node for node in nodes[name].body if isinstance(node, ast.For)]
        (steps,) = [node for node in epochs.body if isinstance(node, ast.For)]
        assert {"net", "scaler.step"} <= calls(steps) and any(".backward" in call for call in calls(steps))
        assert {"augment", "augment_with_masks"} & calls(steps)
        assert nodes[name].end_lineno < nodes["main"].lineno


@pytest.mark.parametrize("script", TINY)
def test_all_that_decides_a_result_stands_above_the_reviewers_banner(script):
    nodes, lines = definitions(script), (ROOT / f"{script}.py").read_text("utf-8").splitlines()
    (banner,) = [number for number, line in enumerate(lines) if line.startswith("# ======== Housekeeping")]
    method = ["build_classifier", "augment", "batches", "make_optimizer", "learning_rate", "autocast", "distribute"]
    assert all(nodes[name].lineno < banner for name in [*method, "join_processes", "classification_metrics", "infer"])


@pytest.mark.parametrize("path", sorted(ROOT.glob("*.py")), ids=lambda path: path.name)
def test_a_file_imports_only_the_allowed_packages(path):
    imported = set()
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom) and not getattr(node, "level", 0):
            module = getattr(node, "module", None)
            imported |= {(module or alias.name).partition(".")[0] for alias in node.names}
    own = {"datasets"} if path.stem in TINY else {"datasets", "evaluation", *TINY}
    allowed = {"numpy", "PIL"} if path.stem == "datasets" else {"torch", "torchvision", "numpy", "PIL", *own}
    assert imported - sys.stdlib_module_names <= allowed


@pytest.mark.parametrize("script", TINY)
def test_a_script_copied_with_datasets_py_into_an_empty_folder_trains_alike(tmp_path, table, runs, script):
    for name in (script, "datasets"):
        shutil.copy(ROOT / f"{name}.py", tmp_path)
    python("-E", f"{script}.py", *tiny_flags(script, table, "run"), cwd=tmp_path)
    assert differences(tmp_path / "run", runs[script]) == []


def test_a_script_runs_beside_datasets_py_in_a_project_that_has_hugging_faces_datasets(tmp_path, table, runs):
    (tmp_path / "endo").mkdir()
    (tmp_path / "datasets.py").write_text("raise RuntimeError('this stands for the other datasets')")
    for name in (VIT, "datasets"):
        shutil.copy(ROOT / f"{name}.py", tmp_path / "endo")
    python("-m", f"endo.{VIT}", *tiny_flags(VIT, table, "run"), cwd=tmp_path)
    assert differences(tmp_path / "run", runs[VIT]) == []


@pytest.mark.parametrize("script", TINY)
def test_every_flag_gets_past_torchruns_parser(script, capsys):
    with pytest.raises(SystemExit):
        importlib.import_module(script).parse_args(["--help"])
    flags = re.findall(r"(?m)^  (--[\w-]+)", capsys.readouterr().out)
    assert len(flags) > 35
    for flag in flags:
        assert get_args_parser().parse_args(["script.py", flag, "1"]).training_script_args == [flag, "1"]
