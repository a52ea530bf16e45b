"""Spells out the characters of a user's text that would steer a terminal, or that XML forbids."""

from jobs import terminal as printable

_NOT_IN_XML = {0xFFFE: r"\ufffe", 0xFFFF: r"\uffff"}
_BREAKS = {ord("\n"): r"\n", ord("\t"): r"\t", 0x2028: r"\u2028", 0x2029: r"\u2029"}


def visible(text: str) -> str:
    return printable(text).translate(_NOT_IN_XML)


def visible_line(text: str) -> str:
    return visible(text).translate(_BREAKS)
