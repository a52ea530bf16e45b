"""Where the public data is. The benchmarks that need it end without it."""

import os
import sys
from pathlib import Path


def data_path(name: str) -> Path:
    return Path(os.environ.get("SENTLAB_DATA", ""), name)


def public_file(name: str) -> Path:
    file = data_path(name)
    if not file.exists():
        print(f"Skipping what needs {name}: set SENTLAB_DATA to the folder that holds it.")
        sys.exit()
    return file
