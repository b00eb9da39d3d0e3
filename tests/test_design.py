"""What makes each script a single file that can be copied."""

import ast
import importlib
import re
import shutil
import sys

import pytest
from support import ROOT, TINY, python, read_json, tiny_flags
from torch.distributed.run import get_args_parser


def parts(script):
    """The text before the housekeeping, the housekeeping, and its part on starting weights."""
    text = (ROOT / f"{script}.py").read_text("utf-8").rpartition("if __name__")[0]
    method, housekeeping = text.split("# ======== Housekeeping")
    return method, *housekeeping.partition("# ---- Starting weights")[::2]


def test_the_copies_of_the_housekeeping_are_identical():
    cmixup, vit, baselines = (parts(script)[1:] for script in TINY)
    assert all(cmixup) and baselines == cmixup and vit == (cmixup[0], "")


@pytest.mark.parametrize("script, loops", list(zip(TINY, [2, 1, 3], strict=True)))
def test_each_script_writes_out_its_loops_and_the_housekeeping_calls_none_of_its_code(script, loops):
    method, *housekeeping = parts(script)
    assert method.count("batch.weight).backward()") == method.count("scaler.step(optimizer)") == loops
    assert script == "baselines" or method.count("\n") <= 300
    own = set(re.findall(r"(?m)^(?:def|class) (\w+)", method)) - {"main"}
    assert not own & set(re.findall(r"(?<![\w.])(\w+)\(", "".join(housekeeping)))


@pytest.mark.parametrize("path", [*ROOT.glob("*.py"), *ROOT.glob("evaluation/*.py")], ids=lambda path: path.name)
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
def test_a_script_runs_in_an_empty_folder_beside_datasets_py(tmp_path, table, script):
    for name in (script, "datasets"):
        shutil.copy(ROOT / f"{name}.py", tmp_path)
    said = python(f"{script}.py", *tiny_flags(script, table, "run"), cwd=tmp_path).stdout
    assert read_json(tmp_path / "run/metrics.json")["images"] == 12
    for wanted in ("Split: by group", "Device: cpu, one process, fp32", "img/s", " left", "majority class", "Next: "):
        assert wanted in said


def test_a_script_runs_in_a_package_of_a_project_that_has_hugging_faces_datasets(tmp_path, table):
    (tmp_path / "endo").mkdir()
    (tmp_path / "datasets.py").write_text("raise RuntimeError('this stands for the other datasets')")
    for name in ("vit_pool_capsule", "datasets"):
        shutil.copy(ROOT / f"{name}.py", tmp_path / "endo")
    python("-m", "endo.vit_pool_capsule", *tiny_flags("vit_pool_capsule", table, "run"), cwd=tmp_path)
    assert (tmp_path / "run/model.pt").exists()


@pytest.mark.parametrize("script", TINY)
def test_every_flag_gets_past_torchruns_parser(script, capsys):
    with pytest.raises(SystemExit):
        importlib.import_module(script).parse_args(["--help"])
    flags = re.findall(r"(?m)^  (--[\w-]+)", capsys.readouterr().out)
    assert len(flags) > 35
    for flag in flags:
        assert get_args_parser().parse_args(["script.py", flag, "1"]).training_script_args == [flag, "1"]
