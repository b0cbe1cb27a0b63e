"""The Python interface. Each command is a thin call into it, and torch is imported only when it is needed."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from eralab.config.compose import compose
from eralab.config.identity import overridden
from eralab.config.targets import require_known_targets
from eralab.errors import UsageError, require
from eralab.job import Job
from eralab.runs.folder import Row, RunFolder
from eralab.sweeps.grid import Sweep, run_grid

if TYPE_CHECKING:
    from eralab.inference.checkpoint import Trained
    from eralab.sweeps.search import Search


def train(overrides: Sequence[str] = ()) -> "Run":
    """Train one run, or continue it if `hydra.run.dir` holds it already."""
    config, path = compose(overrides)
    return Run(Job.create(config, path, tuple(overrides)).run(), trust=True)


def sweep(overrides: Sequence[str]) -> Sweep:
    """Train every combination of the values given, as `-m` does. A job that fails is listed in `failures`."""
    return run_grid(overrides)


def search(name: str, overrides: Sequence[str] = ()) -> "Search":
    """Run, or join, the search that conf/search/NAME.yaml defines. NAME may also be a file's path."""
    require("optuna", "sweep")
    from eralab.sweeps.search import run_search

    return run_search(name, overrides)


def describe(overrides: Sequence[str] = ()) -> dict[str, Any]:
    """Each layer's shape, signal size, parameters, multiply-adds and receptive field, and their totals."""
    config, _ = compose(overrides)
    from eralab.assembly import build_network, load_data
    from eralab.models import description

    spec = load_data(config.data).spec
    return description.describe(build_network(config.model, spec), spec.shape)


class Run:
    """A run folder, or one checkpoint file. Without `trust`, it may name no code but that which conf/ names."""

    def __init__(self, path: str | PathLike[str], trust: bool = False) -> None:
        self.path, self.trust = Path(path).expanduser(), trust
        self._folder = RunFolder(self.path.absolute().parents[1] if self.path.is_file() else self.path.absolute())
        self.checkpoint = self.path.absolute() if self.path.is_file() else self._folder.best
        if not (self.checkpoint.exists() or self._folder.config_file.exists() or trust):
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

    def model(self) -> "Trained":
        """The best epoch's model, or this checkpoint's. Call it on a batch in the data's raw range."""
        if not self.checkpoint.exists():
            raise UsageError(f"{self.path} has no checkpoints/best.ckpt. A run has one once an epoch is validated.")
        from eralab.inference.checkpoint import Trained

        return Trained.load(self.checkpoint, self.trust)

    def evaluate(self, split: Literal["test", "val"] = "test") -> dict[str, float]:
        """`acc`, `loss` and `n`."""
        if split not in ("test", "val"):
            raise UsageError(f"The split is test or val, not {split!r}.")
        model = self.model()
        from eralab.inference.scoring import evaluate

        return evaluate(model, split).totals

    def resume(self, overrides: Sequence[str] = ()) -> "Run":
        """Continue from the last finished epoch. Overrides may change the length, the devices or the logger."""
        folder = self._own_folder()
        if self.path.is_file() and self.checkpoint != folder.last:
            raise UsageError(f"A run continues from its last epoch. Give its folder, {folder.path}, or its last.ckpt.")
        stored = folder.config()
        if not self.trust:
            require_known_targets(stored, folder.path)
        path = folder.path if self.path.is_file() else self.path
        return Run(Job(overridden(stored, overrides), path, tuple(overrides), resuming=True).run(), self.trust)

    def _own_folder(self) -> RunFolder:
        if self.checkpoint.parent != self._folder.best.parent or not self._folder.config_file.exists():
            raise UsageError(f"{self.path} is not part of a run folder. On its own, a checkpoint can only be scored.")
        return self._folder
