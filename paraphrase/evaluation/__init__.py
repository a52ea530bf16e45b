"""Cross-validation, learning curves and score densities (the paper's section 2.3)."""
