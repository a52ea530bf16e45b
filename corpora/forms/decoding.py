"""Bytes → text."""

import re

from corpora.errors import InputError
from corpora.table import BOM, error_at


def decode(path: str, data: bytes) -> str:
    """The text, with every line ending as a line feed and no byte-order mark at the start of a line."""
    from charset_normalizer import from_bytes

    # Left to judge how natural the text looks, the library takes some valid UTF-8 for Windows-1252. With nothing to
    # judge and no bar to clear, it goes by the byte-order mark and by which encoding is valid, UTF-8 first.
    encodings = ["utf_8", "utf_16", "cp1252"]
    match = from_bytes(
        data, cp_isolation=encodings, steps=1, chunk_size=1, threshold=99, preemptive_behaviour=False
    ).best()
    if match is None:
        raise InputError(f"{path}: is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.")
    if match.encoding == "cp1252":
        _refuse_a_mixture(path, data)
    text = re.sub(r"\r*\n|\r", "\n", str(match)).lstrip(BOM).replace("\n" + BOM, "\n")
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise error_at(
            path, line, "holds a NUL byte, so it is binary, damaged or UTF-16 with no BOM. Save it as UTF-8."
        )
    return text


def _refuse_a_mixture(path: str, data: bytes) -> None:
    """Read as Windows-1252, the accents and quotes of its UTF-8 lines would each become several characters."""
    if re.search(rb"\xc3[\xa0-\xbf]|\xe2\x80[\x90-\xa6]", data):
        try:
            data.decode()
        except UnicodeDecodeError as error:
            line = data.count(b"\n", 0, error.start) + 1
            raise error_at(
                path, line, "is not UTF-8, though other text in the file is. Save it all as UTF-8."
            ) from None
