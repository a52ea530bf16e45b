"""Experiments: specs, storage, Ray, MLflow, reports and the command line."""

from jobs.own_packages import put_ours_first

put_ours_first()
