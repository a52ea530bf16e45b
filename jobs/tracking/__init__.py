"""Logs to MLflow, which only the driver writes to and which can be rebuilt from the storage."""
