"""From a model's scores to orders and their probabilities."""
