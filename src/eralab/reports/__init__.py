"""Figures of a run or a sweep, and the HTML page that holds them. Nothing here imports Lightning."""
