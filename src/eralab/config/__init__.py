"""Composing and checking a configuration. Nothing here imports torch."""
