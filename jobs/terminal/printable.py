"""Keeps names and texts from a user's files from steering the terminal."""

import re

# All control characters but tab and newline; those that reverse the direction of text; and halves of UTF-16 pairs.
_UNSAFE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Spells such characters as JSON does, so a line of JSON keeps its value."""
    return _UNSAFE.sub(lambda match: f"\\u{ord(match[0]):04x}", text)
