"""Bounds far above real use, so that a damaged file is refused before it takes all memory or hours of time."""

from corpora.errors import InputError

SENTENCES = 10_000  # in a document
CHARACTERS = 1_000_000  # in a cell, a JSON string, an XML element or a paragraph
NESTING = 50  # of JSON and XML
UNPACKED_BYTES = 2 * 2**30  # of a gzip, xlsx or Parquet file
GROWTH = 200  # unpacked bytes, or values of Parquet, for each byte of the file; text gives under 20
SMALL_BYTES = 2 * 2**20  # up to which any growth is allowed
SMALL_CELLS = 1_000_000  # the same, for the values of a Parquet file
CELLS = 200_000_000  # of a Parquet file, whose repeated values take next to no room
SHEET_CELLS = 20_000_000  # from A1 to a sheet's last row and column
SHEET_ROWS = 2**20  # Excel's own limit

TOO_DEEP = f"is nested more than {NESTING} levels deep, which is the limit."


def check_unpacked(path: str, size: int) -> None:
    if size > UNPACKED_BYTES:
        raise InputError(f"{path}: unpacks to more than {UNPACKED_BYTES / 2**30:g} GiB, which is the limit. Divide it.")


def check_growth(path: str, size: int, packed_size: int) -> None:
    """Also checks the size itself."""
    if size > max(SMALL_BYTES, GROWTH * packed_size):
        raise InputError(
            f"{path}: unpacks to more than {GROWTH} times its size, which is the limit. "
            "If it does hold data, unpack it or save it as CSV."
        )
    check_unpacked(path, size)
