"""Bounds far above real use, so that a damaged file is refused before it takes all memory or hours of time."""

from corpora.errors import InputError

SENTENCES = 10_000  # in a document
CHARACTERS = 1_000_000  # in a cell, a JSON string, an XML element or a paragraph
NESTING = 50  # of JSON and XML
UNPACKED_BYTES = 2 * 2**30  # of a gzip, xlsx or Parquet file
CELLS = 200_000_000  # of a Parquet file, whose repeated values take next to no room

TOO_DEEP = f"is nested more than {NESTING} levels deep, which is the limit."


def check_unpacked(path: str, size: int) -> None:
    if size > UNPACKED_BYTES:
        raise InputError(f"{path}: unpacks to more than {UNPACKED_BYTES / 2**30:g} GiB, which is the limit. Divide it.")
