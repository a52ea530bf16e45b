"""Paraphrase identification as an experiment: its spec, its plan and its trial."""
