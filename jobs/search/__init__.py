"""Searches over augmentation and other settings, on validation data alone.

A point is a set of values. It is tried on every data set and seed, so a search decides on means, never on one trial.
"""
