"""The heartbeats in `STORAGE/drivers/`: one for each `run`, `remove` or `evaluate` that is at work, or died at it."""

import re
import time
import uuid
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from corpora.errors import InputError
from jobs.store.location import Location
from jobs.store.references import References
from jobs.store.trials import Trial

BEAT_SECONDS = 5.0
DEAD_SECONDS = 30.0  # of silence
EVALUATION = ".evaluate"  # in the place of an experiment's name, for a running `evaluate`
_FORMAT = 1
_FILE = re.compile(r"[0-9a-f]{8}-(.+)\.json")
_OF_A_TRIAL = ("id", "model", "dataset", "seed", "cost", "steps", "point", "stop", "pruned", "variant")

Phase = Literal["planning", "preparing", "training", "finishing", "removing", "evaluating"]


@dataclass(frozen=True)
class Running:
    fraction: float = 0.0  # of the way to its end, or to where a search pauses it
    step: int | None = None
    loss: float | None = None
    seconds_left: float | None = None


@dataclass(frozen=True)
class Beat:
    phase: Phase
    host: str
    written: float  # by the driver's clock, which counts only where the storage keeps no times
    seconds: float  # since the driver started
    activity: str = ""
    references: References | None = None  # None while it plans
    trials: list[Trial] = field(default_factory=list)  # without their settings. The stored plan may be another's
    running: dict[str, Running] = field(default_factory=dict)
    failed: list[str] = field(default_factory=list)  # in this run. Earlier failures are tried again
    seconds_left: float | None = None  # of this round

    def write(self, file: Location) -> None:
        stored = {key: value for key, value in vars(self).items() if key not in ("phase", "references")} | {
            "stage": self.phase,
            "uses": self.references.as_json() if self.references else None,
            "trials": [{key: getattr(trial, key) for key in _OF_A_TRIAL} for trial in self.trials],
            "running": {key: asdict(running) for key, running in self.running.items()},
        }
        file.write_json(stored, _FORMAT)

    @classmethod
    def read(cls, file: Location) -> "Beat":
        stored: dict[str, Any] = file.read_json(_FORMAT)
        del stored["format"]
        stored["phase"], references = stored.pop("stage"), stored.pop("uses")
        stored["references"] = references and References.from_json(references)
        stored["trials"] = [Trial(**trial, settings={}, disk=0) for trial in stored["trials"]]
        stored["running"] = {key: Running(**running) for key, running in stored["running"].items()}
        return cls(**stored)


@dataclass(frozen=True)
class Driver:
    file: Location
    experiment: str
    beat: Beat | None  # None if the file is damaged or newer
    silent_seconds: float
    by_storage_clock: bool  # if not, the silence was measured against this machine's clock

    @property
    def is_alive(self) -> bool:
        return self.silent_seconds < DEAD_SECONDS

    @property
    def is_removing(self) -> bool:
        return bool(self.beat and self.beat.phase == "removing")


def share_to_stop(trial: Trial) -> float:
    """Returns how much of its schedule a trial has behind it when its fraction is 1."""
    return min(trial.stop / trial.steps, 1.0) if trial.stop and trial.steps else 1.0


def new_heartbeat_file(storage: Location, experiment: str) -> Location:
    return storage / "drivers" / f"{uuid.uuid4().hex[:8]}-{experiment}.json"


def read_drivers(storage: Location) -> list[Driver]:
    folder = storage / "drivers"
    files = {file: match[1] for file in folder.children() if (match := _FILE.fullmatch(file.name))}
    now = _storage_time(folder) if files else None
    drivers = []
    for file, experiment in files.items():
        try:
            beat = Beat.read(file)
        except FileNotFoundError:  # it has just ended
            continue
        except (InputError, PermissionError, KeyError, TypeError, AttributeError):
            beat = None
        if (modified := file.modified()) and now:
            drivers.append(Driver(file, experiment, beat, max(now - modified, 0.0), by_storage_clock=True))
        else:
            last = modified or (beat.written if beat else time.time())
            drivers.append(Driver(file, experiment, beat, max(time.time() - last, 0.0), by_storage_clock=False))
    return drivers


def _storage_time(folder: Location) -> float | None:
    """Machines' clocks differ, so a heartbeat's age is taken against a file that the storage stamps now."""
    probe = folder / f".clock-{uuid.uuid4().hex}"
    try:
        probe.write_bytes(b"")
        return probe.modified()
    except OSError:  # a storage that this user may only read
        return None
    finally:
        with suppress(OSError):
            probe.remove()
