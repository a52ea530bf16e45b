"""Experiment specs: the keys that tasks share, and reading a spec from YAML and overrides."""
