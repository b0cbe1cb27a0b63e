"""From sections of the configuration to the objects that they name."""
