"""A researcher's own copy of a script."""

import re
import shutil

import pytest
import torch
from support import ROOT, VIT, cli, probabilities, python, read_log, stop_after, tiny_flags, train

import vit_pool_capsule
from datasets import UserError


def test_the_docs_three_edits_train_and_predict(tmp_path, table, capsys):
    section = (ROOT / "docs/guides/changing-a-method.md").read_text("utf-8")
    edits, text = re.findall(r"(?m)^-(.*)\n\+(.*)$", section), (ROOT / f"{VIT}.py").read_text("utf-8")
    assert len(edits) == 3 and all(text.count(old.strip()) == 1 for old, _ in edits)
    for old, new in edits:
        text = text.replace(old.strip(), new.strip())
    (tmp_path / "my_vit.py").write_text(text, "utf-8")
    shutil.copy(ROOT / "datasets.py", tmp_path)
    assert " confidence 0." in python("my_vit.py", *tiny_flags(VIT, table, "run"), cwd=tmp_path).stdout
    assert 1 / 3 < read_log(tmp_path / "run")[-1]["confidence"] < 1

    words = ["predict", tmp_path / "run", table.parent, "--out", tmp_path / "out.csv"]
    with pytest.raises(UserError, match="another network than vit_pool_capsule.py builds.*--script PATH"):
        cli(capsys, *words)
    cli(capsys, *words, "--script", tmp_path / "my_vit.py")
    for name, wanted in probabilities(tmp_path / "run/predictions.csv").items():
        assert probabilities(tmp_path / "out.csv")[name] == pytest.approx(wanted, abs=1e-5)
    cli(capsys, "report", tmp_path / "run")
    assert "--script PATH" in (tmp_path / "run/report.html").read_text("utf-8")


def test_a_second_parameter_group_keeps_its_own_rate_also_after_a_resume(tmp_path, table, monkeypatch):
    def two_groups(groups, kind, lr, weight_decay):
        *body, bias = groups[0]["params"]
        return torch.optim.Adam([{"params": body}, {"params": [bias], "lr": 10 * lr}], lr)

    monkeypatch.setattr(vit_pool_capsule, "make_optimizer", two_groups)
    stop_after(7, VIT, table, tmp_path)
    train(VIT, table, tmp_path, "--resume")
    last = vit_pool_capsule.learning_rate(14, 15, 0.001, 0.1, "cosine")
    groups = torch.load(tmp_path / "checkpoint.pt")["optimizer"]["param_groups"]
    assert [group["lr"] for group in groups] == pytest.approx([last, 10 * last]) and last < 1e-4


def own_copy(folder, script, *edits):
    text = (ROOT / f"{script}.py").read_text("utf-8")
    for old, new in edits:
        assert text.count(old) == 1
        text = text.replace(old, new)
    shutil.copy(ROOT / "datasets.py", folder)
    (folder / "mine.py").write_text(text, "utf-8")
    return folder / "mine.py"


def test_a_linear_layer_for_training_only_is_not_taken_for_the_head(tmp_path, table, capsys):
    with_auxiliary_layer = """
stock_classifier = build_classifier


def build_classifier(settings, classes):
    model = stock_classifier(settings, classes)
    model.auxiliary = nn.Linear(5, 7)
    return model


if __name__ == "__main__":"""
    script = own_copy(tmp_path, VIT, ('\nif __name__ == "__main__":', with_auxiliary_layer))
    python(script, *tiny_flags(VIT, table, "run"), cwd=tmp_path)
    cli(capsys, "predict", tmp_path / "run", table.parent, "--out", tmp_path / "out.csv", "--script", script)
    for name, wanted in probabilities(tmp_path / "run/predictions.csv").items():
        assert probabilities(tmp_path / "out.csv")[name] == pytest.approx(wanted, abs=1e-5)
