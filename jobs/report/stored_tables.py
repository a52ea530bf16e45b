"""Reads the predictions and splits that a report needs."""

import pyarrow as pa

from jobs.store.location import Damaged, Location
from jobs.store.parquet import checked_batches
from jobs.store.trials import Entry


class Unreadable(Exception):
    """The message is a sentence that names the file."""


def predictions_file(entry: Entry, split: str) -> Location:
    return Location(entry["outputs"]) / f"predictions-{split}.parquet"


def read_table(file: Location) -> pa.Table:
    try:
        batches = list(checked_batches(file))
    except FileNotFoundError as error:
        raise Unreadable(f"{file} is missing.") from error
    except Damaged as damage:
        raise Unreadable(damage.finding) from damage
    if not batches:
        raise Unreadable(f"{file} has no rows.")
    return pa.Table.from_batches(batches)
