"""The ids in `STORAGE/identity/`, by which a shared MLflow tells one storage from another.

A storage takes a new id at each place where it is used, and keeps its earlier ones. So it still knows its runs after a
move, and two copies of it never write under one id.
"""

import socket
import uuid
from functools import cached_property

from jobs.store.location import Damaged, Location

_FORMAT = 1
_FOLDER = "identity"


class Identity:
    def __init__(self, storage: Location) -> None:
        self._storage = storage
        self._here = (storage.uri, None if storage.is_remote else socket.gethostname())
        self._places: dict[str, tuple[str, str | None]] = {}  # by id: the path, and the host of a folder
        self._is_own: dict[str, bool] = {}
        self._is_same: dict[str, bool] = {}  # by path
        self._read_all()

    @cached_property
    def current(self) -> str:
        """The id for this place, which is stored if there is none yet."""
        if known := sorted(key for key, place in self._places.items() if place == self._here):
            return known[0]
        key = uuid.uuid4().hex[:12]
        (self._storage / _file(key)).write_json({"path": self._here[0], "host": self._here[1]}, _FORMAT)
        self._places[key] = self._here
        return key

    @property
    def ids(self) -> list[str]:
        """That of this place comes first."""
        return sorted(filter(self.has, list(self._places)), key=lambda key: (self._places[key] != self._here, key))

    def has(self, key: str) -> bool:
        """An id that came with a copy is still the original's."""
        if key not in self._places and not (key.isalnum() and self._read(key)):  # another driver may have just made it
            return False
        if key not in self._is_own:
            self._is_own[key] = self._places[key] == self._here or not self.is_copy(_file(key))
        return self._is_own[key]

    def is_copy(self, file: str, *paths: str) -> bool:
        """Whether another storage has `file` too, at one of `paths` or at a place where this one has been."""
        earlier = {*paths, *(path for path, _ in self._places.values())} - {self._storage.uri}
        return any(self._is_another_with(Location(path), file) for path in sorted(earlier))

    def _is_another_with(self, place: Location, file: str) -> bool:
        try:
            return (place / file).exists() and not self._is_mounted_at(place)
        except OSError as error:  # a place that is closed to this user may hold the original, and a lost bucket can't
            return "not found" not in str(error)

    def _is_mounted_at(self, place: Location) -> bool:
        if place.uri not in self._is_same:
            marker = f"{_FOLDER}/.check-{uuid.uuid4().hex}"
            (self._storage / marker).write_bytes(b"")
            try:
                self._is_same[place.uri] = (place / marker).is_file()
            finally:
                (self._storage / marker).remove()
        return self._is_same[place.uri]

    def _read_all(self) -> None:
        for file in (self._storage / _FOLDER).children():
            if file.name.endswith(".json") and not file.name.startswith("."):
                self._read(file.name.removesuffix(".json"))

    def _read(self, key: str) -> bool:
        file = self._storage / _file(key)
        try:
            stored = file.read_json(_FORMAT)
            self._places[key] = stored["path"], stored["host"]
        except FileNotFoundError:
            return False
        except (Damaged, KeyError):  # the id is the file's name, and deleting it would lose its runs
            self._places[key] = self._storage.uri, ""
        return True


def _file(key: str) -> str:
    return f"{_FOLDER}/{key}.json"
