"""Keeps a user's `jobs.py`, `paraphrase.py` or `corpora/` from being imported in place of our packages.

Ray's workers get this module by value, as they may be unable to import it. So it imports only the standard library.
"""

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import Any

NAMES = ("sentlab", "corpora", "encoder_kit", "coherence", "paraphrase", "jobs")
ROOT = str(Path(__file__).absolute().parents[1])


class _Finder:
    """Finds our packages alone. Moving their folder to the front of the path would bring all of site-packages too."""

    def __init__(self, root: str) -> None:
        self._root = root

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        return PathFinder.find_spec(name, [self._root]) if name in NAMES else None


def put_ours_first() -> None:
    """Makes our packages win over a user's. Another node may have them in another folder than the driver has."""
    if root := next((folder for folder in (ROOT, *sys.path) if Path(folder, "jobs", "packages.py").exists()), None):
        sys.meta_path.insert(0, _Finder(root))


def clashes(folders: Sequence[str]) -> list[str]:
    """Returns the files and folders that a process with this path would import in place of ours."""
    found = (PathFinder.find_spec(name, list(folders)) for name in NAMES)
    places = [next(iter(spec.submodule_search_locations or ()), spec.origin) for spec in found if spec]
    return [place for place in places if place and not Path(place).parent.samefile(ROOT)]
