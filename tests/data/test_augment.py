import pytest
import torch
from torchvision.transforms.v2 import functional

import eralab
from eralab.data import colour
from eralab.data.augment import Augment, Draws
from eralab.data.loader import Spec
from eralab.mixup import CutMix

from helpers import assert_same_run, callback
from toys import Watch


def augmented(augment, images, *more):
    return augment(images, Draws(torch.Generator().manual_seed(0), len(images)), *more)


def dots(**options):
    """Where a dot 8 below the centre of a wide image lands in each of many draws, as (right, down) from the centre."""
    images = torch.zeros(400, 1, 31, 41)
    images[:, :, 23, 20] = 1
    moved = augmented(Augment(**options), images)[:, 0]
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
    images = 1 + torch.rand(1, 2, 20, 20).expand(1000, -1, -1, -1)
    flipped = augmented(Augment(flip=0.3), images)
    mirrored, kept = ((flipped == one).flatten(1).all(1) for one in (images.flip(-1), images))
    assert (mirrored ^ kept).all()
    assert mirrored.float().mean() == pytest.approx(0.3, abs=0.05)
    lost = (augmented(Augment(erase=0.5), images) == 0).flatten(1).float().mean(1)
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


def test_a_crop_keeps_part_of_the_area_inside_the_image():
    rows, columns = torch.meshgrid(torch.arange(30.0), torch.arange(40.0), indexing="ij")
    images = torch.stack([rows, columns, torch.ones_like(rows)]).expand(1000, -1, -1, -1)
    cropped = augmented(Augment(crop=0.6), images)
    high, wide = (
        (cropped[:, axis].amax((1, 2)) - cropped[:, axis].amin((1, 2))) / last for axis, last in enumerate([29, 39])
    )
    assert spans(high * wide, 0.4, 1, 0.03)
    assert spans(wide / high, 3 / 4, 4 / 3, 0.01)
    assert cropped[:, 2].min() > 0.999
    slight = augmented(Augment(crop=0.02), images)[:, :2]
    assert (slight.amax((2, 3)) - slight.amin((2, 3))).prod(1).min() > 0.979 * 29 * 39


@pytest.mark.parametrize(("peak", "white"), [(0.9, 1), (16, 16), (240, 255)])
def test_changes_of_colour_keep_to_the_datas_range(peak, white):
    spec = Spec((1, 8, 8), ["a", "b"], [0.0], [1.0], {}, peak)
    changed = augmented(Augment(policy=0.1), peak * torch.rand(200, 1, 8, 8), spec.white)
    assert changed.max() == pytest.approx(white)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (colour.brighten, lambda images: functional.adjust_brightness(images, 1.5)),
        (colour.add_contrast, lambda images: functional.adjust_contrast(images, 1.5)),
        (colour.saturate, lambda images: functional.adjust_saturation(images, 1.5)),
        (colour.posterize, lambda images: functional.posterize(images, 6)),
        (colour.solarize, lambda images: functional.solarize(images, 128)),
        (colour.stretch_contrast, functional.autocontrast),
    ],
)
def test_changes_of_colour_are_torchvisions_and_0_changes_nothing(ours, theirs):
    images = torch.randint(20, 230, (2, 3, 9, 9), dtype=torch.uint8)
    changed = 255 * ours(images / 255, torch.tensor([0.5, 0]).view(2, 1, 1, 1))
    assert (changed[0] - theirs(images[0])).abs().max() < 1.5
    torch.testing.assert_close(changed[1], images[1].float())


def test_jitter_and_the_policy_are_drawn_for_each_sample():
    assert spans(augmented(Augment(jitter=0.4), torch.full((1000, 3, 4, 4), 100.0)), 60, 140, 0.5)
    images = torch.randint(20, 230, (1, 3, 16, 16)).float().expand(2000, -1, -1, -1)
    changed = augmented(Augment(policy=0.3), images)
    assert 100 < len(changed.round().flatten(1).unique(dim=0)) <= 66 * 4  # pairs of 12 changes, each of either sign
    assert 0 <= changed.min() < changed.max() <= 255.001


def test_cutmix_weighs_each_label_by_its_share_of_the_image():
    module = CutMix(1.0, network=torch.nn.Sequential(), num_classes=64, make_optimizer=None)
    seen, labels, logits = [], torch.arange(64), torch.randn(64, 64)
    module.forward = lambda inputs: seen.append(inputs) or logits
    loss = module.training_step((labels.view(-1, 1, 1, 1).expand(-1, 1, 12, 10).float(), labels), 0)
    shares = torch.nn.functional.one_hot(seen[0].flatten(1).long(), 64).float().mean(1)
    torch.testing.assert_close(loss, torch.nn.functional.cross_entropy(logits, shares))
    assert len(shares.diagonal().unique()) > 10


def test_a_reflected_border_leaves_no_black():
    images = 1 + torch.rand(20, 1, 8, 8)
    assert augmented(Augment(shift=3, rotation=20, fill="reflect"), images).min() >= 1


def test_alternating_flips_show_each_image_both_ways_in_any_two_epochs(train):
    train("data.augment.flip=alternate", "schedule.epochs=3", callback("Watch"))
    first, second, third = torch.cat([inputs for inputs, _ in Watch.latest.batches]).chunk(3)
    for one, other in ((first, second), (second, third)):
        assert one.flip(-1).unique(dim=0).equal(other.unique(dim=0))
    assert not first.unique(dim=0).equal(second.unique(dim=0))


GROWING = ["model=resnet", "data.augment.sizes=[4,6]", "data.augment.flip=alternate", "schedule=cosine"]


@pytest.mark.parametrize("sizes", [[8], [4, 8], [4, 6, 8], [4, 4, 6, 6, 8, 8]])
def test_training_images_grow_to_their_full_size_in_a_run_of_any_length(train, sizes):
    train(*GROWING, f"schedule.epochs={len(sizes)}", callback("Watch"))
    assert [inputs.shape[-1] for inputs, _ in Watch.latest.batches[::6]] == sizes
    assert {inputs.shape[-1] for inputs, _ in Watch.latest.val_batches} == {8}


def test_sizes_and_flips_go_on_in_a_resumed_run(train):
    with pytest.raises(ZeroDivisionError):
        train(*GROWING, "schedule.epochs=3", callback("Trip", epoch=1), folder="cut")
    assert_same_run(eralab.Run("cut", trust=True).resume(), train(*GROWING, "schedule.epochs=3"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("model=mlp", "1x4x4 images, which it cannot take"),
        ("schedule=eras", "needs a fixed number of epochs"),
        ("data.augment.sizes=[4,8]", "below the images' 8 pixels"),
    ],
)
def test_growing_images_are_refused_where_they_cannot_work(train, change, message):
    with pytest.raises(eralab.UsageError, match=message):
        train(*GROWING, change)
