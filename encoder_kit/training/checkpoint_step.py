"""Reads the step of a checkpoint, without torch and without its weights."""

import pickletools
import zipfile
from typing import IO


def checkpoint_step(file: IO[bytes]) -> int:
    """0 if the file is damaged, as training then starts over. Nothing in it is run."""
    try:
        with zipfile.ZipFile(file) as archive:
            record = archive.read(next(name for name in archive.namelist() if name.endswith("/data.pkl")))
        # The progress comes before the weights and the optimiser, so the first "step" is its own.
        values = (value for code, value, _ in pickletools.genops(record) if "PUT" not in code.name)
        next(value for value in values if value == "step")
        step = next(values)
    except (zipfile.BadZipFile, StopIteration, ValueError):
        return 0
    return step if isinstance(step, int) else 0
