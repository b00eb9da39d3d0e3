"""Judge and use what the training scripts made, and check a dataset before training. See docs/evaluation.md.

python evaluate.py audit --data labels.csv
python evaluate.py report runs/my-run
python evaluate.py compare runs/*
python evaluate.py predict runs/my-run examination/ --out frames.csv
python evaluate.py export runs/my-run --out model.pt2
"""

import argparse
import base64
import html
import io
import json
import math
import os
import re
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn

if TYPE_CHECKING or not __package__:
    import baselines
    import cmixup_simsiam
    import datasets
    import vit_pool_capsule
else:
    from . import baselines, cmixup_simsiam, datasets, vit_pool_capsule

plumbing = cmixup_simsiam  # any of the three would do: their plumbing is the same text
UserError, some = datasets.UserError, datasets.some
# A model file names its script, which is only ever looked up here: it cannot have a module of its choice imported.
BUILDERS = {script.SCRIPT: script.build_classifier for script in (cmixup_simsiam, vit_pool_capsule, baselines)}
SCORES = {
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "macro_f1": "Macro F1",
    "mcc": "MCC",
    "macro_precision": "Macro precision",
    "macro_recall": "Macro recall",
    "macro_specificity": "Macro specificity",
    "weighted_f1": "Weighted F1",
    "majority_accuracy": "Majority class",
}
HEADLINE = list(SCORES)[:4]
RESAMPLES = 1000
MAX_CLASSES = 500
NEAR_COPY = 3.0  # the root mean square difference, out of 255, of two 16 px thumbnails
EXIT_SKIPPED = 3


def note(text: str) -> None:
    """Say something beside the result, so that standard output can be piped."""
    print(("\r\033[K" if sys.stderr.isatty() else "") + text, file=sys.stderr, flush=True)


# ---- Predictions and runs


@dataclass(slots=True)
class Prediction:
    filename: str
    label: str
    group: str
    predicted: str
    probabilities: dict[str, float]
    source: Path  # the table that it came from


@dataclass
class Result:
    """A run folder, finished or not, or a predictions table alone."""

    path: Path
    rows: list[Prediction] = field(default_factory=list)
    config: dict[str, Any] = field(default_factory=dict)
    log: list[dict[str, Any]] = field(default_factory=list)


def read_probability(cell: str) -> float:
    """A decimal comma is no doubt in a number that cannot pass 1."""
    value = float(cell.removesuffix("%").replace(",", ".")) / (100 if cell.endswith("%") else 1)
    if not 0 <= value <= 1.000001:
        raise ValueError(cell)
    return value


def read_predictions(path: Path, chosen_group: str | None = None) -> list[Prediction]:
    """Any tool's table: `label`, with `predicted` or a column `p_<class>` for each class."""
    header, lines = datasets.read_table(path, "label")
    keys, group = [datasets.column_key(name) for name in header], datasets.group_column(path, header, chosen_group)
    table = list(lines)
    named = {row.get(key, "") for _, row in table for key in ("label", "predicted")} - {""}
    datasets.check_spelling("Classes", named)
    spelled = {name.casefold(): name for name in named}
    columns = {key: spelled.get(key[2:].casefold(), key[2:]) for key in keys if key.startswith("p_")}
    if not table or not (columns or "predicted" in keys):
        raise UserError(f"{path} needs rows with a column predicted, or a column p_<class> for each class.")
    if len(named) + len(columns) > 2 * MAX_CLASSES or len(named) > MAX_CLASSES:
        raise UserError(f"{path} is over the limit of {MAX_CLASSES} classes. Do label and predicted hold class names?")
    if not columns and {row["label"] for _, row in table}.isdisjoint(row["predicted"] for _, row in table):
        raise UserError(f"In {path}, label and predicted have no class in common. Both must use the same names.")
    others = named - set(columns.values())
    if columns and others and (len(columns), len(others)) != (1, 1):  # of two classes, one column is enough
        raise UserError(f"{path} has no column p_<class> for {some(others)}.")
    grouped = group and (chosen_group or group != "group" or any(row[group] for _, row in table))
    needed = [key for key in ("filename", "label", "predicted", group if grouped else None) if key in keys]

    rows: dict[str | int, Prediction] = {}
    for line, row in table:
        if blank := [key for key in needed if key and not row[key]]:
            raise UserError(f"{path}, line {line}: {blank[0]} is blank. Fill it in or remove the row.")
        try:
            p = {name: read_probability(row[key]) for key, name in columns.items()}
        except ValueError as error:
            raise UserError(f"{path}, line {line}: probabilities must be numbers from 0 to 1 ({error}).") from None
        p |= {name: max(0, 1 - sum(p.values())) for name in others if columns}
        if p and abs(sum(p.values()) - 1) > 0.01 + 0.005 * len(p):  # room for rounding to two places
            raise UserError(f"{path}, line {line}: the probabilities add up to {sum(p.values()):.3f}, not 1.")
        filename = datasets.clean_filename(row["filename"]) if "filename" in row else ""
        predicted = row.get("predicted") or max(p, key=p.__getitem__)
        new = Prediction(filename, row["label"], row.get(group or "group", ""), predicted, p, path)
        if rows.setdefault(filename or line, new) != new:
            raise UserError(f"{path}, line {line}: {filename} stands twice, with different values. Keep one row.")
    datasets.check_spelling("Groups", {row.group for row in rows.values()})
    return list(rows.values())


def read_result(path: Path, chosen_group: str | None = None) -> Result:
    if path.is_file():
        return Result(path, read_predictions(path, chosen_group))
    if not (path / "config.json").is_file():
        raise UserError(f"{path} is neither a run folder, which holds config.json, nor a predictions table.")
    try:
        config = json.loads((path / "config.json").read_text("utf-8"))
        if config["format_version"] != plumbing.FORMAT_VERSION:
            raise UserError(f"{path} was written by a newer CleanEndo. Upgrade to read it.")
        log = (path / "log.jsonl").read_text("utf-8") if (path / "log.jsonl").exists() else ""
        result = Result(path, [], config, [json.loads(line) for line in log.splitlines() if line.strip()])
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"config.json or log.jsonl in {path} is damaged, or not CleanEndo's ({error}).") from None
    if (path / "metrics.json").exists():
        result.rows = read_predictions(path / "predictions.csv")
    return result


