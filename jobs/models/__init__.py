"""Saved models of any task: finding one by its name, and exporting it with a model card."""
