"""Augmentation (section 3.3), the step and the loop (section 4.5)."""
