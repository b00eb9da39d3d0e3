import json
import shutil
from html.parser import HTMLParser

import numpy as np
import pytest
from support import CMIXUP, TINY, VIT, make_table, read_csv, read_json, stop_after, train, write_csv

import baselines
import datasets
import evaluate
from datasets import UserError
from evaluation.console import owning
from evaluation.model.classifier import Classifier
from evaluation.model.heat import saliency


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.sources, self.texts = [], [], []
        self.feed(path.read_text("utf-8"))
        self.text = "\n".join(self.texts)

    def handle_starttag(self, name, attributes):
        self.tags.append(name)
        self.sources += [value for key, value in attributes if key in ("src", "href")]

    def handle_data(self, text):
        self.texts.append(text)


@pytest.fixture
def report(tmp_path, capsys):
    def run(*words):
        capsys.readouterr()
        evaluate.main(["report", *map(str, words), "--json", "--out", str(tmp_path / "page.html")])
        return json.loads(capsys.readouterr().out), Page(tmp_path / "page.html")

    return run


@pytest.mark.parametrize("script", TINY)
def test_a_runs_page_opens_offline_and_repeats_its_metrics(runs, report, script):
    scores, page = report(runs[script])
    metrics = read_json(runs[script] / "metrics.json")
    assert all(scores[key] == metrics[key] for key in metrics.keys() - {"per_class", "epoch"})
    assert page.sources and all(source.startswith("data:image/") for source in page.sources)
    assert "Few groups in the test set (2)" in page.text and "Folds 1, 2, 3, 4 are not included" in page.text
    assert ("Mixing schedule" in page.text) == (script == CMIXUP)


def test_a_run_still_training_has_curves_and_no_scores(tmp_path, table, report):
    stop_after(12, VIT, table, tmp_path / "run")
    scores, page = report(tmp_path / "run")
    assert scores == {"warnings": ["The run has not finished."]} and "Training loss" in page.text


def test_folds_are_joined_and_seeds_are_not(tmp_path, table, runs, report):
    other_fold = train(VIT, table, tmp_path / "fold1", "--fold", 1)
    scores, page = report(runs[VIT], other_fold)
    parts = [read_json(folder / "metrics.json")["confusion"] for folder in (runs[VIT], other_fold)]
    assert scores["confusion"] == np.sum(parts, axis=0).tolist() and "Folds 2, 3, 4 are not" in page.text
    with pytest.raises(UserError, match="share test images"):
        report(runs[VIT], runs[CMIXUP])


def test_no_images_leaves_out_images_file_names_and_group_ids(tmp_path, report):
    table = make_table(tmp_path / "secret", sides=["train"] * 45 + ["test"] * 15)
    (tmp_path / "secret/frames/f0.bmp").unlink()
    folder = train(VIT, table, tmp_path / "run", "--skip-bad")
    private = ("video7", "f0.bmp", "secret", "data:image")
    for flags, shown in [([], True), (["--no-images"], False)]:
        scores, page = report(folder, *flags)
        everything = (tmp_path / "page.html").read_text("utf-8") + json.dumps(scores)
        assert [word in everything for word in private] == [shown] * 4
        assert "1 groups are on both the training and the test side" in page.text


def test_a_model_that_only_answers_normal_is_called_no_better_than_that(tmp_path, report):
    rows = [["label", "predicted"]] + [["normal", "normal"]] * 83 + [["polyp", "normal"]] * 17
    _, page = report(write_csv(tmp_path / "p.csv", rows))
    assert (
        "Balanced accuracy is 50.0%: no better than" in page.text
        and "one answer, the same" in page.text
        and "finds no image of: polyp" in page.text
    )


def test_moved_images_are_found_through_image_root(tmp_path, table, runs, report):
    shutil.copy(runs[VIT] / "predictions.csv", tmp_path)
    assert "give --image-root" in report(tmp_path / "predictions.csv")[1].text
    assert report(tmp_path / "predictions.csv", "--image-root", table.parent)[1].sources


def test_hostile_names_stay_text_everywhere_and_read_back_as_themselves(tmp_path, report, capsys):
    names = ["<script>", "=1+1", 'a"><b|c']
    table = make_table(tmp_path, classes=names)
    folder = train(VIT, table, tmp_path / "run", "--name", "=<script>")
    scores, page = report(folder)
    assert scores["classes"] == names and set(names) <= set(page.texts) and "script" not in page.tags
    evaluate.main(["predict", str(folder), str(table), "--labeled", "--out", str(tmp_path / "out.csv")])
    capsys.readouterr()
    evaluate.main(["compare", str(folder), "--format", "csv"])
    (tmp_path / "compare.csv").write_text(capsys.readouterr().out)
    for path in (folder / "split.csv", folder / "predictions.csv", tmp_path / "out.csv", tmp_path / "compare.csv"):
        assert not any(cell.startswith("=") for row in read_csv(path) for cell in row.values())
    assert report(tmp_path / "out.csv")[0]["classes"] == names
    assert {record.label for record in datasets.find(str(folder / "split.csv")).records} == set(names)
    evaluate.main(["compare", str(folder)])
    assert r"| \=&lt;script&gt; |" in capsys.readouterr().out


def test_saliency_lands_on_the_demo_sets_lesions(tmp_path, report):
    baselines.main(f"--arch wrn16_2 --image-size 24 --epochs 6 --batch-size 16 --run-dir {tmp_path}".split())
    model, hits = Classifier(tmp_path), []
    root = datasets.write_demo(tmp_path).parent
    for row in read_csv(tmp_path / "predictions.csv"):
        if row["label"] == row["predicted"] != "normal":
            x, y, radius = datasets.demo_image(int(row["filename"][10:13]))[2]
            pixels = datasets.decode(root / row["filename"], 24)
            heat = saliency(model, pixels, model.classes.index(row["label"]))
            top, left = np.linspace(-1, 1, 24)[list(np.unravel_index(heat.argmax(), heat.shape))]
            hits.append(np.hypot(left - x, top - y) < 1.2 * radius)  # the lesion with its rim: a tenth of the image
    assert len(hits) > 25 and np.mean(hits) > 0.85
    assert "GENERATED" in report(tmp_path)[1].text and "GENERATED" in report(tmp_path / "predictions.csv")[1].text


def test_a_score_without_errors_is_not_shown_as_certain(tmp_path, report):
    rows = [["label", "predicted"], *[["rare", "rare"]] * 3, *[["normal", "normal"]] * 30, *[["normal", "rare"]] * 9]
    scores, page = report(write_csv(tmp_path / "p.csv", rows))
    low, high = scores["per_class"]["rare"]["recall_interval"]
    assert 0.29 < low < 0.6 and high == 1 and "1.000 to 1.000" not in page.text  # Clopper and Pearson give 0.292


@pytest.mark.parametrize("held", ["page.html", "figures"])
def test_an_output_that_another_job_holds_is_refused_and_nothing_is_written(tmp_path, report, held):
    table = write_csv(tmp_path / "p.csv", [["label", "predicted"], "aa", "bb"])
    with owning(tmp_path / held, is_folder=held == "figures"), pytest.raises(UserError, match="by another job"):
        report(table, "--figures", tmp_path / "figures")
    assert list(tmp_path.iterdir()) == [table]
