import gzip
import hashlib
from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from eralab.config.compose import compose
from eralab.data import Dataset, Split, mnist
from eralab.data.loader import Data
from eralab.factory.data import load_data

from helpers import ROOT


def numbered(counts):
    """Each input is its own serial number."""
    labels = torch.arange(len(counts)).repeat_interleave(torch.tensor(counts))
    return Split(torch.arange(len(labels))[:, None], labels)


def serials(split):
    return set(split.gather(slice(None))[0].flatten().tolist())


class_sizes = st.lists(st.integers(5, 40), min_size=2, max_size=5)


def test_the_bundled_files_are_the_published_ones():
    files = sorted((ROOT / "src/eralab/data/mnist_files").glob("*.gz"))
    sums = [hashlib.md5(gzip.decompress(file.read_bytes())).hexdigest()[:12] for file in files]
    assert sums == ["2646ac647ad5", "27ae3e4e0951", "6bbc9ace898e", "a25bea736e30"]


def test_mnist_has_the_standard_disjoint_splits():
    splits = mnist().splits
    assert [len(split) for split in splits.values()] == [50_000, 10_000, 10_000]
    assert [split.labels[:4].tolist() for split in splits.values()] == [[5, 0, 4, 1], [3, 8, 6, 9], [7, 2, 1, 0]]
    train, val, test = (
        {image.tobytes() for image in split.gather(slice(None))[0].numpy()} for split in splits.values()
    )
    assert train & val == train & test == val & test == set()


def test_normalisation_comes_from_the_training_split_whatever_the_seed():
    first, second = (load_data(compose([f"seed={seed}"])).spec for seed in (0, 1))
    pixels = mnist().train.gather(slice(None))[0].flatten().bincount().double()
    assert first == second
    assert first.mean == pytest.approx([float(pixels @ torch.arange(256.0).double() / pixels.sum())], rel=1e-12)
    assert first.std[0] / 255 == pytest.approx(0.3085, abs=1e-4)


def test_moments_are_by_channel_and_survive_a_large_mean_or_a_constant():
    inputs = torch.stack([1e6 + torch.randn(500, 4), torch.full((500, 4), 0.1)], 1)
    mean, std, _ = Split(inputs, torch.zeros(500)).moments()
    assert mean == pytest.approx([inputs[:, 0].double().mean().item(), 0.1])
    assert std == pytest.approx([inputs[:, 0].double().std(correction=0).item(), 1.0])


@given(counts=class_sizes, folds=st.integers(2, 5), seed=st.integers(0, 99))
def test_folds_are_stratified_and_cover_each_sample_once(counts, folds, seed):
    whole, seen = numbered(counts), []
    for fold in range(folds):
        rest, held = whole.fold(folds, fold, seed)
        assert serials(rest) == serials(whole) - serials(held)
        assert ((held.labels.bincount() - torch.tensor(counts) / folds).abs() < 1).all()
        seen += serials(held)
    assert sorted(seen) == list(range(sum(counts)))


@given(counts=class_sizes, part=st.floats(0.01, 0.5), seed=st.integers(0, 99))
def test_fractions_are_stratified_and_nested(counts, part, seed):
    small, large = (numbered(counts).fraction(size, seed) for size in (part, 2 * part))
    assert small.labels.bincount().tolist() == [max(round(part * count), 1) for count in counts]
    assert serials(small) <= serials(large)


def test_missing_splits_are_drawn_from_the_training_samples_by_the_split_seed():
    dataset = Dataset(train=numbered([50, 50]), classes="ab")
    first, again, other = ([serials(s) for s in dataset.completed(seed).splits.values()] for seed in (0, 0, 1))
    assert [len(part) for part in first] == [81, 9, 10]
    assert set.union(*first) == set(range(100))
    assert first == again != other


@given(count=st.integers(1, 40), size=st.integers(1, 45), shuffle=st.booleans())
def test_an_epoch_serves_every_sample_once_and_never_a_lone_last_one(count, size, shuffle):
    split = Split(torch.arange(count)[:, None], torch.arange(count) % 2)
    data = Data.prepare(Dataset(train=split, val=split, test=split, classes="ab"), size, normalize="none")
    data = replace(data, shuffle=shuffle)
    for name in ("val", "train"):
        batches = list(data.batches(name))
        inputs, labels = (torch.cat(parts).flatten() for parts in zip(*batches, strict=True))
        assert len(batches) == len(data.batches(name))
        assert sorted(inputs.tolist()) == list(range(count))
        assert torch.equal(labels, inputs.long() % 2)
    assert len(batches[-1][1]) > 1 or 1 in (count, size)


@pytest.mark.parametrize(
    ("inputs", "labels", "message"),
    [
        ([[1.0], [2.0]], [0], "one label for each"),
        ([[1.0], [float("nan")]], [0, 1], "NaN"),
        ([[1.0], [2.0]], [0, 0.5], "whole numbers"),
        ([[1.0], [2.0]], [1, 2], "labels run from 1 to 2, but there are 2 classes"),
    ],
)
def test_bad_arrays_are_refused(inputs, labels, message):
    with pytest.raises(ValueError, match=message):
        Dataset(train=Split(inputs, labels), classes="ab")
