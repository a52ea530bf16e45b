"""Experiments: specs, storage, Ray, MLflow, reports and the command line."""
