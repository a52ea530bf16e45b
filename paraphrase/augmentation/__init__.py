"""Further training pairs, made from the given ones: swapped, translated there and back, mined, or implied."""
