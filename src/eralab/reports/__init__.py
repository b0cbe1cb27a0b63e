"""Figures and HTML pages. A fork may delete this package."""
