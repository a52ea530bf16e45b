"""Bytes → text."""

import re
from itertools import islice

from corpora.errors import InputError
from corpora.options import option
from corpora.table import BOM, error_at

_NAME_IT = f"name its encoding with {option('encoding')}, such as mac_roman for Excel on a Mac or cp850 for DOS"
_NOT_ASCII = re.compile(r"[^\x00-\x7f]")
_WORD_NOT_IN_ASCII = re.compile(r"[A-Za-z]{0,12}[^\x00-\x7f]{1,6}[A-Za-z]{0,12}")


def decode(path: str, data: bytes, encoding: str | None) -> tuple[str, tuple[str, ...]]:
    """The text, with line feeds as its line endings and no byte-order mark before a line, and notes on it."""
    encoding = encoding or _valid_encoding(path, data)
    try:
        text = data.decode(encoding)
    except UnicodeError as error:
        raise InputError(f"{path}: is not text in {encoding}, which {option('encoding')} names: {error}.") from None
    text = re.sub(r"\r*\n|\r", "\n", text).lstrip(BOM).replace("\n" + BOM, "\n")
    if "\0" in text:
        cause = "holds a NUL byte, so it is binary, damaged or UTF-16 with no BOM."
        line = text.count("\n", 0, text.index("\0")) + 1
        raise error_at(path, line, f"{cause} Save it as UTF-8, or give utf-16-le with {option('encoding')}.")
    if encoding.startswith("utf") or text.isascii():
        return text, ()
    return text, (_note(text, encoding),)


def _valid_encoding(path: str, data: bytes) -> str:
    from charset_normalizer import from_bytes

    # Left to judge how natural the text looks, the library takes some valid UTF-8 for Windows-1252. With nothing to
    # judge and no bar to clear, it goes by the byte-order mark and by which encoding is valid, UTF-8 first.
    encodings = ["utf_8", "utf_16", "cp1252"]
    match = from_bytes(
        data, cp_isolation=encodings, steps=1, chunk_size=1, threshold=99, preemptive_behaviour=False
    ).best()
    if match is None:
        raise InputError(f"{path}: is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8, or {_NAME_IT}.")
    return match.encoding


def _note(text: str, encoding: str) -> str:
    """Nearly any bytes are valid in an 8-bit encoding, so the user is shown the words that a wrong one would spoil."""
    words = dict.fromkeys(word[0] for word in islice(_WORD_NOT_IN_ASCII.finditer(text), 10_000))
    oddest = sorted(words, key=lambda word: len(_NOT_ASCII.findall(word)), reverse=True)[:3]
    name = "Windows-1252" if encoding == "cp1252" else encoding
    return (
        f"decoded as {name}, which gives {', '.join(map(repr, oddest))}. "
        f"If that is wrong, save it all as UTF-8, or {_NAME_IT}."
    )
