"""From pairs of texts to numbers (the paper's section 2.1)."""
