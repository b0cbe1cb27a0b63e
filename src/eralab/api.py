"""The Python interface. Each command is a thin call into it, and torch is imported only when it is needed."""

from __future__ import annotations  # or inspect.signature would fail on the names that are imported lazily

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from importlib.util import find_spec
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from eralab import app, listing
from eralab.config.compose import compose, hydra_session, load, parse, portable_hydra
from eralab.config.identity import overridden, with_recorded_values
from eralab.errors import UsageError, require, require_part, suggest
from eralab.jobs import run_job
from eralab.runs.folder import Row, RunFolder
from eralab.runs.inheriting import past_the_default_model, with_model_of_init_from
from eralab.runs.job import Job
from eralab.runs.naming import job_name, new_path
from eralab.runs.trust import Trust

if TYPE_CHECKING:
    from eralab.inference.checkpoint import Trained
    from eralab.inference.inputs import Paths, Sample
    from eralab.inference.predicting import Prediction
    from eralab.reports.drawing import Figure
    from eralab.reports.page import Panel
    from eralab.sweeps.comparison import Comparison
    from eralab.sweeps.grid import Sweep
    from eralab.sweeps.search import Search
    from eralab.sweeps.study.running import Study

AnyPath = str | PathLike[str]
SplitName = Literal["test", "val"]


def train(overrides: Sequence[str] = ()) -> Run:
    """Train one run, or continue it if `hydra.run.dir` holds it already."""
    done = app.call(overrides)
    if done.sweep or not (done.job and done.path):
        raise UsageError("These overrides made a sweep, which has run. To get its outcomes, call eralab.sweep.")
    return Run(done.path, done.job.trust)


def sweep(overrides: Sequence[str]) -> Sweep:
    """Train every combination of the values given, as `-m` does. A job that fails is listed in `failures`."""
    require_part("sweeps")
    found: Sweep = app.call(overrides, multirun=True).sweep
    return found


def ls(folder: AnyPath = "runs") -> list[dict[str, Any]]:
    """The runs in a folder, at any depth, the newest last: each one's status, main choices and scores."""
    return listing.list_runs(folder)


def compare(
    folders: Iterable[AnyPath],
    against_current_code: bool = False,
    metric: str | None = None,
    baseline: str | None = None,
) -> Comparison:
    """Group the runs in these folders by their settings, and rank the groups by validation."""
    require_part("sweeps")
    from eralab.sweeps import comparison

    return comparison.compare(folders, against_current_code, metric, baseline)


def search(name: str, overrides: Sequence[str] = ()) -> Search:
    """Run, or join, the search that conf/search/NAME.yaml defines. NAME may also be a file's path."""
    require_part("sweeps")
    require("optuna", "sweep")
    from eralab.sweeps.search import run_search

    return run_search(name, overrides)


def study(name: str, overrides: Sequence[str] = ()) -> Study:
    """Run, or continue, the study that conf/study/NAME.yaml defines. NAME may also be a file's path."""
    require_part("sweeps")
    from eralab.sweeps.study.running import run_study

    done = run_study(name, overrides)
    if find_spec("eralab.reports"):
        report(done.path)
    return done


def describe(overrides: Sequence[str] = ()) -> dict[str, Any]:
    """Each layer's shape, signal size, parameters, multiply-adds and receptive field, their totals, and the data."""
    parse(overrides)
    overrides = past_the_default_model(overrides)
    config = with_model_of_init_from(compose(overrides), overrides).located(Path())
    from eralab.factory.data import load_data
    from eralab.factory.network import build_network
    from eralab.models import description

    if not config.model.target.startswith("eralab.models."):  # which spares importing Lightning
        from eralab.factory.plain import is_lightning_module

        if is_lightning_module(config.model):
            raise UsageError("describe needs a network that maps inputs to class scores. Use Lightning's ModelSummary.")
    data = load_data(config)
    return description.describe(build_network(config.model, data.spec), data.spec.shape) | {"data": data.description}


def evaluate(
    runs: Sequence[Run], split: SplitName = "test", data: AnyPath | None = None, raw: bool = False
) -> dict[str, Any]:
    """Score several runs as an ensemble, on their own data or on the files at `data`."""
    if split not in ("test", "val"):
        raise UsageError(f"The split is test or val, not {split!r}.")
    models = [run.model() for run in runs]
    from eralab.inference import scoring

    return scoring.evaluate(models, split, None if data is None else Path(data), raw)


def report(path: AnyPath, figures: Literal["png", "svg", "pdf"] | None = None, trust: bool | Trust = False) -> Path:
    """Write report.html into a run's folder or a sweep's. `figures` also saves each figure there, in figures/."""
    require_part("reports")
    if run := _run_at(path):
        from eralab.reports.run import RunReport

        return RunReport(run, _as_trust(trust)).write(figures)
    require_part("sweeps")
    from eralab.reports.comparison import write_sweep_report
    from eralab.reports.study import write_study_report

    return (write_study_report if _is_study(path) else write_sweep_report)(Path(path).expanduser(), figures)


def figure(path: AnyPath, name: str, trust: bool | Trust = False) -> Figure:
    """One figure of a run's report or a sweep's, as a matplotlib figure."""
    require_part("reports")
    panels: list[Panel]
    if run := _run_at(path):
        from eralab.reports.run import RunReport

        panels = RunReport(run, _as_trust(trust)).panels
    else:
        require_part("sweeps")
        from eralab.reports.comparison import sweep_panels
        from eralab.reports.study import read_study, study_panels

        panels = (
            study_panels(read_study(Path(path).expanduser())) if _is_study(path) else sweep_panels(compare([path]).rows)
        )
    drawers = {panel.name: panel.draw for panel in panels}
    if name not in drawers:
        raise UsageError(f"There is no figure {name}. {suggest(name, drawers)}")
    if (drawn := drawers[name]()) is None:
        raise UsageError(f"The figure {name} does not apply to this model and its data.")
    return drawn


