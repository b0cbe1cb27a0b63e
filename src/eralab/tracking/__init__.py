"""Sending a run's numbers to W&B or TensorBoard."""
