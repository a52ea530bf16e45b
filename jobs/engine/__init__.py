"""The steps of `sentlab run`, for any task."""
