"""Runs into a table fit for a paper. Nothing here imports torch."""

from eralab.comparing.comparison import Comparison, compare
from eralab.comparing.formats import FORMATS, render

__all__ = ["FORMATS", "Comparison", "compare", "render"]
