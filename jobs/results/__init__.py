"""What a stored experiment has come to: its best trials, their models, and any damage."""
