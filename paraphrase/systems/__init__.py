"""Classifiers over the features (the paper's section 2.2)."""
