"""Runs and trains a pretrained encoder, fast on a CPU and on a card. Both tasks build on it, and it knows neither."""
