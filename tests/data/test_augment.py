import pytest
import torch

from eralab.data.augment import Augment

from helpers import callback
from toys import Watch


def dots(**options):
    """Where a dot 8 below the centre of a wide image lands in each of many draws, as (right, down) from the centre."""
    images = torch.zeros(400, 1, 31, 41)
    images[:, :, 23, 20] = 1
    moved = Augment(**options)(images, torch.Generator().manual_seed(0))[:, 0]
    moved /= moved.sum((1, 2), keepdim=True)
    return moved.sum(1) @ (torch.arange(41.0) - 20), moved.sum(2) @ (torch.arange(31.0) - 15)


def spans(values, low, high, within):
    return [values.min().item(), values.max().item()] == pytest.approx([low, high], abs=within)


def test_shift_moves_by_whole_pixels():
    x, y = dots(shift=2)
    assert len(set(zip(x.round().tolist(), y.round().tolist(), strict=True))) == 25
    assert spans(x, -2, 2, 1e-4)
    assert (x - x.round()).abs().max() < 1e-4


def test_rotation_keeps_the_radius_in_an_image_that_is_not_square():
    x, y = dots(rotation=30)
    assert spans(torch.atan2(x, y).rad2deg(), -30, 30, 1.5)
    assert spans(torch.hypot(x, y), 8, 8, 0.15)


def test_scale_and_shear():
    assert spans(dots(scale=0.25)[1], 6, 10, 0.2)
    x, y = dots(shear=45)
    assert spans(x, -8, 8, 0.3)
    assert spans(y, 8, 8, 1e-3)


def test_elastic_moves_pixels_by_its_standard_deviation():
    assert [axis.std().item() for axis in dots(elastic=1.5, elastic_sigma=8)] == pytest.approx([1.5, 1.5], rel=0.15)


def test_flip_and_erase_are_drawn_for_each_sample():
    images, generator = 1 + torch.rand(1, 2, 20, 20).expand(1000, -1, -1, -1), torch.Generator().manual_seed(0)
    flipped = Augment(flip=0.3)(images, generator)
    mirrored, kept = ((flipped == one).flatten(1).all(1) for one in (images.flip(-1), images))
    assert (mirrored ^ kept).all()
    assert mirrored.float().mean() == pytest.approx(0.3, abs=0.05)
    lost = (Augment(erase=0.5)(images, generator) == 0).flatten(1).float().mean(1)
    assert (lost > 0).float().mean() == pytest.approx(0.5, abs=0.05)
    assert 0.15**2 <= lost[lost > 0].min() < lost.max() <= 0.25


def test_only_training_batches_are_augmented(train):
    watched = []
    for augment in ([], ["data.augment.rotation=20", "data.augment.erase=1"]):
        run = train(callback("Watch"), "data.shuffle=false", *augment)
        watched.append(Watch.latest)
    plain, augmented = watched
    assert not torch.equal(plain.batches[0][0], augmented.batches[0][0])
    assert not torch.equal(augmented.batches[0][0], augmented.batches[6][0])  # the same samples, an epoch later
    assert torch.equal(plain.val_batches[0][0], augmented.val_batches[0][0])
    assert run.evaluate("val")["acc"] == run.summary["val/acc"]
