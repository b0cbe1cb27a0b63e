"""Scoring trained models on a split, in float32."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from eralab.console import printable, tell
from eralab.data.audit import unseen_lines
from eralab.data.encoding import indexed
from eralab.data.files import read_splits
from eralab.data.loader import Batch, Data, Loader, encoded
from eralab.data.readers.images import is_image
from eralab.data.splits import Dataset, Split, check_range
from eralab.errors import UsageError
from eralab.factory.data import load_data
from eralab.factory.metrics import build_metrics
from eralab.hardware import exact
from eralab.inference.checkpoint import Trained
from eralab.inference.inputs import reader_options
from eralab.metrics import built_in
from eralab.metrics.intervals import intervals
from eralab.metrics.measures import totals
from eralab.metrics.scores import Scorer
from eralab.models.views import mean_of
from eralab.runs.migrations import comparable_fingerprint

if TYPE_CHECKING:
    from eralab.data.external import ExternalData

PIECE = 256  # samples


def _answers(model: Trained, batches: Iterable[Batch], device: torch.device) -> Iterator[Batch]:
    """Logits and labels, in pieces of one size whatever the batches', so that an ensemble's members keep in step."""
    network, waiting = model.scorer.to(device).eval(), list[Tensor]()
    for inputs, labels in batches:
        with exact():
            piece = [network(inputs.to(device)).cpu(), labels.cpu()]
        waiting = [torch.cat(pair) for pair in zip(waiting, piece, strict=True)] if waiting else piece
        while len(waiting[1]) >= PIECE:
            yield waiting[0][:PIECE], waiting[1][:PIECE]
            waiting = [part[PIECE:] for part in waiting]
    if waiting and len(waiting[1]):
        yield waiting[0], waiting[1]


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
    streams, seen, notes = [], set(), dict[str, int]()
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
        streams.append(_answers(model, batches, device))
    different = UsageError(f"These runs have different {split} samples. Give them all the same, with --data PATH.")
    if len(seen) > 1:
        raise different

    config, classes = models[0].config, models[0].spec.classes
    own = {name: metric for name, metric in build_metrics(config, len(classes)).items() if metric is not True}
    scorer, members_right = Scorer(own), 0
    for pieces in zip_longest(*streams):
        if not all(piece and torch.equal(piece[1], pieces[0][1]) for piece in pieces):
            raise different
        members_right += sum(int((logits.argmax(1) == labels).sum()) for logits, labels in pieces)
        scorer.add(mean_of([logits.double() for logits, _ in pieces]) if pieces[1:] else pieces[0][0], pieces[0][1])
    scores = scorer.scores()
    result = totals(scores, classes) | scorer.own_values()
    result["interval"] = intervals(scores, len(classes), built_in(config.monitor))
    notes["tta"] = any(model.config.tta.used for model in models)
    result |= {key: value for key, value in notes.items() if value}
    if len(models) > 1:
        result |= {"ensemble": len(models), "members_acc": members_right / (len(models) * result["n"])}
    return result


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
