"""Training on several devices: starting the ranks, joining them, and dividing each batch."""
