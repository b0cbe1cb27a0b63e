"""Users' files as streams of samples. Nothing is unpickled, and nothing is left out without a note."""
