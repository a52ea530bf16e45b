"""The feature stage: Ray Data fills a Parquet cache before any trial starts, and trials read it."""
