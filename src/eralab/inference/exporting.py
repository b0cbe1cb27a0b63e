"""A trained model as one ONNX file, which is kept only if ONNX Runtime agrees with PyTorch."""

import json
import logging
import warnings
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from eralab.data.encoding import decode
from eralab.data.loader import Spec
from eralab.errors import RunError, UsageError, require
from eralab.hardware import exact
from eralab.inference.checkpoint import Trained
from eralab.runs.files import replace_file

TOLERANCE = 1e-4  # of probabilities, and of scores as a part of the largest


class _Deployed(nn.Module):
    def __init__(self, model: Trained) -> None:
        super().__init__()
        self.scorer, self.spec = model.predictor, model.spec

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        logits = self.scorer(self.spec.normalized(inputs))
        return logits, logits.softmax(1)


def export(model: Trained, output: Path) -> float:
    """Return the largest difference that the check found."""
    model.require_classifier("export")
    for module in ("onnxscript", "onnxruntime"):
        require(module, "export")
    import onnxruntime

    if (peak := model.spec.peak) is None:
        raise UsageError("This run's LightningDataModule prepares its own inputs, so an export could not include that.")
    deployed, spec = _Deployed(model).eval(), model.spec
    mean, std = spec.statistics(torch.device("cpu"))
    examples = torch.randn(7, *spec.shape, generator=torch.Generator().manual_seed(0)) * std + mean
    examples = examples.clamp(-peak, peak)
    if spec.encoding:
        examples = decode(examples, spec.encoding)
        examples[-1] = torch.nan  # gaps, and categories that were not seen
        examples = examples if any(column.get("centre") for column in spec.encoding) else examples.float()

    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the exporter warns of its own deprecated calls
        try:
            program = torch.onnx.export(
                deployed,
                (examples[:2],),
                input_names=["inputs"],
                output_names=["logits", "probabilities"],
                dynamic_shapes=({0: torch.export.Dim("batch")},),
                verbose=False,
            )
        except torch.onnx.OnnxExporterError as error:
            raise RunError(f"PyTorch cannot export this model: {str(error.__cause__ or error)[:600]}") from None
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with this machine's paths in them
    program.model.metadata_props["classes"] = json.dumps(spec.classes, ensure_ascii=False)
    if spec.encoding:
        program.model.metadata_props["columns"] = json.dumps(spec.encoding, ensure_ascii=False)
    if len(spec.shape) == 3 and spec.shape[0] in (1, 3) and peak > 1:  # an image file is from 0 to 255
        program.model.metadata_props["images"] = json.dumps(_preparation(spec))
    content = program.model_proto.SerializeToString()

    session, worst = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"]), 0.0
    for batch in (examples[:1], examples):
        with exact():
            expected = deployed(batch)
        for ours, theirs in zip(expected, session.run(None, {"inputs": batch.numpy()}), strict=True):
            difference = (ours - torch.from_numpy(theirs)).abs().max() / ours.abs().max().clamp(min=1)
            worst = max(worst, float(difference.nan_to_num(torch.inf)))
    if worst > TOLERANCE:
        raise RunError(f"The export differs from the model by {worst:.1e}, so it was not written.")
    replace_file(output, content)
    return worst


def _preparation(spec: Spec) -> dict[str, Any]:
    """How an image file becomes an input. Without a crop it is stretched."""
    framing = spec.framing or {"crop": None, "interpolation": "bilinear"}
    size = {"mode": "L" if spec.shape[0] == 1 else "RGB", "height": spec.shape[1], "width": spec.shape[2]}
    return {**size, **framing, "handwriting": spec.form is not None}
