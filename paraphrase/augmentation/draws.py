"""Chance that depends on the texts alone."""

import hashlib
import json


def draw(seed: int, *about: str) -> float:
    """A number from 0 up to 1.

    It is the same in every fold and at every percentage, so those share most of their added pairs, and their features.
    """
    digest = hashlib.blake2b(json.dumps([seed, *about]).encode(), digest_size=6).digest()
    return int.from_bytes(digest, "big") / 2**48
