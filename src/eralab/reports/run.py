"""The report of one run."""

import shlex
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from eralab.config.schema import Config
from eralab.console import describe_scores, detail_lines, format_metric
from eralab.data.external import ExternalData
from eralab.data.loader import Data
from eralab.errors import RunError, UsageError
from eralab.inference.checkpoint import Trained
from eralab.inference.scoring import own_data
from eralab.metrics import built_in
from eralab.metrics.intervals import wilson
from eralab.models.description import describe
from eralab.reports import charts
from eralab.reports.drawing import Figure
from eralab.reports.graph import layer_graph
from eralab.reports.inspection import Inspection
from eralab.reports.page import Panel, write_page
from eralab.runs.checkpoints import read_checkpoint
from eralab.runs.folder import COLUMNS, RunFolder
from eralab.runs.trust import Trust

MOST_CURVES = 24
LOOKS = {
    "Mistakes, on validation data": {
        "confusion": ("Confusion matrix", "Counts of samples. The shade is the share of the true class."),
        "classes": ("Precision and recall", "Of a class's predictions, and of its samples, the part that is right."),
        "roc": ("ROC curves", "Each class against the rest. Of many, the seven with the least area."),
        "precision_recall": ("Precision against recall", "As the threshold falls. Of many classes, the worst seven."),
        "calibration": (
            "Calibration",
            "Under the line, the model is surer than it should be. Larger dots hold more samples.",
        ),
        "mistakes": ("Most confident mistakes", "The prediction and its confidence, over the true class."),
        "shifts": ("Accuracy under shifts", "Convolution and pooling keep this curve flat for longer."),
    },
    "Inside the network, on validation data": {
        "inputs": ("Inputs", "As the model is given them."),
        "filters": ("First filters", "Each on its own scale. With one channel, red is positive and blue negative."),
        "features": ("Hidden features", "What the last layer is given, on its two principal components."),
        "saliency": ("Saliency", "The size of the top score's gradient at each pixel. Brighter pixels matter more."),
        "patches": ("What excites the filters", "For a layer's first filters, the patches that each answers most."),
        "activations": ("Activations", "Three samples: up to nine channels of each layer, or its units in a square."),
    },
}


class RunReport:
    """`data` spares loading it again, where the caller has it."""

    def __init__(self, folder: RunFolder, trust: Trust, data: Data | ExternalData | None = None) -> None:
        self.folder, self.config, self.summary = folder, folder.config(), folder.summary()
        self.notes: list[str] = []
        self.audit: list[str] = []  # what was said of the data before training
        self.tables: list[Callable[[], Any]] = []
        self.panels = self._training()
        if self.config.module is None:
            return  # only a classifier can be looked into
        if not folder.best.exists():
            self.notes.append("No epoch has been validated, so there is no model to look into.")
            return
        model = Trained.load(folder.path, trust)
        graph = partial(layer_graph, describe(model.network, model.spec.shape))
        self.panels.insert(
            0, Panel("graph", "Network and training", "Layers", "Type, output shape and parameters.", graph)
        )
        try:
            looking = Inspection(model.inspected, data or own_data(model))
            if not looking.data.has("val"):
                raise UsageError("This run has no validation samples.")
        except (UsageError, RunError) as error:
            self.notes.append(f"The figures that need the data are left out. {error}")
            return
        model.move_to_device()
        described = looking.data.description
        self.notes += described["warnings"]
        self.audit = described["notes"]
        self.tables.append(looking.class_table)
        for section, looks in LOOKS.items():
            self.panels += [Panel(name, section, *words, getattr(looking, name)) for name, words in looks.items()]

    def _training(self) -> list[Panel]:
        if not (rows := self.folder.metrics()):
            return []
        marks = self.summary.get("best_epoch"), self.summary.get("diverged_epochs", [])
        history: dict[str, Any] = {}

        def norms(what: str) -> Figure | None:
            if not history and self.folder.last.exists():
                history.update(read_checkpoint(self.folder.last)["callbacks"].get("Norms", {}))
            return charts.norms(history[what], what) if any(history.get(what, [])) else None

        panels: dict[str, tuple[str, str, Callable[[], Figure | None]]] = {
            "loss": ("Loss", "Training loss is the mean over the epoch.", partial(charts.curves, rows, "loss", *marks)),
            "accuracy": ("Accuracy", "The best epoch is the one tested.", partial(charts.curves, rows, "acc", *marks)),
            "rates": ("Rate and momentum", "At the start of each epoch.", partial(charts.rates, rows)),
            "weights": ("Weight norms", "By layer, at the end of each epoch.", partial(norms, "weights")),
            "gradients": ("Gradient norms", "By layer, averaged over each epoch.", partial(norms, "gradients")),
        }
        if not any(row.get("val/acc") or row.get("train/acc") for row in rows):
            del panels["accuracy"]
        for number, name in enumerate([name for name in rows[0] if name not in COLUMNS][:MOST_CURVES]):
            words = name, "As the module logs it, by epoch."
            panels[f"logged-{number}"] = (*words, partial(charts.logged, rows, name, marks[0]))
        return [Panel(name, "Network and training", *panel) for name, panel in panels.items()]

    def write(self, save_as: str | None = None) -> Path:
        config, summary = self.config, self.summary
        names = config.groups
        if summary.get("status") != "finished":
            state = ": ".join(filter(None, [summary.get("status", "not started"), summary.get("error")]))
            self.notes.insert(0, f"This run has no result. Its status is {state}")
        details = {
            "Training": ", ".join(
                [*(names[key] for key in ("optimizer", "schedule") if key in names), f"batch {config.data.batch_size}"]
            ),
            "Epochs": f"{summary.get('epochs', 0)} in {summary.get('train_seconds', 0):.1f} s",
            "Parameters": f"{summary.get('parameters', 0):,}",
            "Hardware": f"{summary.get('hardware')}, {summary.get('precision')}",
            "Commit": (summary.get("git_commit") or "none")[:12]
            + ", with the changes in code.diff" * (self.folder.path / "code.diff").exists(),
            "Versions": ", ".join(f"{name} {one}" for name, one in list(summary.get("versions", {}).items())[:4]),
        }
        data = Path(config.data.arguments["path"]).name if config.data.arguments.get("path") else names.get("data")
        facts: dict[str, Any] = {
            "title": f"{names.get('model')} on {data}",
            "command": _command(config, summary),
            "notes": self.notes,
        }
        facts |= _result(summary, config) | {"details": details, "audit": self.audit}
        return write_page(self.folder.path, self.panels, facts, save_as, self.tables)


