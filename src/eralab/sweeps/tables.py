"""Tables for Markdown, LaTeX and spreadsheets. Their cells come from users, so each format escapes them."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterable, Sequence
from itertools import starmap
from typing import NamedTuple

from eralab.console import printable, spreadsheet_text

GREEK = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩ"
MATHEMATICS = {"±": "pm", "×": "times", "≤": "leq", "≥": "geq", "≈": "approx", "→": "to", "∞": "infty"}  # noqa: RUF001
LATEX = {sign: f"\\{sign}" for sign in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # after \\ or a rule, it would open an optional argument
    "*": "{*}",
    "\N{MINUS SIGN}": "$-$",
}
for _letter in GREEK:
    _name = unicodedata.name(_letter).split()[-1].replace("LAMDA", "LAMBDA")
    MATHEMATICS[_letter] = _name.lower() if _letter.islower() else _name.title()
LATEX |= {sign: f"$\\{name}$" for sign, name in MATHEMATICS.items()}
for _kind, _digits in {"sub": "₀₁₂₃₄₅₆₇₈₉", "super": "⁰¹²³⁴⁵⁶⁷⁸⁹"}.items():
    LATEX |= {sign: f"\\text{_kind}script{{{digit}}}" for digit, sign in enumerate(_digits)}


class Bold(str):
    bold = True


class Table(NamedTuple):
    cells: list[list[str]]  # a heading, then the rows
    named: int  # how many columns are text, and not figures
    note: str


def markdown(table: Table) -> str:
    def cell(text: str) -> str:
        escaped = re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", text)
        return f"**{escaped}**" if isinstance(text, Bold) else escaped

    heading, *body = ([*map(cell, row)] for row in table.cells)
    rule = ["---" if column < table.named else "---:" for column in range(len(heading))]
    return "\n".join([*(f"| {' | '.join(row)} |" for row in [heading, rule, *body]), "", cell(table.note), ""])


def latex(table: Table) -> str:
    def cell(column: int, text: str) -> str:
        signed = re.sub(r"^-(?=\d)", "\N{MINUS SIGN}", text) if column >= table.named else text
        escaped = signed.translate(str.maketrans(LATEX)).replace("--", "-{}-")
        return rf"\textbf{{{escaped}}}" if isinstance(text, Bold) else escaped

    heading, *body = (" & ".join(starmap(cell, enumerate(row))) + r" \\" for row in table.cells)
    begin = r"\begin{tabular}{" + "l" * table.named + "r" * (len(table.cells[0]) - table.named) + "}"
    lines = [f"% {printable(table.note)} Needs booktabs.", begin, r"\toprule", heading, r"\midrule", *body]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""])


def spreadsheet(rows: Iterable[Sequence[str | float | None]]) -> str:
    text = io.StringIO()
    inert = ([spreadsheet_text(value) if isinstance(value, str) else value for value in row] for row in rows)
    csv.writer(text, lineterminator="\n").writerows(inert)
    return text.getvalue()
