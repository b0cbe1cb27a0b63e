"""Using a trained model. Lightning is imported only for a run with a module of its own."""
