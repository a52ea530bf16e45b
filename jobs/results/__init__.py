"""Reads what a stored experiment has come to: its metrics and their statistics, its best trials, and any damage."""
