"""From methods to a paper's table: tune each on validation, train it on fresh seeds, and only then test."""
