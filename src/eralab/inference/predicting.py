"""A model's answers, or one layer's outputs, for a stream of inputs."""

import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from eralab.console import spreadsheet_text
from eralab.data.loader import Spec
from eralab.data.readers.finding import find
from eralab.data.readers.images import State
from eralab.errors import UsageError
from eralab.hardware import exact
from eralab.inference.checkpoint import Trained
from eralab.inference.inputs import Paths, Sample, as_paths, batches, reader_options
from eralab.models.transfer import find_layer, recording
from eralab.runs.files import replacing
from eralab.runs.folder import RunFolder


class Prediction(NamedTuple):
    """A blank or unreadable input has no label."""

    input: str
    label: str | None
    confidence: float | None
    probabilities: dict[str, float]
    state: State
    problem: str | None  # why it is unreadable
    identifier: str | None = None  # from the table's column that identifies its rows


class PredictionTable:
    """Predictions as a spreadsheet's cells. No two columns have one name."""

    def __init__(self, spec: Spec) -> None:
        names = ["input", "label", "confidence"]
        self.identified = False
        if spec.layout and spec.layout["identifier"] is not None:
            name = spec.layout["header"][spec.layout["identifier"]] or "id"
            names.insert(1, f"input {name}" if name in names else name)
            self.identified = True
        names += [f"p({name})" if name in names else name for name in spec.classes]
        self.heading = [spreadsheet_text(name) for name in names]

    def row(self, one: Prediction) -> list[str]:
        texts = [one.input, one.identifier, one.label] if self.identified else [one.input, one.label]
        cells = [spreadsheet_text(text or "") for text in texts]
        if one.confidence is not None:
            cells += [f"{chance:.6f}" for chance in (one.confidence, *one.probabilities.values())]
        return cells + [""] * (len(self.heading) - len(cells))


def predict(model: Trained, inputs: Paths, raw: bool = False) -> Iterator[Prediction]:
    model.require_classifier("predict")
    classes, device = model.spec.classes, model.move_to_device()
    for samples, values in batches(model, inputs, raw):
        with exact():
            rows = iter([] if values is None else model(values.to(device)).softmax(1).tolist())
        for name, own, state, problem, identifier in samples:
            chances = {} if own is None else dict(zip(classes, next(rows), strict=True))
            label = max(chances, key=chances.__getitem__, default=None)
            yield Prediction(
                name, label, None if label is None else chances[label], chances, state, problem, identifier
            )


def check_output(output: Path, model: Trained, inputs: Paths) -> None:
    """An earlier output may be replaced, but nothing that the user or the run still needs."""
    if not output.exists():
        return
    needed = {"an input": as_paths(inputs), "a run's record": [], "this run's data": []}
    if (folder := RunFolder(output.parent)).config_file.exists():
        needed["a run's record"] = [folder.metrics_file]
    if data := model.config.data.arguments.get("path"):
        needed["this run's data"].append(Path(data))
        with suppress(UsageError):  # the data has moved or changed
            needed["this run's data"] += map(Path, find(Path(data), reader_options(model, labelled=True)).files)
    for role, files in needed.items():
        if any(file.exists() and output.samefile(file) for file in files):
            raise UsageError(f"{output} is {role}, and would be lost. Choose another output.")


def write_features(model: Trained, inputs: Paths, layer: str, output: Path, raw: bool = False) -> list[Sample]:
    """Write the arrays `features` and `inputs`. Return the samples that were not used as given, without values."""
    model.require_classifier("features")
    check_output(output, model, inputs)
    module, device = find_layer(model.network, layer), model.move_to_device()
    names, notable, shape = [], [], None
    with replacing(output) as file, tempfile.TemporaryFile(dir=output.parent) as scratch:
        for samples, values in batches(model, inputs, raw):
            names += [sample.name for sample in samples if sample.values is not None]
            notable += [sample._replace(values=None) for sample in samples if sample.state != "as given"]
            if values is not None:
                with exact(), recording({layer: module}) as outputs:
                    (model.network if model.module is None else model.module)(model.spec.normalized(values.to(device)))
                if layer not in outputs:
                    raise UsageError(f"The layer {layer} gives no tensor of its own.")
                scratch.write(outputs[layer].cpu().contiguous().numpy().data)
                shape = outputs[layer].shape[1:]
        if shape is None:
            raise UsageError(notable[0].problem or "Every input is blank.")
        scratch.flush()
        np.savez(file, features=np.memmap(scratch, np.float32, "r", shape=(len(names), *shape)), inputs=np.array(names))
    return notable