def demo(runs: Sequence[Run], port: int | None = None, browser: bool = True) -> None:
    """Serve a page on this machine that shows these runs' answers to a drawing or a photo, until Ctrl-C."""
    require_part("reports")
    require("gradio", "demo")
    models = {str(run.path): run.model() for run in runs}
    from eralab.reports.demo import serve

    serve(models, port, browser)


def _is_study(path: AnyPath) -> bool:
    return Path(path, "study.json").expanduser().exists()


def _as_trust(trust: bool | Trust) -> Trust:
    return trust if isinstance(trust, Trust) else Trust(everything=trust)


def _run_at(path: AnyPath) -> RunFolder | None:
    path = Path(path).expanduser()
    if path.is_file():
        return Run(path)._own_folder()
    return RunFolder(path) if RunFolder(path).config_file.exists() else None


class Run:
    """A run folder, or one checkpoint file. Without `trust`, it may name no code but that which conf/ names."""

    def __init__(self, path: AnyPath, trust: bool | Trust = False) -> None:
        self.path, self.trust = Path(path).expanduser(), _as_trust(trust)
        self._source = self.path.absolute()
        self._folder = RunFolder.around(self.path) if self.path.is_file() else RunFolder(self._source)
        self.checkpoint = self._source if self.path.is_file() else RunFolder(self._source).best
        if not (self.checkpoint.exists() or RunFolder(self._source).config_file.exists() or self.trust.downloads):
            raise UsageError(f"{self.path} is not a run folder or a checkpoint.")

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    @property
    def config(self) -> dict[str, Any]:
        return self._own_folder().config().model_dump()

    @property
    def summary(self) -> dict[str, Any]:
        return self._own_folder().summary()

    @property
    def metrics(self) -> list[Row]:
        """One row for each epoch."""
        return self._own_folder().metrics()

    def model(self) -> Trained:
        """The best epoch's model, or this checkpoint's. Call it on a batch in the data's raw range."""
        if not self.checkpoint.exists():
            raise UsageError(f"{self.path} has no checkpoints/best.ckpt. A run has one once an epoch is validated.")
        from eralab.inference.checkpoint import Trained

        return Trained.load(self._source, self.trust)

    def evaluate(self, split: SplitName = "test", data: AnyPath | None = None, raw: bool = False) -> dict[str, Any]:
        """`acc`, `loss` and `n`, and where they apply the other keys that docs/using.md lists."""
        return evaluate([self], split, data, raw)

    def predict(self, inputs: Paths, raw: bool = False) -> Iterator[Prediction]:
        """One answer for each image or row, as they are read. With `raw`, handwriting is not brought to form."""
        model = self.model()
        from eralab.inference.predicting import predict

        return predict(model, inputs, raw)

    def features(self, inputs: Paths, layer: str, output: AnyPath, raw: bool = False) -> list[Sample]:
        """Write a layer's outputs to an .npz file. Return the inputs that were not used as given."""
        model = self.model()
        from eralab.inference.predicting import write_features

        return write_features(model, inputs, layer, Path(output), raw)

    def export(self, output: AnyPath) -> float:
        """Write an ONNX file. Return the largest difference between its answers and the model's."""
        model = self.model()
        from eralab.inference.exporting import export

        return export(model, Path(output))

    def report(self, figures: Literal["png", "svg", "pdf"] | None = None) -> Path:
        return report(self.path, figures, self.trust)

    def figure(self, name: str, image: AnyPath | None = None, raw: bool = False) -> Figure:
        """A figure of the report. `inputs`, `activations` and `saliency` can be of an image file of your own."""
        if image is None:
            return figure(self.path, name, self.trust)
        require_part("reports")
        from eralab.reports.glimpse import Glimpse

        return Glimpse(self.model(), image, raw).figure(name)

    def resume(self, overrides: Sequence[str] = ()) -> Run:
        """Continue from last.ckpt. Overrides may change the length, devices, logger or `test`."""
        folder = self._own_folder()
        if self.path.is_file() and self.checkpoint != folder.last:
            raise UsageError(f"A run continues from its last epoch. Give its folder, {folder.path}, or its last.ckpt.")
        stored = folder.config()
        path = folder.path if self.path.is_file() else self.path
        config = with_recorded_values(overridden(stored, overrides), stored)
        return self._start(Job(config, path, self.trust, tuple(overrides), resuming=True))

    def rerun(self, overrides: Sequence[str] = ()) -> Run:
        """Train a new run from this one's configuration, under these overrides."""
        folder, places = self._own_folder(), [one for one in parse(overrides) if one.key_or_group == "hydra.run.dir"]
        own = [text for text in overrides if not text.startswith("hydra.run.dir=")]
        config = overridden(folder.config(), own)
        earlier = [str(text) for text in folder.summary().get("overrides", [])]
        inherited = tuple(text for text in earlier if not text.startswith(("hydra.run.", "hydra.sweep.")))
        name = job_name([config.groups.get("model", "run")])
        path = Path(str(places[-1].value())) if places else new_path(name, [str(folder.path), own])
        return self._start(Job(config, path, self.trust, tuple(own), inherited))

    def _start(self, job: Job) -> Run:
        with hydra_session(()):
            hydra = portable_hydra(load([]).hydra, job.path)
        return Run(run_job(replace(job, hydra=hydra)), self.trust)

    def _own_folder(self) -> RunFolder:
        if not self._folder or not self._folder.config_file.exists():
            raise UsageError(
                f"{self.path} is not part of a run folder. On its own, a checkpoint can only be used as a model."
            )
        return self._folder
