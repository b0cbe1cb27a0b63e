"""A drawing of the layer graph."""

from collections.abc import Mapping
from typing import Any

from matplotlib.patches import FancyArrowPatch, FancyBboxPatch

from eralab.models.geometry import show
from eralab.reports.drawing import COLOURS, WIDTH, Figure, literal

PITCH, HEIGHT, LEFT, RIGHT = 0.4, 0.24, 0.1, 3.9  # inches


def layer_graph(description: Mapping[str, Any]) -> Figure:
    """Layers run downwards in the order that they are computed. An arrow that skips some bends round them."""
    layers = [{"id": "input", "type": "", "shape": description["input"], "origin": [], "parameters": 0}]
    layers += description["layers"]
    rows = {layer["id"]: number for number, layer in enumerate(layers)}
    figure = Figure((WIDTH, PITCH * len(layers)))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, WIDTH), ylim=(PITCH * (len(layers) - 0.5), -PITCH / 2))
    axes.set_axis_off()
    for number, layer in enumerate(layers):
        y, fill = PITCH * number, "#e3f0f8" if layer["parameters"] else "#f2f2f2"
        box = (LEFT, y - HEIGHT / 2), RIGHT - LEFT, HEIGHT
        axes.add_artist(FancyBboxPatch(*box, "round,pad=0.01,rounding_size=0.05", facecolor=fill, edgecolor="#999999"))
        axes.text(LEFT + 0.08, y, literal(layer["id"], 11), va="center", fontsize=8, weight="bold")
        axes.text(LEFT + 1.0, y, literal(layer["type"], 12), va="center", fontsize=8)
        axes.text(LEFT + 2.75, y, show(layer["shape"]), va="center", ha="right", fontsize=8)
        if layer["parameters"]:
            axes.text(RIGHT - 0.08, y, f"{layer['parameters']:,}", va="center", ha="right", fontsize=8, color="#555555")
        for source in [number - 1] if layer["origin"] is None else [rows[name] for name in layer["origin"]]:
            gap = PITCH * (number - source)
            if source == number - 1:
                ends, bend = ((2.0, y - gap + HEIGHT / 2), (2.0, y - HEIGHT / 2)), 0.0
            else:
                ends, bend = ((RIGHT, y - gap), (RIGHT, y)), -min(0.4 + gap / 3, 1.2) / gap
            arrow = {"arrowstyle": "-|>", "mutation_scale": 8, "shrinkA": 1, "shrinkB": 0, "color": COLOURS[0]}
            axes.add_artist(FancyArrowPatch(*ends, connectionstyle=f"arc3,rad={bend}", **arrow))  # type: ignore[arg-type]
    return figure
