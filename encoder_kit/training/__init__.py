"""The training step and loop, and their checkpoints."""
