"""Figures and tables into one HTML file that needs nothing else."""

import base64
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jinja2

from eralab.reports.drawing import Figure
from eralab.runs.files import contain, replace_file


class Panel(NamedTuple):
    name: str  # of its file
    section: str
    title: str
    caption: str
    draw: Callable[[], Figure | None]


def write_page(
    folder: Path,
    panels: Sequence[Panel],
    facts: Mapping[str, Any],
    save_as: str | None,
    tables: Sequence[Callable[[], Any]] = (),
) -> Path:
    """A figure that fails is named on the page, and costs the others nothing."""
    if save_as:
        contain(folder, [folder / "figures"])
    sections: dict[str, list[dict[str, str]]] = {}
    notes = list(facts.get("notes", []))
    for panel in panels:
        try:
            if (figure := panel.draw()) is None:
                continue
            picture = base64.b64encode(figure.render("svg")).decode()
        except Exception as error:  # a researcher's own model can do anything
            notes.append(f"{panel.title} could not be drawn. {type(error).__name__}: {error}")
            continue
        sections.setdefault(panel.section, []).append(panel._asdict() | {"picture": picture})
        if save_as:
            replace_file(folder / "figures" / f"{panel.name}.{save_as}", figure.render(save_as))
    made = list(facts.get("tables", []))
    for table in tables:
        try:
            made.append(table())
        except Exception as error:
            notes.append(f"A table could not be made. {type(error).__name__}: {error}")
    templates = jinja2.Environment(loader=jinja2.PackageLoader("eralab.reports"), autoescape=True, trim_blocks=True)
    page = templates.get_template("page.html").render({**facts, "sections": sections, "notes": notes, "tables": made})
    replace_file(folder / "report.html", page)
    return folder / "report.html"