class TestSet:
    """The predictions of one or more folds, joined, as arrays in the order of the file names."""

    def __init__(self, results: Sequence[Result]) -> None:
        self.rows = sorted((row for result in results for row in result.rows), key=lambda row: row.filename)
        if twice := [name for name, count in Counter(row.filename for row in self.rows).items() if name and count > 1]:
            raise UserError(
                f"{some((str(result.path) for result in results), 5)} are not folds of one split, so they cannot be "
                f"joined: they share test images ({some(twice, 3)}). Seeds and methods go to evaluate.py compare."
            )
        if len({frozenset(row.probabilities) for row in self.rows}) > 1:
            raise UserError("The folds give probabilities for different classes, so they cannot be joined.")
        self.classes = sorted({*self.rows[0].probabilities, *(n for r in self.rows for n in (r.label, r.predicted))})
        datasets.check_spelling("Classes", self.classes)
        index = {name: position for position, name in enumerate(self.classes)}
        self.labels = np.array([index[row.label] for row in self.rows])
        self.predicted = np.array([index[row.predicted] for row in self.rows])
        self.probabilities, self.confidence = None, np.zeros(len(self.rows))
        if self.rows[0].probabilities:
            self.probabilities = np.array([[row.probabilities[name] for name in self.classes] for row in self.rows])
            self.confidence = self.probabilities[np.arange(len(self.rows)), self.predicted]
        self.grouped = all(row.group for row in self.rows)
        self.units = np.arange(len(self.rows))  # what the bootstrap resamples
        if self.grouped:
            self.units = np.unique([row.group for row in self.rows], return_inverse=True)[1]

    def metrics(self, weights: np.ndarray | None = None) -> dict[str, Any]:
        count = len(self.classes)
        confusion = np.bincount(self.labels * count + self.predicted, weights, count**2)
        return plumbing.classification_metrics(confusion.reshape(count, count).astype(int), self.classes)


def missing_folds(results: Sequence[Result]) -> list[int]:
    expected = max(result.config.get("folds") or 0 for result in results)
    return sorted(set(range(expected)) - {result.config.get("fold") for result in results if result.rows})


# ---- Statistics


def bootstrap(test: TestSet, units: np.ndarray) -> Iterator[dict[str, Any]]:
    """The metrics of each resample of whole units. The same units get the same resamples, which pairs models."""
    rng, count = np.random.default_rng(0), units.max() + 1
    for _ in range(RESAMPLES if count > 1 else 0):
        yield test.metrics(np.bincount(rng.integers(count, size=count), minlength=count)[units])


def interval(samples: Iterable[float | None]) -> list[float] | None:
    """The central 95% of the resamples in which the score exists."""
    known = [sample for sample in samples if sample is not None and not math.isnan(sample)]
    return np.percentile(known, [2.5, 97.5]).tolist() if known else None


def ranking_scores(positive: np.ndarray, score: np.ndarray) -> dict[str, float | None]:
    """One class against the rest. Tied scores share a threshold."""
    order = np.argsort(-score)
    thresholds = np.append(np.flatnonzero(np.diff(score[order])), len(score) - 1)
    hits = np.cumsum(positive[order])[thresholds]
    alarms = thresholds + 1 - hits
    if not hits[-1]:
        return {"auroc": None, "average_precision": None}
    new_hits, new_alarms = np.diff(hits, prepend=0), np.diff(alarms, prepend=0)
    return {
        "auroc": float(new_alarms @ (hits - new_hits / 2) / hits[-1] / alarms[-1]) if alarms[-1] else None,
        "average_precision": float(new_hits @ (hits / (thresholds + 1)) / hits[-1]),
    }


def calibration(confidence: np.ndarray, right: np.ndarray) -> dict[str, Any]:
    """The expected calibration error of the predicted class, over ten bins of equal width."""
    which = np.searchsorted(np.linspace(0, 1, 11)[1:-1], confidence)
    bins = [
        {"images": int(chosen.sum()), "confidence": confidence[chosen].mean(), "accuracy": right[chosen].mean()}
        for chosen in (which == number for number in np.unique(which))
    ]
    error = sum(b["images"] * abs(b["accuracy"] - b["confidence"]) for b in bins) / len(right)
    return {"calibration_error": error, "reliability": bins}


def figures(test: TestSet) -> dict[str, Any]:
    """The keys of metrics.json, with intervals, and what only probabilities can give."""
    result, samples, recalls = test.metrics(), defaultdict(list), defaultdict(list)
    for sample in bootstrap(test, test.units):
        sample["gain_over_majority"] = sample["accuracy"] - sample["majority_accuracy"]
        for key in [*SCORES, "gain_over_majority"]:
            samples[key].append(sample[key])
        for name, scores in sample["per_class"].items():
            recalls[name].append(scores["recall"])
    result["intervals"] = {key: interval(samples[key]) for key in [*SCORES, "gain_over_majority"]}
    result["groups"] = int(test.units.max() + 1) if test.grouped else None
    for index, (name, scores) in enumerate(result["per_class"].items()):
        units = len(np.unique(test.units[test.labels == index]))
        scores["groups"] = units if test.grouped else None
        scores["recall_interval"] = interval(recalls[name]) if units > 1 else None
        scores |= {"auroc": None, "average_precision": None}
        if test.probabilities is not None:
            scores |= ranking_scores(test.labels == index, test.probabilities[:, index])
    if test.probabilities is None:
        return result | {"calibration_error": None, "reliability": []}
    return result | calibration(test.confidence, test.labels == test.predicted)


def run_warnings(results: Sequence[Result], private: bool) -> list[str]:
    """What the runs themselves show. A run's own warnings name files and groups after a colon."""
    found = []
    demo_names = (re.fullmatch(r"generated_\d+\.png", row.filename) for result in results for row in result.rows[:1])
    if any(result.config.get("data_kind") == "demo" for result in results) or any(demo_names):
        found.append("The images are GENERATED. These scores say nothing about real endoscopy.")
    for result in results:
        config = result.config
        texts = [text for text in config.get("warnings", []) if not text.startswith("Untested")]
        if config.get("skipped"):
            texts.append(f"{len(config['skipped']):,} unreadable files were skipped: {some(config['skipped'], 3)}.")
        if any(line.get("spread", 1) < 0.1 for line in [x for x in result.log if x["stage"] == "pretrain"][-1:]):
            texts.append("Pretraining has collapsed: the spread of its embeddings is near 0.")
        if config and not result.rows:
            texts.append("The run has not finished." if config["epochs"] else "The run only pretrains.")
        found += [re.sub(r"(?s): .*", ".", text) if private else text for text in texts]
    if len(names := {result.config["name"] for result in results if result.config}) > 1:
        found.append(f"The joined runs have different names: {some(names)}.")
    if any(result.rows for result in results) and (missing := missing_folds(results)):
        found.append(f"Folds {', '.join(map(str, missing))} are not included, and folds can differ a lot.")
    return list(dict.fromkeys(found))