def _result(summary: dict[str, Any], config: Config) -> dict[str, Any]:
    if summary.get("val/acc") is None or (summary.get("test/acc") is not None and "test/n" not in summary):
        tested, validated = describe_scores(summary, "test"), describe_scores(summary, "val")
        words = f"on the test set. Epoch {summary.get('best_epoch')} was chosen, with {validated} on validation."
        if tested:
            return {"result": tested, "result_words": words}
        return (
            {"result": validated, "result_words": f"on validation in epoch {summary['best_epoch']}."}
            if validated
            else {}
        )
    name, splits = built_in(config.monitor) or "acc", ["val"] if summary.get("test/acc") is None else ["val", "test"]
    if any(summary.get(f"{split}/{name}") is None for split in splits):  # as an area is on a single class
        name = "acc"
    title, best = "accuracy" if name == "acc" else name, summary["best_epoch"]
    val = format_metric(name, summary[f"val/{name}"])
    if summary.get("test/acc") is None:
        return {"result": val, "result_words": f"validation {title} in epoch {best}. The test set was not scored."}
    interval = {"test/interval": {"acc": wilson(round(summary["test/acc"] * summary["test/n"]), summary["test/n"])}}
    lines = [line for line in detail_lines(interval | summary, "test/") if line]  # format 1 stored no interval
    lines += ["The test used test-time augmentation"] if config.tta.used else []
    words = f"test {title}, for this seed. Epoch {best} was chosen, at {val} on validation."
    return {"result": format_metric(name, summary[f"test/{name}"]), "result_words": words, "result_lines": lines}


def _command(config: Config, summary: dict[str, Any]) -> str:
    """As typed, with what was drawn or changed since."""
    fixed = {"seed": config.seed, "trainer.precision": config.trainer.precision}
    if config.trainer.max_epochs:
        fixed["trainer.max_epochs"] = config.trainer.max_epochs
    dropped = ("hydra", *(f"{key}=" for key in fixed))
    typed = [
        text
        for text in summary.get("overrides", [])
        if not text.lstrip("+").startswith(dropped) or "searchpath" in text
    ]
    return shlex.join(["eralab", "train", *typed, *(f"{key}={value}" for key, value in fixed.items())])
