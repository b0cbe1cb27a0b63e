"""Test-time augmentation."""

import numpy as np
import onnxruntime
import pytest
import torch
from torch.nn import functional

from eralab import UsageError

from helpers import same, timeless, weights
from toys import blobs


def test_the_test_eval_and_export_all_average_over_the_views_and_training_is_unchanged(train):
    plain, run = train(), train("tta.shift=1", "tta.flip=true")
    assert same(weights(plain), weights(run))
    assert timeless(plain) == timeless(run)

    images, labels = blobs().test.gather(slice(None))
    padded = np.pad(images.float().numpy(), [(0, 0), (0, 0), (1, 1), (1, 1)], "edge")
    views = [torch.tensor(padded[..., y : y + 8, x : x + 8]) for y, x in [(1, 1), (0, 1), (2, 1), (1, 0), (1, 2)]]
    with torch.no_grad():
        expected = torch.stack([plain.model()(v).softmax(1) for view in views for v in (view, view.flip(-1))]).mean(0)
    assert run.summary["test/loss"] == pytest.approx(functional.nll_loss(expected.log(), labels).item(), abs=1e-5)
    assert run.evaluate()["loss"] == run.summary["test/loss"] != plain.summary["test/loss"]

    run.export("model.onnx")
    (exported,) = onnxruntime.InferenceSession("model.onnx").run(["probabilities"], {"inputs": images.float().numpy()})
    torch.testing.assert_close(torch.from_numpy(exported), expected)


def test_views_need_images(train):
    with pytest.raises(UsageError, match="needs images"):
        train("+data.shape=[5]", "tta.flip=true")
