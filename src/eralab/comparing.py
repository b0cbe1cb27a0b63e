"""For notebooks: a comparison, and its table as text."""

from eralab.sweeps.comparison import Comparison, compare
from eralab.sweeps.formats import render

__all__ = ["Comparison", "compare", "render"]
