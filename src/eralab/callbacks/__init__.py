"""What happens around the Trainer's loop: eras, checkpoints, signals and the display."""
