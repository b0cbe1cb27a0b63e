"""A page on which to draw a digit or drop a photo, and watch several runs answer it."""

import base64
import io
import os
import tempfile
import threading
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from typing import Any

os.environ["GRADIO_ANALYTICS_ENABLED"] = "False"  # which it reads as it is imported

import gradio
from PIL import Image
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware

from eralab.console import tell
from eralab.errors import UsageError
from eralab.inference.checkpoint import Trained
from eralab.reports.glimpse import Glimpse, check_takes_images

# Gradio's Sketchpad needs WebGL, and a click on its brush before each drawing.
PAD = """<canvas width="280" height="280"></canvas><button>Clear</button>"""
PAD_STYLE = """
canvas { margin: auto; background: white; border: 1px solid #999; touch-action: none; cursor: crosshair }
button { display: block; margin: 8px auto 0; padding: 6px 24px; border: 1px solid #999; border-radius: 6px }
"""
PAD_SCRIPT = """
const canvas = element.querySelector("canvas"), pen = canvas.getContext("2d");
Object.assign(pen, {lineWidth: 16, lineCap: "round", lineJoin: "round"});
canvas.onpointerdown = (event) => { canvas.setPointerCapture(event.pointerId); pen.beginPath(); };
canvas.onpointermove = (event) => { if (event.buttons) { pen.lineTo(event.offsetX, event.offsetY); pen.stroke(); } };
canvas.onpointerup = () => trigger("input", {png: canvas.toDataURL().split(",")[1]});
element.querySelector("button").onclick = () => { pen.clearRect(0, 0, 280, 280); trigger("input", {png: ""}); };
"""
# Gradio's page would fetch a script and fonts from other hosts.
OWN_HOST_ONLY = "default-src 'self' 'unsafe-inline' 'unsafe-eval' data: blob:"


def serve(models: Mapping[str, Trained], port: int | None, browser: bool) -> None:
    page = build_page(models)
    try:
        page.launch(
            server_name="127.0.0.1",
            server_port=port,
            share=False,
            inbrowser=browser,
            quiet=True,
            prevent_thread_lock=True,
            ssr_mode=False,
            footer_links=[],
            max_file_size="100mb",
            theme=gradio.themes.Base(font=["system-ui", "sans-serif"], font_mono=["monospace"]),
            app_kwargs={"middleware": [Middleware(BaseHTTPMiddleware, dispatch=_restrict)]},
        )
    except OSError, OverflowError:
        raise UsageError(f"Cannot listen on port {port or 7860}. Choose another with --port.") from None
    tell(f"Open {page.local_url} and stop with Ctrl-C.", "bold")
    try:
        threading.Event().wait()
    finally:
        page.close(verbose=False)


async def _restrict(request: Any, answer: Callable[[Any], Awaitable[Any]]) -> Any:
    response = await answer(request)
    response.headers["Content-Security-Policy"] = OWN_HOST_ONLY
    return response


def build_page(models: Mapping[str, Trained]) -> Any:
    for model in models.values():
        check_takes_images(model)
    reach = min(min(model.spec.shape[1:]) for model in models.values()) // 3
    draws = any(model.spec.form for model in models.values())

    def answer(image: bytes | None, right: int, down: int) -> list[Any]:
        if not image:
            return [None] * 3 * len(models)
        with tempfile.TemporaryDirectory() as folder:
            (file := Path(folder, "picture.png")).write_bytes(image)
            return [part for model in models.values() for part in _answer(model, file, int(right), int(down))]

    with gradio.Blocks(title="eralab", fill_width=True, delete_cache=(600, 600)) as page, gradio.Row():
        image, outputs = gradio.State(), list[Any]()
        with gradio.Column(min_width=320):
            with gradio.Tabs(selected="draw" if draws else "photo"):
                with gradio.Tab("Draw", id="draw"):
                    pad = gradio.HTML(html_template=PAD, css_template=PAD_STYLE, js_on_load=PAD_SCRIPT)
                with gradio.Tab("Photo", id="photo"):
                    photo = gradio.File(type="binary", show_label=False)  # as it is, for eralab's own reader
            shifts = [gradio.Slider(-reach, reach, 0, step=1, label=f"Shift {way}") for way in ("right", "down")]
        for name in models:
            with gradio.Column(min_width=240):
                outputs.append(gradio.Label(label=name, num_top_classes=3))
                outputs += [gradio.Image(format="png", container=False, buttons=[]) for _ in range(2)]

        quick: dict[str, Any] = {"trigger_mode": "always_last", "show_progress": "hidden"}
        pad.input(_drawing, None, image, **quick)
        photo.change(lambda content: content, photo, image, **quick)
        gradio.on([image.change, *(shift.change for shift in shifts)], answer, [image, *shifts], outputs, **quick)
    return page


def _drawing(event: gradio.EventData) -> bytes:
    return base64.b64decode(event.png)


def _answer(model: Trained, image: Path, right: int, down: int) -> list[Any]:
    """The probabilities, the prepared input beside the gradient, and each layer's activations."""
    try:
        glimpse = Glimpse(model, image, right=right, down=down)
    except UsageError as error:
        return [str(error).replace(str(image), "The file"), None, None]
    figures = (glimpse.figure(name).render("png") for name in ("saliency", "activations"))
    return [glimpse.probabilities, *(Image.open(io.BytesIO(content)) for content in figures)]
