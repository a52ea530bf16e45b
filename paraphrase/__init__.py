"""Paraphrase identification with pretrained models and translation (Girrbach, 2022)."""
