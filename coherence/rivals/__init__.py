"""The methods that the paper compares itself with, each written from its published description."""
