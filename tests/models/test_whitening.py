import pytest
import torch

from eralab.models import Whiten

from helpers import TOY, assert_same_run, finish, weights


@pytest.mark.parametrize("shape", [(2, 30), (3, 9, 8), (1, 5, 6, 5)])
def test_the_first_training_batch_comes_out_uncorrelated_and_with_both_signs(shape):
    x = torch.randn(50, *shape).cumsum(-1).cumsum(1)
    positive, negative = Whiten(shape, eps=1e-9)(x).movedim(1, 0).flatten(1).chunk(2)
    torch.testing.assert_close(positive @ positive.T / positive.shape[1], torch.eye(len(positive)), atol=1e-3, rtol=0)
    torch.testing.assert_close(negative, -positive)


def test_only_training_sets_the_filters_and_only_once():
    layer, (first, second) = Whiten((3, 8, 8)), torch.randn(2, 20, 3, 8, 8)
    untouched = {"weight": layer.weight.clone()}
    assert not layer.eval()(second).any()
    expected = layer.train()(first)
    restored = Whiten((3, 8, 8))
    restored.load_state_dict(layer.state_dict())
    for one in (layer, restored):
        one(second)
        assert one(first).equal(expected)
    layer.load_state_dict(untouched)  # as a rollback to the initial weights does
    assert layer(first).equal(expected)


WHITENED = ["model=logreg", "+model.layers.first={type:whiten,origin:input}", "+model.layers.out.origin=first"]


def test_a_whitened_run_resumes_exactly_and_averages_its_filters_too(train):
    whole = train(*WHITENED, "module.ema=0.9")
    assert whole.summary["test/acc"] > 0.5
    assert_same_run(whole, train(*WHITENED, "module.ema=0.9", "trainer.max_epochs=1").resume(["trainer.max_epochs=2"]))


@pytest.mark.system
def test_two_ranks_find_the_filters_of_one_process(train, start):
    done = finish(start("train", *TOY, *WHITENED, "trainer.devices=2", "hydra.run.dir=two"))
    assert done.code == 0, done.err
    torch.testing.assert_close(weights("two"), weights(train(*WHITENED)), atol=1e-4, rtol=0)
