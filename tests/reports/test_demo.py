"""One image of the user's own: in Python, and on the demo's page in a real browser."""

import re
import shutil
import signal
import socket

import pytest
from PIL import Image, ImageDraw

import eralab
from eralab import UsageError
from eralab.reports.glimpse import FIGURES, Glimpse

from helpers import finish

SEVEN = [(0.3, 0.25), (0.7, 0.25), (0.45, 0.8)]
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--no-first-run"]


@pytest.fixture(scope="module")
def digits(tmp_path_factory):
    short = ["experiment=speedrun", "data.fraction=0.1", "data.batch_size=100", "test=false", "report=false"]
    return eralab.train([*short, f"hydra.run.dir={tmp_path_factory.mktemp('digits')}"])


@pytest.fixture
def seven():
    image = Image.new("RGB", (200, 200), "white")
    ImageDraw.Draw(image).line([(200 * x, 200 * y) for x, y in SEVEN], "navy", 6)
    image.save("seven.png")
    return "seven.png"


def test_figures_of_an_image_agree_with_predict_and_name_the_classes(digits, seven):
    (prediction,) = digits.predict([seven])
    assert Glimpse(digits.model(), seven).probabilities == prediction.probabilities
    assert Glimpse(digits.model(), seven, right=8).probabilities["7"] < prediction.probabilities["7"]
    texts = {name: [text.get_text() for text in digits.figure(name, seven).axes[0].texts] for name in FIGURES}
    assert (texts["inputs"], texts["saliency"]) == (["7"], ["input", "gradient"])
    assert texts["activations"][:5] == ["input", "conv1", "conv2", "fc", "out"]
    assert texts["activations"][5].startswith("7: ")


def test_a_timm_model_shows_its_stages(train, seven):
    run = train("model=timm", "model.name=test_resnet", "model.size=32", "schedule.epochs=1")
    names = {text.get_text() for text in run.figure("activations", seven).axes[0].texts}
    assert {"conv1", "layer4", "head"} <= names


def test_figures_use_a_subclasss_forward(train, seven):
    run = train("module._target_=toys.Negating", "schedule.epochs=6")
    (prediction,) = run.predict([seven])
    assert run.figure("activations", seven).axes[0].texts[-3].get_text().startswith(prediction.label)
    assert run.figure("shifts").axes[0].lines[0].get_ydata()[3] == pytest.approx(100 * run.summary["val/acc"])


def test_what_is_not_one_image_is_refused(digits, train, seven):
    Image.new("L", (50, 50), "white").save("blank.png")
    for name, image, cause in [
        ("loss", seven, "not of one"),
        ("inputs", "blank.png", "blank"),
        ("inputs", ".", "several"),
    ]:
        with pytest.raises(UsageError, match=cause):
            digits.figure(name, image)
    with pytest.raises(UsageError, match="trained on images"):
        train("+data.shape=[5]").figure("inputs", seven)


@pytest.mark.system
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
@pytest.mark.parametrize("width", [1366, 390])
def test_a_drawing_and_a_photo_get_each_runs_answer_and_nothing_leaves_the_machine(digits, seven, start, width):
    playwright = pytest.importorskip("playwright.sync_api")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    server = start("demo", digits.path, shutil.copytree(digits.path, "<b>copy"), "--port", port, "--no-browser")
    address = f"http://127.0.0.1:{port}/"
    assert address in server.stderr.readline()
    elsewhere = []
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        page = browser.new_page(viewport={"width": width, "height": 768})
        page.route(
            re.compile(f"^(?!{address})http"), lambda route: elsewhere.append(route.request.url) or route.abort()
        )
        page.goto(address)
        labels, canvas = page.get_by_test_id("label-output-value"), page.locator("canvas").first
        canvas.wait_for()
        box = canvas.bounding_box()
        side = min(box["width"], box["height"]) / 2
        for number, (x, y) in enumerate(SEVEN):
            place = box["x"] + box["width"] / 2 + side * (x - 0.5), box["y"] + box["height"] / 2 + side * (y - 0.5)
            page.mouse.move(*place, steps=8)
            if number == 0:
                page.mouse.down()
        page.mouse.up()
        playwright.expect(labels).to_have_text(["7", "7"], timeout=60_000)
        playwright.expect(page.locator("img[src*='.png']")).to_have_count(4)
        page.screenshot(path="drawn.png", full_page=True)
        assert page.get_by_text("<b>copy").is_visible()
        assert page.evaluate("document.documentElement.scrollWidth") <= width

        Image.new("L", (50, 50), "white").save("blank.png")
        page.get_by_role("tab", name="Photo").click()
        page.locator("input[type=file]").last.set_input_files("blank.png")
        playwright.expect(labels).to_have_text(["The image is blank."] * 2, timeout=60_000)
    assert not elsewhere
    server.send_signal(signal.SIGINT)
    assert finish(server).code == 130
