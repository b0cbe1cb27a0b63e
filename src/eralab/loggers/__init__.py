"""Lightning loggers that know a run: its epochs, its outcome, and where it left off."""
