"""The ids in `STORAGE/identity/`, by which a shared MLflow tells one storage from another.

A storage takes a new id at each place where it is used. A copy has the same files as the original, so an earlier id
counts only in the very folder that it was written to. That is known by its inode, which a rename and a mount keep.
"""

import socket
import uuid
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from jobs.store.location import Damaged, Location

_FORMAT = 1
_FOLDER = "identity"


class _Place(NamedTuple):
    path: str
    host: str | None  # a bucket has neither of these
    inode: int | None


class Identity:
    def __init__(self, storage: Location) -> None:
        self._storage, self._folder = storage, storage / _FOLDER
        self._host = None if storage.is_remote else socket.gethostname()
        self._own: dict[str, _Place] = {}  # by id
        for file in self._folder.children():
            if file.name.endswith(".json"):
                self.has(file.name.removesuffix(".json"))

    @cached_property
    def current(self) -> str:
        """The id for this place, which is stored if there is none yet."""
        key = next((key for key in self.ids if self._is_here(self._own[key])), uuid.uuid4().hex[:12])
        if not self._storage.is_remote:
            Path(self._folder.path).mkdir(parents=True, exist_ok=True)
        here = _Place(self._storage.uri, self._host, self._inode())
        if self._own.get(key) != here:  # a backup that is restored in place has another inode
            (self._folder / f"{key}.json").write_json(here._asdict(), _FORMAT)
            self._own[key] = here
        return key

    @property
    def ids(self) -> list[str]:
        """That of this place comes first."""
        return sorted(self._own, key=lambda key: (not self._is_here(self._own[key]), key))

    def has(self, key: str) -> bool:
        """An id that may have come with a copy is still the original's, and a damaged one proves nothing."""
        if key not in self._own and key.isalnum():  # another driver may have just made it
            with suppress(FileNotFoundError, Damaged, KeyError):
                stored = (self._folder / f"{key}.json").read_json(_FORMAT)
                place = _Place(stored["path"], stored["host"], stored.get("inode"))
                if self._is_here(place) or self._has_come_from(place, key):
                    self._own[key] = place
        return key in self._own

    def has_been_at(self, path: str) -> bool:
        return self._is_at(path) or any(place.path == path for place in self._own.values())

    def _is_here(self, place: _Place) -> bool:
        return (place.path, place.host) == (self._storage.uri, self._host)

    def _has_come_from(self, place: _Place, key: str) -> bool:
        if place.inode is None or place.inode != self._inode():
            return False
        try:  # a snapshot has its original's inodes
            return self._is_at(place.path) or not Path(place.path, _FOLDER, f"{key}.json").exists()
        except OSError:  # a place that is closed to this user may hold the original
            return False

    def _is_at(self, path: str) -> bool:
        try:
            return path == self._storage.uri or (bool(path) and Path(path).samefile(self._storage.uri))
        except OSError:
            return False

    def _inode(self) -> int | None:
        return None if self._storage.is_remote else Path(self._folder.path).stat().st_ino
