"""Starts the `sentlab` command. Under `ray job submit`, a user's `jobs.py` stands before our package on the path."""

import sys
from importlib import import_module
from pathlib import Path


def main() -> None:
    sys.path.insert(0, str(Path(__file__).parent))
    import_module("jobs")  # from then on, our other packages are found beside it
    del sys.path[0]
    import_module("jobs.cli").main()
