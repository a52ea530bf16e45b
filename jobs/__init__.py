"""Experiments: specs, storage, Ray, MLflow, reports and the command line."""

from jobs.packages import put_ours_first

put_ours_first()
