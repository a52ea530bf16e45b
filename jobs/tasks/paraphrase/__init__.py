"""Paraphrase identification as an experiment. `task.py` is the way in."""
