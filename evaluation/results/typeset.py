"""A table for people, as Markdown or LaTeX. `lines` hold its cells as plain text, the header first."""

import html
import re


def markdown_text(text: str) -> str:
    """Text that stays text, whether the table is rendered or pasted into a spreadsheet."""
    return re.sub(r"^[=+\-@]|[\\`*\[\]|~$]|(?<!\w)_", r"\\\g<0>", html.escape(" ".join(text.split()), quote=False))


def markdown_table(lines: list[list[str]], remarks: list[str]) -> str:
    header, *body = lines
    table = [header, ["---"] + ["---:"] * (len(header) - 1), *([markdown_text(name), *rest] for name, *rest in body)]
    return "\n".join([*(f"| {' | '.join(line)} |" for line in table), "", *(f"- {markdown_text(r)}" for r in remarks)])


LATEX = {sign: f"\\{sign}" for sign in "&%$#_{}"} | {"[": "{[}", "*": "{*}", "±": r"$\pm$", "–": "--"}
LATEX |= {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}"}
GREEK = "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi".split()  # noqa: SIM905
LATEX |= {chr(ord("α") + place): f"$\\{name}$" for place, name in enumerate(GREEK)}


def latex_text(text: str) -> str:
    """Text that pdfLaTeX sets with no package. A sign that it lacks is written as its code point."""
    text = re.sub(r"[^ -~À-ÏÑ-Ýß-ïñ-ýÿα-ξ±–]", lambda sign: f"U+{ord(sign[0]):04X}", " ".join(text.split()))
    return re.sub(r"(?<![^ (])-(?=\d\.\d)", "$-$", "".join(LATEX.get(sign, sign) for sign in text))


def latex_table(lines: list[list[str]], remarks: list[str]) -> str:
    header, *body = (" & ".join(map(latex_text, line)) + r" \\" for line in lines)
    opening = rf"\begin{{tabular}}{{l{'r' * (len(lines[0]) - 1)}}}"
    comments = [f"% {latex_text(remark)}" for remark in remarks]
    return "\n".join([*comments, opening, r"\hline", header, r"\hline", *body, r"\hline", r"\end{tabular}"])
