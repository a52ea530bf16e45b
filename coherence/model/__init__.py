"""The network of section 3.1, the pair head, and a model's files."""
