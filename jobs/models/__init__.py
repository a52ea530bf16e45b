"""Saved models of any task: finding one by its name, evaluating it, and exporting it with a model card."""
