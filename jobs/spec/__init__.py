"""Experiment specs: the keys that both tasks share, and reading a spec from YAML and overrides."""
