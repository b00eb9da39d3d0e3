"""The columns of `compare`: numbers for a CSV, and text for people."""

from dataclasses import dataclass

from .estimates import HEADLINE, SCORES
from .operating import CLINICAL, RATES
from .rows import Estimate, Row
from .statistics import decimal, percent, span

TITLES = SCORES | {"auroc": "AUROC"} | CLINICAL
Numbers = dict[str, str | float | None]  # a row of the CSV, by its columns


def mean_numbers(key: str, score: Estimate) -> Numbers:
    return {key: score.mean, f"{key}_sd": score.sd}


def interval_numbers(key: str, score: Estimate) -> Numbers:
    low, high = score.interval or (None, None)
    return {f"{key}_low": low, f"{key}_high": high}


def mean_cell(score: Estimate) -> str:
    return decimal(score.mean) + ("" if score.sd is None else f" ± {score.sd:.3f}")


def interval_cell(score: Estimate) -> str:
    return mean_cell(score) + ("" if score.mean is None else f" ({span(score.interval)})")


@dataclass
class RankedColumns:
    """Rows of one test set. To fit a paper's width, a narrow table has only the metric."""

    metric: str
    with_rates: bool

    def numbers(self, row: Row) -> Numbers:
        numbers: Numbers = {"name": row.name, "seeds": row.seeds, "images": row.images}
        for key in SCORES:
            numbers |= mean_numbers(key, row.scores[key])
        numbers["metric"] = self.metric
        numbers |= interval_numbers("metric", row.scores[self.metric])
        numbers["difference"] = row.difference.mean
        numbers |= interval_numbers("difference", row.difference)
        numbers["parameters"] = row.parameters
        numbers |= mean_numbers("auroc", row.scores["auroc"])
        numbers |= {f"fold{fold}": value for fold, value in row.by_fold.items()}
        if self.with_rates:
            numbers["threshold"] = row.threshold
            for rate in RATES:
                numbers |= mean_numbers(rate, row.scores[rate]) | interval_numbers(rate, row.scores[rate])
        return numbers

    def cells(self, row: Row, is_narrow: bool) -> dict[str, str]:
        cells = {"Name": row.name}
        if not is_narrow:
            cells["Seeds"] = str(row.seeds)
            cells["Parameters"] = f"{row.parameters / 1e6:.2f} M" if row.parameters else "–"
            cells |= {TITLES[key]: mean_cell(row.scores[key]) for key in HEADLINE}
            for rate in RATES:
                if self.with_rates and rate != self.metric:
                    cells[f"{TITLES[rate]} (95% interval)"] = interval_cell(row.scores[rate])
        cells[TITLES[self.metric]] = mean_cell(row.scores[self.metric])
        title = "95% interval" if is_narrow else f"{TITLES[self.metric]}, 95% interval"
        cells[title] = span(row.scores[self.metric].interval)
        title = "Difference (95% interval)" if is_narrow else "Its difference from the first row (95% interval)"
        cells[title] = ""
        if row.difference.mean is not None:
            cells[title] = f"{row.difference.mean:+.3f} ({span(row.difference.interval, '+')})"
        return cells | {f"Fold {fold}": decimal(value) for fold, value in row.by_fold.items()}


@dataclass
class CohortColumns:
    """Rows with test sets of their own. Every score has its interval. A narrow table has at most three."""

    metric: str
    with_rates: bool

    def numbers(self, row: Row) -> Numbers:
        numbers: Numbers = {"name": row.name, "seeds": row.seeds, "images": row.images, "groups": row.groups}
        numbers["metric"] = self.metric
        numbers |= interval_numbers("metric", row.scores[self.metric])
        for key, score in row.scores.items():
            if self.with_rates or key not in CLINICAL:
                numbers |= mean_numbers(key, score) | interval_numbers(key, score)
        if self.with_rates:
            numbers |= {"threshold": row.threshold, "prevalence": row.prevalence}
        return numbers

    def cells(self, row: Row, is_narrow: bool) -> dict[str, str]:
        cells = {"Name": row.name, "Images": f"{row.images:,}", "Groups": f"{row.groups:,}" if row.groups else "–"}
        keys = ["auroc", self.metric]
        if self.with_rates and is_narrow:
            keys = [*RATES, self.metric]
        elif self.with_rates:
            cells["Prevalence"] = "–" if row.prevalence is None else percent(row.prevalence)
            keys = [*CLINICAL, *keys]
        return cells | {TITLES[key]: interval_cell(row.scores[key]) for key in keys}
