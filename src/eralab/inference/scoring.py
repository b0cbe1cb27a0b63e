"""Scoring trained models on a split, in float32."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from eralab.console import printable, tell
from eralab.data.audit import unseen_lines
from eralab.data.encoding import indexed
from eralab.data.files import read_splits
from eralab.data.loader import Batch, Data, Loader, encoded
from eralab.data.readers.images import is_image
from eralab.data.splits import Dataset, Split, check_range, joined
from eralab.errors import UsageError
from eralab.factory.data import load_data
from eralab.hardware import exact
from eralab.inference.checkpoint import Trained
from eralab.inference.inputs import reader_options
from eralab.metrics import Scores, built_in
from eralab.models.views import mean_of
from eralab.runs.migrations import comparable_fingerprint

if TYPE_CHECKING:
    from eralab.data.external import ExternalData


def score(network: nn.Module, batches: Iterable[Batch], classes: Sequence[str], device: torch.device) -> Scores:
    network.to(device).eval()
    with exact():
        logits, labels = joined((network(inputs.to(device)), labels) for inputs, labels in batches)
    return Scores(logits, labels, classes)


def own_data(model: Trained) -> Data | ExternalData:
    """The data that a model was trained with."""
    data = load_data(model.config, download=model.trust.downloads, trained=model.spec)
    fingerprint = comparable_fingerprint(data, model.spec.fingerprint)
    if any(fingerprint.get(name, digest) != digest for name, digest in model.spec.fingerprint.items()):
        raise UsageError("The data has changed since this run was trained, so the score would not be the run's.")
    if not isinstance(data, Data) and (state := model.checkpoint.get(type(data.datamodule).__qualname__)):
        data.datamodule.load_state_dict(state)
    return data


def can_test(model: Trained) -> bool:
    if model.module is not None:
        from eralab.inference.own_steps import can_run

        return can_run(model, own_data(model), "test")
    return own_data(model).has("test")


def evaluate(models: Sequence[Trained], split: str, path: Path | None = None, raw: bool = False) -> dict[str, Any]:
    """Several models answer together, with the mean of their probabilities."""
    if len(models) == 1 and path is None and models[0].module is not None:
        from eralab.inference import own_steps

        if own_steps.has_own(models[0], split):
            return own_steps.evaluate(models[0], own_data(models[0]), split)
    for model in models:
        model.require_classifier("An ensemble, or --data,")
    if any(model.spec.classes != models[0].spec.classes for model in models):
        raise UsageError("These runs have different classes, so they cannot be an ensemble.")
    trained_on = torch.cat([torch.as_tensor(model.trained_on, dtype=torch.int64) for model in models])
    scores, seen, notes = [], set(), dict[str, int]()
    for model in models:
        device = model.move_to_device()
        if path is None:
            batches: Iterable[Batch] = own_data(model).batches(split, device)
            seen.add(batches.split.fingerprint() if isinstance(batches, Loader) else repr(model.spec.fingerprint))
        else:
            samples, notes = _other_data(model, split, path, raw, trained_on)
            samples = encoded(samples, model.spec.encoding) if model.spec.encoding else samples
            size = model.config.data.batch_size
            batches = Loader(samples, model.spec, 256 if size == "auto" else size)
        scores.append(score(model.scorer, batches, model.spec.classes, device))
        if len(seen) > 1 or not torch.equal(scores[-1].labels, scores[0].labels):
            raise UsageError(f"These runs have different {split} samples. Give them all the same, with --data PATH.")
    logits = scores[0].logits if len(scores) == 1 else mean_of([one.logits.double() for one in scores])
    notes["tta"] = any(model.config.tta.used for model in models)
    applying: dict[str, Any] = {key: value for key, value in notes.items() if value}
    if len(scores) > 1:
        applying |= {"ensemble": len(scores), "members_acc": fmean(one.totals["acc"] for one in scores)}
    return replace(scores[0], logits=logits, extra=built_in(models[0].config.monitor), notes=applying).totals


def _other_data(model: Trained, split: str, path: Path, raw: bool, trained_on: Tensor) -> tuple[Split, dict[str, int]]:
    """That split of the files or, if they have no splits, all of them. Then how many were changed or left out."""
    spec, config = model.spec, model.config.data
    if spec.peak is None:
        raise UsageError("This run's LightningDataModule prepares its own inputs, so eralab cannot read files for it.")
    options = reader_options(model, labelled=True)
    splits, stored = read_splits(path, options, spec.classes, fewest_classes=1)
    if train := splits.get("train") or splits.get(None):
        whole = Dataset(train=train, val=splits.get("val"), test=splits.get("test"), classes=spec.classes)
        with suppress(UsageError):  # they are too few, or have splits of their own, and so are other files
            whole = whole.completed(config.split_seed, config.val_fraction, config.test_fraction)
        # The very files that the run was trained from are divided as they were then.
        if whole.fingerprint == spec.fingerprint and split in whole.splits:
            if config.folds:
                whole = whole.cross_validated(config.folds, config.fold or 0, config.split_seed)
            return whole.splits[split], {}
    if (name := split if split in splits else None) not in splits:
        raise UsageError(f"{path} has no {split} split, only {' and '.join(map(str, splits))}.")
    given = chosen = splits[name]
    check_range(next(given.chunks()).numpy(), spec.peak, str(path), "the training data")
    if not (new := ~torch.isin(given.digests, trained_on)).any():
        raise UsageError(f"Every sample in {path} is a training sample, so a score on them would mean nothing.")
    if spec.form and not raw and any(map(is_image, stored.files)):
        chosen = read_splits(path, replace(options, form=spec.form), spec.classes, fewest_classes=1)[0][name]
    for line in _doubts(model, given.subset(new)):
        tell(printable(line), "yellow")
    changed = new & (chosen.digests != given.digests)
    return chosen.subset(new), {"left_out": int((~new).sum()), "brought_to_form": int(changed.sum())}


def _doubts(model: Trained, samples: Split) -> list[str]:
    found = []
    if columns := model.spec.encoding:
        found += unseen_lines(indexed(next(samples.chunks()).flatten(1).double().numpy(), columns).numpy(), columns)
    known = model.checkpoint["eralab"].get("trained_groups")
    if samples.groups is not None and known is not None and (count := int(torch.isin(samples.groups, known).sum())):
        found.append(f"{count:,} of the {len(samples):,} samples share a group with training samples.")
    return found
