"""The files of a run folder. Nothing here imports torch."""