def score_warnings(scores: dict[str, Any]) -> list[str]:
    found, tested = [], {name: row for name, row in scores["per_class"].items() if row["images"]}
    if scores["untested"]:
        found.append(f"Untested, as the test set has none: {some(scores['untested'], 30)}.")
    if missed := [name for name, row in tested.items() if row["recall"] == 0]:
        found.append(f"The model finds no image of: {some(missed, 30)}.")
    if scores["calibration_error"] is None:
        found.append("The table has no columns p_<class>, so there is no AUROC, average precision or calibration.")
    if scores["groups"] is None:
        found.append("The intervals treat images as independent. If some share a patient, they are too narrow.")
    elif scores["groups"] < 20:
        found.append(f"Few groups in the test set ({scores['groups']}): the intervals are rough, and often too narrow.")
    if thin := [name for name, row in tested.items() if row["images"] < 10 or row["groups"] == 1]:
        found.append(f"Tested on under ten images, or on one group: {some(thin, 30)}.")
    return found


# ---- Saved models


class Classifier(nn.Module):
    """A model.pt: from images [N, 3, size, size] on a scale of 0 to 255, to logits."""

    mean: Tensor
    gain: Tensor

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.path = path / "model.pt" if path.is_dir() else path
        if not self.path.is_file():
            raise UserError(f"{self.path} does not exist. A run writes model.pt when its training with labels ends.")
        saved = plumbing.load_file(self.path)
        try:
            self.classes, self.preprocessing = list(saved["classes"]), saved["preprocessing"]
            self.size = int(self.preprocessing["image_size"])
            self.network = BUILDERS[saved["settings"]["script"]](saved["settings"], len(self.classes))
            plumbing.set_weights(self.network, saved["weights"])
            self.register_buffer("mean", 255 * torch.tensor(self.preprocessing["mean"]).view(3, 1, 1))
            self.register_buffer("gain", 1 / (255 * torch.tensor(self.preprocessing["std"]).view(3, 1, 1)))
        except (KeyError, TypeError, ValueError, RuntimeError):
            raise UserError(f"{self.path} is not the model.pt of a CleanEndo run. Give that, or its folder.") from None
        self.eval().requires_grad_(False)

    def forward(self, images: Tensor) -> Tensor:
        return self.network((images.float() - self.mean) * self.gain)


def choose_device(wanted: str) -> torch.device:
    torch.backends.cudnn.allow_tf32 = False
    return plumbing.choose_device(wanted, plumbing.count_gpus(), 0, 1)[0]


def saliency(model: Classifier, pixels: np.ndarray, target: int) -> np.ndarray:
    """[size, size] from 0 to 1: how strongly each place moves the target's log-odds (Simonyan et al., 2014).

    The input gradient needs nothing of a network's insides. Averaging over the flips and blurring take off its noise.
    """
    image = torch.from_numpy(pixels).to(model.mean.device).float().requires_grad_()
    energy = torch.zeros_like(image[0])
    for axes in ([], [1], [2], [1, 2]):
        logits = model(image.flip(axes)[None])[0]
        rest = torch.cat([logits[:target], logits[target + 1 :]])
        energy += torch.autograd.grad(logits[target] - rest.logsumexp(0), image)[0].square().sum(0)
    for _ in range(2):
        width = model.size // 16 | 1 if model.size >= 48 else 3
        energy = F.avg_pool2d(energy[None], width, 1, width // 2)[0]
    return (energy / energy.max().clamp(min=1e-30)).cpu().numpy()


# ---- report

STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2430; background: #fff; margin: 0 auto; max-width: 1120px;
       padding: 8px 20px 40px; overflow-wrap: anywhere }
