"""Photos for a pretrained model: its own crop in training, `predict` and an export."""

import re
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import eralab
from eralab.data.readers.images import to_array
from eralab.inference.scoring import own_data
from eralab.models.timm import Timm

from helpers import ROOT, TOY

PRETRAINED = [
    *TOY[1:],
    "data=local",
    "data.path=set",
    "model=timm",
    "model.name=test_resnet",
    "model.pretrained=true",
    "schedule.epochs=1",
]


def photo(width, height, seed=0):
    return Image.fromarray(np.random.RandomState(seed).randint(256, size=(9, 9, 3), dtype=np.uint8)).resize(
        (width, height)
    )


def save_photos(*sizes):
    for number in range(20):
        Path("set", "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        photo(*sizes[number % len(sizes)], number).save(Path("set", "ab"[number % 2], f"{number}.jpg"))


@pytest.fixture(autouse=True)
def _no_download(monkeypatch):
    create = timm.create_model
    monkeypatch.setattr(timm, "create_model", lambda name, pretrained, **options: create(name, **options))


@given(
    st.integers(20, 400),
    st.integers(20, 400),
    st.sampled_from([0.875, 0.95, 1.0]),
    st.sampled_from(["bilinear", "bicubic"]),
)
def test_a_photo_is_framed_as_timm_frames_it(width, height, crop, interpolation):
    image = photo(width, height)
    theirs = timm.data.create_transform(64, crop_pct=crop, interpolation=interpolation, normalize=False)(image)
    ours = to_array(image, (3, 64, 64), {"crop": crop, "interpolation": interpolation})
    assert np.abs(ours.astype(int) - theirs.numpy()).max() == 0


@pytest.mark.parametrize(("more", "crop"), [([], 0.95), (["data.shape=[3,48,64]"], None)])
def test_training_predict_and_the_manuals_lines_prepare_a_photo_alike(more, crop):
    save_photos((700, 450), (200, 310), (330, 200))
    run = eralab.train([*PRETRAINED, *more])
    model = run.model()
    assert (model.spec.framing or {}).get("crop") == crop
    split = own_data(model).splits["val"]
    file = Path("set", split.sample_names()[0])
    predicted = list(next(run.predict([file], raw=True)).probabilities.values())
    assert predicted == pytest.approx(model(split.gather(slice(1))[0]).softmax(1)[0].tolist(), abs=1e-6)

    run.export("model.onnx")
    Path("photo.jpg").write_bytes(file.read_bytes())
    (lines,) = re.findall(r"```python\n(import json.*?)```", (ROOT / "docs/using.md").read_text(), re.DOTALL)
    exec(lines, found := {})
    assert (torch.from_numpy(found["inputs"]) - split.gather(slice(1))[0]).abs().max() == 0
    assert found["probabilities"] == pytest.approx(predicted, abs=1e-4)


def test_small_square_images_stay_whole():
    save_photos((32, 32))
    spec = eralab.describe(PRETRAINED)["data"]
    assert (spec["shape"], spec["framing"]["crop"]) == ((3, 32, 32), 1)


def test_a_stored_run_that_stretched_goes_on_stretching(monkeypatch):
    save_photos((330, 200))
    with monkeypatch.context() as patch:
        patch.delattr(Timm, "framing")
        run = eralab.train(PRETRAINED)
    assert run.evaluate()["loss"] == run.summary["test/loss"]
    assert run.resume(["trainer.max_epochs=2"]).model().spec.framing is None


def test_a_model_that_was_evaluated_on_whole_photos_gets_them_whole():
    assert Timm.framing("convnext_base.fb_in22k_ft_in1k_384", pretrained=True) is None