h1 { font-size: 26px; margin: 16px 0 0 } h2 { font-size: 18px; margin: 30px 0 6px } h3 { font-size: 15px }
p { margin: 6px 0 } small, .quiet { color: #566273 } .verdict { font-size: 19px; margin: 12px 0 }
.grid { display: grid; gap: 12px; grid-template-columns: repeat(auto-fill, minmax(240px, 1fr)) }
.wide { grid-template-columns: repeat(auto-fill, minmax(300px, 1fr)) }
.cards { display: grid; gap: 10px; grid-template-columns: repeat(auto-fit, minmax(140px, 1fr)) }
.cards div { background: #f0f4f9; border-radius: 8px; padding: 8px 14px } .cards b { display: block; font-size: 26px }
.wary { background: #fff6e0; border-left: 4px solid #d99100; margin: 14px 0; padding: 8px 14px }
.wary ul { margin: 2px 0; padding-left: 20px } .scroll { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; overflow-wrap: normal }
td, th { padding: 4px 10px; border-bottom: 1px solid #e2e7ee; text-align: right } td { white-space: nowrap }
th:first-child { text-align: left; position: sticky; left: 0; background: #fff } tbody th { font-weight: 400 }
.matrix { font-size: 13px } .matrix td { text-align: center; padding: 5px 2px; min-width: 30px }
.many thead th { padding: 4px 0; text-align: center; vertical-align: bottom; font-weight: 400 }
.many thead span { writing-mode: vertical-rl; transform: rotate(180deg); text-align: left; max-height: 230px }
figure { margin: 0; font-size: 13px } figure img { width: 49%; margin-right: 1%; border-radius: 4px }
svg { display: block; width: 100%; max-width: 340px; font-size: 11px } svg text { fill: #566273 }
.settings td { white-space: normal; text-align: left }
"""
COLOURS = ("#1f62b3", "#c9560c", "#1d8a5b", "#8248b8", "#77620c")
CURVES = {  # a chart's title, its stage, and its keys in log.jsonl
    "Mixing schedule": ("pretrain", {"alpha": "α", "mean_lambda": "mean λ drawn"}),
    "Pretraining loss": ("pretrain", {"loss": "loss"}),
    "Embeddings": ("pretrain", {"spread": "spread", "knn_accuracy": "validation kNN"}),
    "Training loss": ("train", {"loss": "loss"}),
    "Validation": ("train", {"val_accuracy": "accuracy", "val_macro_f1": "macro F1"}),
}
Line = tuple[str, list[tuple[float, float]]]  # its name in the legend, and its points


class Html(str):
    """Markup. Every other string is text, and is escaped on its way into a tag."""


def tag(element: str, *children: Any, **attributes: Any) -> Html:
    written = "".join(f' {key.strip("_").replace("_", "-")}="{html.escape(str(v))}"' for key, v in attributes.items())
    inside = "".join(child if isinstance(child, Html) else html.escape(str(child)) for child in children)
    return Html(f"<{element}{written}>" + ("" if element in ("img", "meta", "br") else f"{inside}</{element}>"))


def html_table(header: Sequence[Any], rows: Iterable[Sequence[Any]], kind: str = "") -> Html:
    """A cell that is markup already is a whole <td>."""
    body = [tag("tr", tag("th", a), *(c if isinstance(c, Html) else tag("td", c) for c in b)) for a, *b in rows]
    head = tag("thead", tag("tr", *(tag("th", tag("span", name)) for name in header)))
    return tag("div", tag("table", head, tag("tbody", *body), class_=kind), class_="scroll")


def decimal(value: float | None) -> str:
    return "–" if value is None else f"{value:.3f}"


def span(bounds: list[float] | None) -> str:
    """Where all resamples agree, as when nothing is wrong, the bootstrap has learned nothing of the uncertainty."""
    return f"{bounds[0]:.3f} to {bounds[1]:.3f}" if bounds and bounds[0] < bounds[1] else "no interval"


def ticks(values: list[float], least_step: float) -> np.ndarray:
    """Round numbers that enclose the values."""
    rough = max((max(values) - min(values)) / 5, least_step)
    step = next(s for m in (1, 2, 5, 10) if (s := m * 10 ** math.floor(math.log10(rough))) >= rough)
    first = math.floor(min(values) / step)
    return step * np.arange(first, max(math.ceil(max(values) / step), first + 1) + 1)


def chart(title: str, x_name: str, lines: list[Line], stairs: bool = False) -> Html:
    xs = ticks([0, *(x for _, points in lines for x, _ in points)], 1 if x_name == "epoch" else 0.01)
    ys = ticks([y for _, points in lines for _, y in points], 0.001)
    colours = dict(zip(dict.fromkeys(name for name, _ in lines), COLOURS, strict=False))

    def at(x: float, y: float) -> tuple[float, float]:
        return round(np.interp(x, xs[[0, -1]], [40, 250]), 1), round(np.interp(y, ys[[0, -1]], [160, 10]), 1)

    marks = [tag("text", x_name, x=145, y=192, text_anchor="middle")]
    marks += [tag("text", f"{x:g}", x=at(x, 0)[0], y=176, text_anchor="middle") for x in xs]
    for y in ys:
        marks.append(tag("path", d=f"M40 {at(0, y)[1]}H250", stroke="#e2e7ee"))
        marks.append(tag("text", f"{y:g}", x=35, y=at(0, y)[1] + 4, text_anchor="end"))
    for name, points in lines:
        places = [at(*point) for point in points]
        start = at(0, points[0][1]) if stairs else places[0]
        path = "".join(f"V{y}H{x}" if stairs else f"L{x} {y}" for x, y in places)
        marks.append(tag("path", d="M{} {}".format(*start) + path, stroke=colours[name], fill="none"))
        marks += [tag("circle", cx=x, cy=y, r=2, fill=colours[name]) for x, y in places if len(places) <= 30]
    legend = [tag("span", f" ● {name}", style=f"color:{c};white-space:nowrap") for name, c in colours.items()]
    drawing = tag("svg", *marks, viewBox="0 0 260 198", role="img", aria_label=title)
    return tag("figure", tag("figcaption", tag("b", title), tag("br"), *legend), drawing)


def curves_section(results: Sequence[Result]) -> list[Html]:
    charts = []
    for title, (stage, keys) in CURVES.items():
        lines = [
            (name, [(x["epoch"] + 1, x[key]) for x in result.log if x["stage"] == stage and x.get(key) is not None])
            for result in results
            for key, name in keys.items()
        ]
        if lines := [line for line in lines if line[1]]:
            charts.append(chart(title, "epoch", lines, stairs="alpha" in keys))
    return [tag("h2", "Training"), tag("div", *charts, class_="grid")] if charts else []


def verdict(scores: dict[str, Any]) -> str:
    gain, bounds = scores["accuracy"] - scores["majority_accuracy"], scores["intervals"]["gain_over_majority"]
    against = f"always answering the largest class, which scores {scores['majority_accuracy']:.1%}"
    if gain <= 0:
        return f"Accuracy is {scores['accuracy']:.1%}: no better than {against}."
    doubt = "" if bounds and bounds[0] > 0 else " This test set is too small to tell that lead from chance."
    return f"Accuracy is {scores['accuracy']:.1%}: {100 * gain:.1f} points above {against}.{doubt}"


def headline_section(scores: dict[str, Any]) -> list[Html]:
    cards = [
        tag("div", SCORES[key], tag("b", decimal(scores[key])), tag("small", span(scores["intervals"][key])))
        for key in [*HEADLINE, "majority_accuracy"]
    ]
    units = f"{scores['groups']:,} groups" if scores["groups"] else "images"
    method = f"{scores['images']:,} test images. Ranges are 95% intervals from {RESAMPLES:,} resamples of the {units}."
    return [tag("p", verdict(scores), class_="verdict"), tag("div", *cards, class_="cards"), tag("small", method)]


def scores_section(scores: dict[str, Any]) -> list[Html]:
    columns = {"specificity": "Specificity", "precision": "Precision", "f1": "F1", "auroc": "AUROC"}
    columns |= {"average_precision": "Average precision"}
    per_class, matrix = [], []
    for index, (name, row) in enumerate(scores["per_class"].items()):
        sensitivity = [decimal(row["recall"]), span(row["recall_interval"]) if row["images"] else "untested"]
        per_class.append([name, f"{row['images']:,}", *sensitivity, *(decimal(row[key]) for key in columns)])
        cells = []
        for column, count in enumerate(scores["confusion"][index]):
            share, hue = count / max(1, row["images"]), "31 98 179" if column == index else "201 86 12"
            style = f"background:rgb({hue}/{0.75 * math.sqrt(share):.2f})" + (";color:#fff" if share > 0.8 else "")
            cells.append(tag("td", count or "·", style=style, title=f"{name} as {scores['classes'][column]}"))
        matrix.append([name, *cells])
    overall = [[name, decimal(scores[key]), span(scores["intervals"][key])] for key, name in SCORES.items()]
    parts = [
        tag("h2", "Each class"),
        html_table(["Class", "Images", "Sensitivity", "95% interval", *columns.values()], per_class),
        tag("h2", "Confusion matrix"),
        tag("small", "Rows are true classes and columns predicted ones. The shade is the share of the row."),
        html_table(["", *scores["classes"]], matrix, "matrix many" if len(matrix) > 5 else "matrix"),
        tag("h2", "All scores"),
        html_table(["Score", "Value", "95% interval"], overall),
    ]
    if bins := scores["reliability"]:
        lines = [("ideal", [(0.0, 0.0), (1.0, 1.0)]), ("model", [(b["confidence"], b["accuracy"]) for b in bins])]
        rows = [[decimal(b["confidence"]), decimal(b["accuracy"]), f"{b['images']:,}"] for b in bins]
        plot = chart("Accuracy by confidence", "confidence", lines)
        parts += [
            tag("h2", "Calibration"),
            tag("p", f"Expected calibration error: {scores['calibration_error']:.3f}, over ten bins of equal width."),
            tag("div", plot, html_table(["Confidence", "Accuracy", "Images"], rows), class_="grid wide"),
        ]
    return parts


def picture(image: Image.Image, description: str) -> Html:
    file = io.BytesIO()
    image.save(file, "JPEG", quality=88)
    return tag("img", src=f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}", alt=description)


def overlay(image: Image.Image, heat: np.ndarray) -> Image.Image:
    """The image in grey, with yellow where the heat is."""
    mask = Image.fromarray((220 * heat).astype(np.uint8)).resize(image.size, Image.Resampling.BICUBIC)
    grey = image.convert("L").point(lambda value: value * 0.7).convert("RGB")
    return Image.composite(Image.new("RGB", image.size, "#ffe000"), grey, mask)


def choose_examples(test: TestSet) -> dict[str, list[int]]:
    """The eight most confident errors, and the most confident right answers, with classes taking turns."""
    order = np.argsort(-test.confidence, kind="stable")
    is_right = (test.labels == test.predicted)[order]
    right = [order[is_right & (test.labels[order] == label)][:8].tolist() for label in range(len(test.classes))]
    in_turn = [rows[turn] for turn in range(8) for rows in right if turn < len(rows)]
    wrong = "Wrong" if test.probabilities is None else "Most confidently wrong"
    return {wrong: order[~is_right][:8].tolist(), "Right": in_turn[:8]}


def images_section(test: TestSet, results: Sequence[Result], args: argparse.Namespace) -> list[Html]:
    origin = {result.rows[0].source: result for result in results if result.rows}
    device, models, parts, absent = choose_device(args.device), {}, [], 0
    for title, chosen in choose_examples(test).items():
        shown = []
        for index in chosen:
            row = test.rows[index]
            result = origin[row.source]
            path = Path(args.image_root or result.config.get("data_root", row.source.parent)) / row.filename
            try:
                image = datasets.open_image(path).resize((192, 192), Image.Resampling.BILINEAR)
            except UserError:
                absent += 1
                continue
            pictures = [picture(image, row.label)]
            if (result.path / "model.pt").exists():
                if row.source not in models:
                    models[row.source] = Classifier(result.path).to(device)
                model = models[row.source]
                heat = saliency(model, datasets.decode(path, model.size), model.classes.index(row.predicted))
                pictures.append(picture(overlay(image, heat), "saliency"))
            answer = f", predicted {row.predicted}" + (f" ({test.confidence[index]:.3f})" if row.probabilities else "")
            caption = tag("figcaption", tag("b", row.label), answer, tag("br"), tag("small", row.filename))
            shown.append(tag("figure", *pictures, caption))
        parts += [tag("h3", title), tag("div", *shown, class_="grid")] if shown else []
    remarks = ["Yellow marks where the pixels most move the predicted class's score."] if models else []
    remarks += [f"{absent} images could not be read. If they have moved, give --image-root."] if absent else []
    return [tag("h2", "Images"), tag("small", " ".join(remarks)), *parts]


def settings_section(config: dict[str, Any], private: bool) -> list[Html]:
    keys = ["script", "arch", "parameters", "image_size", "pretrain_epochs", "epochs", "batch_size", "lr", "balance"]
    keys += ["label_fraction", "seed", "data_kind", "device", "precision"] + ([] if private else ["split", "command"])
    rows = [[key.replace("_", " "), config[key]] for key in keys if key in config]
    return [tag("h2", "Settings"), html_table([], rows, "settings")] if rows else []


def report(args: argparse.Namespace) -> None:
    first = args.inputs[0]
    out = args.out or (first / "report.html" if first.is_dir() else first.with_suffix(".html"))
    if out.suffix.lower() not in (".html", ".htm"):
        raise UserError(f"--out {out} must end in .html.")
    results = [read_result(path, args.group_column) for path in dict.fromkeys(args.inputs)]
    title = results[0].config.get("name") or ("Predictions" if args.no_images else first.stem)
    warnings, scores, details = run_warnings(results, args.no_images), {}, []
    top = [tag("p", "There are no test scores. The curves below show the epochs so far.", class_="verdict")]
    if any(result.rows for result in results):
        test = TestSet(results)
        scores = figures(test)
        warnings += score_warnings(scores)
        top, details = headline_section(scores), scores_section(scores)
        if not args.no_images and test.rows[0].filename:
            details += images_section(test, results, args)
    wary = tag("div", tag("b", "Be wary"), tag("ul", *(tag("li", text) for text in warnings)), class_="wary")
    body = [tag("h1", title), *top, wary if warnings else "", *details, *curves_section(results)]
    body += settings_section(results[0].config, args.no_images)
    body += [tag("p", "Made by CleanEndo. For research and pre-screening, not diagnosis.", class_="quiet")]
    head = [tag("meta", charset="utf-8"), tag("meta", name="viewport", content="width=device-width, initial-scale=1")]
    head += [tag("title", title), tag("style", Html(STYLE))]
    datasets.write_text(out, "<!doctype html>\n" + tag("html", tag("head", *head), tag("body", *body), lang="en"))
    if args.json:
        print(json.dumps(scores | {"warnings": warnings}, indent=2))
    else:
        print("\n".join(([verdict(scores)] if scores else []) + [f"Warning: {text}" for text in warnings]))
    note(f"Wrote {out}")


# ---- compare


def join_seeds(results: Sequence[Result]) -> tuple[dict[str, dict[int, TestSet]], list[str]]:
    """tests[name][seed], each with its folds joined, and remarks on what is missing or mixed."""
    folds: dict[str, dict[int, dict[int, Result]]] = defaultdict(lambda: defaultdict(dict))
    remarks = [f"{result.path} has no test scores, and is left out." for result in results if not result.rows]
    for result in (result for result in results if result.rows):
        name, seed, fold = (result.config[key] for key in ("name", "seed", "fold"))
        if (other := folds[name][seed].setdefault(fold, result)) is not result:
            raise UserError(
                f"{other.path} and {result.path} are both {name}, seed {seed}, fold {fold}. "
                "Leave one out, or train it under another --name."
            )
    may_differ = plumbing.FREE_SETTINGS | {"seed", "fold", "split", "command", "sizes", "skipped", "warnings"}
    may_differ |= {"data_root", "data_digest", "processes", "versions", "folds"}
    for name, seeds in folds.items():
        configs = [result.config for runs in seeds.values() for result in runs.values()]
        if mixed := {key for c in configs for key in c.keys() - may_differ if c[key] != configs[0].get(key)}:
            remarks.append(f"The runs named {name} differ in {some(mixed)}.")
        for seed, runs in seeds.items():
            if missing := missing_folds(list(runs.values())):
                remarks.append(f"{name}, seed {seed}, lacks folds {', '.join(map(str, missing))}.")
    tests = {name: {s: TestSet(list(runs.values())) for s, runs in seeds.items()} for name, seeds in folds.items()}
    return tests, remarks


def refuse_other_test_sets(tests: dict[str, dict[int, TestSet]], remarks: list[str]) -> None:
    (first, wanted), *others = (
        (f"{name} (seed {seed})", {(row.filename, row.label) for row in test.rows})
        for name, seeds in tests.items()
        for seed, test in seeds.items()
    )
    for other, images in others:
        if images != wanted:
            raise UserError(
                f"These runs cannot be ranked, as their test sets differ: {first} has {len(wanted):,} images, {other} "
                f"has {len(images):,}, and {len(wanted & images):,} are in both with the same label. Give every run "
                "the same --data, --classes, --split, --split-seed and folds." + "".join(f"\n  {r}" for r in remarks)
            )


def comparison_rows(tests: dict[str, dict[int, TestSet]], metric: str) -> list[dict[str, Any]]:
    """A row's score is its mean over seeds, in every resample too. Rows share the resamples, so differences pair."""
    every = [test for seeds in tests.values() for test in seeds.values()]
    units = next((test for test in every if test.grouped), every[0]).units
    rows: list[dict[str, Any]] = []
    control = np.zeros(0)
    for name, seeds in tests.items():
        scores = [test.metrics() for test in seeds.values()]
        row: dict[str, Any] = {"name": name, "seeds": len(seeds), "images": scores[0]["images"]}
        for key in SCORES:
            values = np.array([score[key] for score in scores], float)  # None becomes NaN
            row |= {key: float(np.mean(values)), f"{key}_sd": float(np.std(values, ddof=1)) if scores[1:] else None}
        drawn = [[sample[metric] for sample in bootstrap(test, units)] for test in seeds.values()]
        samples = np.array(drawn, float).mean(0)
        control = control if rows else samples
        row["metric"] = metric
        row["metric_low"], row["metric_high"] = interval(samples) or (None, None)
        row["difference"] = row[metric] - rows[0][metric] if rows else None
        row["difference_low"], row["difference_high"] = (rows and interval(samples - control)) or (None, None)
        rows.append(row)
    return rows


def markdown_text(text: str) -> str:
    """Text that stays text, whether the table is rendered or pasted into a spreadsheet."""
    return re.sub(r"^[=+\-@]|[\\`*\[\]|~$]|(?<!\w)_", r"\\\g<0>", html.escape(" ".join(text.split()), quote=False))


def markdown_table(rows: list[dict[str, Any]], metric: str) -> str:
    keys = list(dict.fromkeys([*HEADLINE, metric]))
    lines = [
        ["Name", "Seeds", "Parameters", *(SCORES[key] for key in keys)],
        ["---"] + ["---:"] * (len(keys) + 4),
    ]
    lines[0] += [f"{SCORES[metric]}, 95% interval", "Its difference from the first row (95% interval)"]
    for row in rows:
        cells = [markdown_text(row["name"]), str(row["seeds"]), f"{row['parameters'] / 1e6:.2f} M"]
        cells += [f"{row[key]:.3f}" + (f" ± {row[f'{key}_sd']:.3f}" if row["seeds"] > 1 else "") for key in keys]
        bounded = row["metric_low"] is not None
        cells.append(span([row["metric_low"], row["metric_high"]] if bounded else None))
        cells.append("" if row["difference"] is None else f"{row['difference']:+.3f}")
        if row["difference_low"] is not None:
            cells[-1] += f" ({row['difference_low']:+.3f} to {row['difference_high']:+.3f})"
        lines.append(cells)
    return "".join(f"| {' | '.join(cells)} |\n" for cells in lines)


def compare(args: argparse.Namespace) -> None:
    if files := [str(path) for path in args.runs if path.is_file()]:
        raise UserError(f"compare takes run folders, not files: {some(files)}.")
    results = [read_result(path) for path in dict.fromkeys(args.runs)]
    tests, remarks = join_seeds(results)
    if not tests:
        raise UserError("None of these runs has test scores yet.")
    refuse_other_test_sets(tests, remarks)
    configs = {result.config["name"]: result.config for result in results if result.rows}
    rows = [row | {"parameters": configs[row["name"]]["parameters"]} for row in comparison_rows(tests, args.metric)]
    remarks += ["The images are GENERATED."] * any(config["data_kind"] == "demo" for config in configs.values())
    if leaky := {r.config["name"] for r in results if any("groups are on both" in w for w in r.config["warnings"])}:
        remarks.append(f"Groups are on both the training and the test side in: {some(leaky)}.")
    groups = {row.group for seeds in tests.values() for test in seeds.values() for row in test.rows} - {""}
    remarks.append(
        f"{rows[0]['images']:,} test images; the majority class scores {rows[0]['majority_accuracy']:.3f}. Intervals "
        f"resample the {f'{len(groups):,} groups' if groups else 'images'}; ± is the standard deviation over seeds."
    )
    if args.format == "csv":
        print(datasets.table_row(rows[0]), *(datasets.table_row(row.values()) for row in rows), sep="", end="")
        note("\n".join(remarks))
    else:
        print(markdown_table(rows, args.metric), *(f"- {markdown_text(remark)}" for remark in remarks), sep="\n")


# ---- audit


def nearest(asked: Tensor, known: Tensor) -> Tensor:
    """For each row of `asked`, the index of the nearest row of `known`, without holding all distances at once."""
    centre = known.mean(0)  # small values keep the squares exact enough in float32
    known = known - centre
    lengths = known.square().sum(1)
    return torch.cat([torch.addmm(lengths, part - centre, known.T, alpha=-2).min(1)[1] for part in asked.split(512)])


def find_copies(
    names: list[str], digests: list[int], thumbnails: Tensor, pairs: Iterable[tuple[np.ndarray, np.ndarray]]
) -> dict[str, list[list[str]]]:
    """For each pair of masks, the images of the first that have a copy in the second, each with one such copy."""
    found: dict[str, list[list[str]]] = {"exact": [], "near": []}
    for asked, known in ((np.flatnonzero(a), np.flatnonzero(b)) for a, b in pairs if a.any() and b.any()):
        same_bytes = {digests[index]: index for index in known}
        closest = known[nearest(thumbnails[asked], thumbnails[known]).numpy()]
        distances = (thumbnails[asked] - thumbnails[closest]).square().mean(1).sqrt().tolist()
        for index, other, distance in zip(asked, closest, distances, strict=True):
            if digests[index] in same_bytes:
                found["exact"].append([names[index], names[same_bytes[digests[index]]]])
            elif distance <= NEAR_COPY:
                found["near"].append([names[index], names[other]])
    return found


def audit_findings(data: datasets.Data, args: argparse.Namespace) -> dict[str, Any]:
    cache_dir = None if args.no_cache else Path(args.cache_dir).expanduser()
    images = datasets.Images(data.root, [r.filename for r in data.records], 16, cache_dir, os.cpu_count() or 1, note)
    rows = [row for row in range(len(data.records)) if row not in images.bad]
    records = [data.records[row] for row in rows]
    side, labels = np.array([r.split for r in records]), np.array([data.classes.index(r.label) for r in records])
    test = side == "test"
    if not test.any() or test.all():
        raise UserError(f"A whole side is unreadable ({len(images.bad):,} files): {some(images.faults(), 3)}.")
    pixels = torch.from_numpy(images.read(rows)).float()
    given = ([record.filename for record in records], images.digests[rows].tolist(), pixels.flatten(1))
    copies = {
        "across_sides": find_copies(*given, [(test, ~test), (side == "val", side == "train")]),
        "under_two_labels": find_copies(*given, [(labels == c, labels != c) for c in range(len(data.classes))]),
    }
    small = F.avg_pool2d(pixels, 2).flatten(1)
    looked_up = labels[~test][nearest(small[test], small[~test]).numpy()]
    confusion = plumbing.confusion_matrix(labels[test], looked_up, len(data.classes))
    scores = plumbing.classification_metrics(confusion, data.classes)
    pairs = {f"{kind}_copies_{where}": found[kind] for where, found in copies.items() for kind in found}
    return {
        "images": len(data.records),
        "counts": datasets.class_counts(data),
        "untested": scores["untested"],
        "unreadable": images.faults(),
        "shared_groups": len(datasets.shared_groups(data)),
        **{key: len(found) for key, found in pairs.items()},
        "majority_accuracy": scores["majority_accuracy"],
        "thumbnail_accuracy": scores["accuracy"],
        "thumbnail_balanced_accuracy": scores["balanced_accuracy"],
        "copies": pairs,
        "warnings": data.notes,
    }


def advice(found: dict[str, Any], data: datasets.Data) -> list[str]:
    sizes = Counter(record.label for record in data.side("train")).values()
    bar = max(found["majority_accuracy"], found["thumbnail_accuracy"])
    steps = {
        "Mend or remove the unreadable files, or train with --skip-bad.": found["unreadable"],
        "Split by group (--split group), so that no video or patient is on both sides.": found["shared_groups"],
        "Give a label table with a video or patient column, if you can.": not any(r.group for r in data.records),
        "Remove the copies across sides, or put each pair in one group: they flatter the scores.": (
            found["exact_copies_across_sides"] + found["near_copies_across_sides"]
        ),
        "Look at the copies under two labels, and correct or remove them.": (
            found["exact_copies_under_two_labels"] + found["near_copies_under_two_labels"]
        ),
        "Some classes are untested: run all folds, and claim nothing for a class that stays so.": found["untested"],
        "The classes are imbalanced: judge by balanced accuracy and MCC, and try --balance.": (
            max(sizes) > 5 * min(sizes)
        ),
        f"Hold a model to an accuracy above {bar:.3f}: that much takes no training.": True,
    }
    return [step for step, applies in steps.items() if applies]


def audit(args: argparse.Namespace) -> None:
    data = datasets.load(args)
    found = audit_findings(data, args)
    found["advice"] = advice(found, data)
    if args.json:
        print(json.dumps(found, indent=2))
        return
    print(datasets.describe(data, args.fold))
    print(f"\nUnreadable files: {len(found['unreadable']):,}", *found["unreadable"], sep="\n  ")
    print(f"Groups on both the training and the test side: {found['shared_groups']:,}")
    for key, pairs in found["copies"].items():
        examples = [f"{a}  and  {b}" for a, b in pairs[:3]] + ["(--json lists them all)"] * (len(pairs) > 3)
        print(f"Images with {key.replace('_', ' ')}: {len(pairs):,}", *examples, sep="\n  ")
    print(f"\nAccuracy of the majority class: {found['majority_accuracy']:.3f}")
    print(f"Accuracy of the nearest 8×8 training thumbnail: {found['thumbnail_accuracy']:.3f}")
    print("\nWhat to do:", *found["advice"], sep="\n- ")


# ---- predict and export


def natural_order(name: str) -> list[Any]:
    """frame_2 comes before frame_10."""
    return [int(part) if position % 2 else part for position, part in enumerate(re.split(r"(\d+)", name.casefold()))]


def list_images(args: argparse.Namespace, classes: list[str]) -> tuple[Path, list[datasets.Record]]:
    if args.labeled:
        data = datasets.find(str(args.images), args.group_column)
        if not data.records:
            raise UserError(f"{args.images} has no labels. --labeled needs class folders or a label table.")
        datasets.select_classes(data, args.classes)
        known = {name.casefold(): name for name in classes}
        if unknown := {name for name in data.classes if name.casefold() not in known}:
            raise UserError(f"The model has no class {some(unknown)}. It has {some(classes, 30)}; see --classes.")
        for text in data.notes:
            note(f"Warning: {text}")
        return data.root, [datasets.Record(r.filename, known[r.label.casefold()], r.group) for r in data.records]
    if args.images.is_dir():
        files = datasets.walk(args.images)[0]
        for text in datasets.format_notes(files):
            note(f"Warning: {text}")
        return args.images, [datasets.Record(name, "") for name in datasets.only_images(args.images, files)]
    if not args.images.exists() or args.images.suffix.lower() not in datasets.IMAGE_SUFFIXES:
        raise UserError(f"{args.images} is no image or folder. A label table needs --labeled, and a video its frames.")
    return args.images.parent, [datasets.Record(args.images.name, "")]


def classify(
    model: Classifier, root: Path, records: list[datasets.Record], batch_size: int
) -> Iterator[tuple[datasets.Record, np.ndarray]]:
    """Each readable image's probabilities. The next batch is decoded meanwhile, and no more than that is held."""
    started = shown = time.monotonic()
    with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:

        def decode_from(start: int) -> list[Any]:
            part = records[start : start + batch_size]
            return [(record, pool.submit(datasets.decode, root / record.filename, model.size)) for record in part]

        ahead = decode_from(0)
        for end in range(batch_size, len(records) + batch_size, batch_size):
            batch, ahead, readable, pixels = ahead, decode_from(end), [], []
            for record, job in batch:
                try:
                    pixels.append(job.result())
                    readable.append(record)
                except UserError as error:
                    note(f"Skipped {record.filename}: {error}")
            if readable:
                logits = model(torch.from_numpy(np.stack(pixels)).to(model.mean.device)).cpu()
                yield from zip(readable, logits.double().softmax(1).numpy(), strict=True)
            done, now = min(end, len(records)), time.monotonic()
            if now - shown > (0.5 if sys.stderr.isatty() else 10) or done == len(records):
                rate, shown = done / max(now - started, 1e-6), now
                left = timedelta(seconds=round((len(records) - done) / rate))
                text = f"{done:,}/{len(records):,} images  {rate:.0f} img/s  {left} left"
                print(text, end="\033[K\r" if sys.stderr.isatty() else "\n", file=sys.stderr, flush=True)


def predict(args: argparse.Namespace) -> None:
    model = Classifier(args.model).to(choose_device(args.device))
    kept = [args.images, *(model.path.with_name(name) for name in ("predictions.csv", "split.csv"))]
    if args.out.suffix.lower() != ".csv" or args.out.resolve() in [path.resolve() for path in kept if path.exists()]:
        raise UserError(f"--out {args.out} must end in .csv, and be neither the input nor one of the run's tables.")
    root, records = list_images(args, model.classes)
    records.sort(key=lambda record: natural_order(record.filename))
    written = []

    def rows() -> Iterator[list[Any]]:
        for record, p in classify(model, root, records, args.batch_size):
            written.append(record)
            truth = [record.label, record.group] if args.labeled else []
            yield [record.filename, *truth, model.classes[p.argmax()], *p.tolist()]

    header = ["filename", *(["label", "group"] if args.labeled else []), "predicted"]
    datasets.write_table(args.out, header + [f"p_{name}" for name in model.classes], rows())
    note(f"Wrote {len(written):,} predictions to {args.out}")
    if args.labeled and written:
        print(plumbing.format_metrics(TestSet([read_result(args.out)]).metrics()))
        if (seen := model.path.with_name("seen.npy")).exists():
            digests = [datasets.digest((root / record.filename).read_bytes()) for record in written]
            if leaked := np.isin(digests, np.load(seen)).sum():
                print(f"Warning: the model has learned from {leaked:,} of these images, so this is no outside test.")
    if len(written) < len(records):
        note(f"{len(records) - len(written):,} unreadable images were skipped.")
        sys.exit(EXIT_SKIPPED)


def export(args: argparse.Namespace) -> None:
    if args.out.suffix != ".pt2":
        raise UserError(f"--out {args.out} must end in .pt2.")
    model = Classifier(args.model)
    example = torch.zeros(2, 3, model.size, model.size, dtype=torch.uint8)  # a batch of 1 would fix the batch size
    shapes = ({0: torch.export.Dim.DYNAMIC},)
    program = torch.export.export(nn.Sequential(model, nn.Softmax(1)), (example,), dynamic_shapes=shapes)
    about = {
        "classes": model.classes,
        "image_size": model.size,
        "resize": model.preprocessing["resize"],
        "input": "uint8 RGB [N, 3, image_size, image_size], from 0 to 255; normalisation is inside",
        "output": "probabilities [N, classes]",
    }
    archive = io.BytesIO()
    torch.export.save(program, archive, extra_files={"cleanendo.json": json.dumps(about)})
    with datasets.replacing(args.out) as file:
        file.write(archive.getbuffer())
    print(f"Wrote {args.out}, with this as its extra file cleanendo.json:\n{json.dumps(about, indent=2)}")


def parse_args(argv: list[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(required=True)

    def command(function: Any, summary: str) -> argparse.ArgumentParser:
        added = commands.add_parser(function.__name__, help=summary, description=summary)
        added.set_defaults(command=function)
        return added

    auditing = command(audit, "what is wrong with a dataset or a split, before training")
    datasets.add_data_flags(auditing)
    auditing.add_argument("--json", action="store_true", help="print the findings as JSON")

    reporting = command(report, "one HTML page on a run, its folds, or any tool's predictions")
    add = reporting.add_argument
    add("inputs", nargs="+", type=Path, metavar="RUN_OR_CSV", help="several folds are joined")
    add("--out", type=Path, help="by default report.html in the first run, or beside the table")
    add("--json", action="store_true", help="also print the figures")
    add("--no-images", action="store_true", help="leave out images, file names and group ids")
    add("--image-root", help="the folder that the file names start from, if the images have moved")

    add = command(compare, "a table of runs, a row for each name").add_argument
    add("runs", nargs="+", type=Path, metavar="RUN", help="the first is the control")
    add("--metric", choices=list(SCORES)[:-1], default="balanced_accuracy", help="default: %(default)s")
    add("--format", choices=["markdown", "csv"], default="markdown", help="default: %(default)s")

    predicting = command(predict, "classify a file or a folder tree")
    add = predicting.add_argument
    add("model", type=Path, metavar="RUN_OR_MODEL")
    add("images", type=Path, metavar="IMAGES")
    add("--out", type=Path, required=True, help="the CSV to write")
    add("--labeled", action="store_true", help="read IMAGES as --data is read, and score them all")
    add("--classes", help="with --labeled: paper, all, or a,b,c")
    add("--batch-size", type=datasets.number(int, 1), default=32, help="default: %(default)s")
    for shared in (reporting, predicting):
        shared.add_argument("--group-column", help="the table's video or patient column")
        shared.add_argument("--device", choices=["auto", "cpu", "cuda", "mps"], default="auto", help="for the model")

    add = command(export, "a .pt2 model that runs without this project").add_argument
    add("model", type=Path, metavar="RUN_OR_MODEL")
    add("--out", type=Path, required=True, help="the .pt2 file to write")
    return parser.parse_args(argv)


def main(argv: list[str] | None = None) -> None:
    args = parse_args(argv)
    args.command(args)


if __name__ == "__main__":
    plumbing.run_as_command(main)
