"""Finds the trials that build on a model which sentlab has trained, so that their rows can say so."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from corpora.errors import InputError
from jobs.registry import task_of_model
from jobs.saved_models import FoundModel, trial_of
from jobs.store.location import Location
from jobs.store.trials import START_HAD_EXTRA_DATA, TRAINED_START, Trial
from jobs.task import Description


class TrainedStarts:
    """Looks at each pretrained model once."""

    def __init__(self) -> None:
        self._settings: dict[str, dict[str, Any]] = {}

    def listed(self, trial: Trial) -> Trial:
        """The trial, with what it starts from among its settings. Its id stays, as that covers the weights."""
        settings = dict(trial.settings)
        for name, _ in trial.pretrained.values():
            if name not in self._settings:
                self._settings[name] = _start_settings(Path(name))
            settings |= self._settings[name]
        return replace(trial, settings=settings)


def _start_settings(folder: Path) -> dict[str, Any]:
    """A saved model may keep its network in a folder of its own. A hub's model has no absolute path."""
    for saved in (folder, folder.parent) if folder.is_absolute() else ():
        if description := _description(saved):
            made_by = trial_of(FoundModel(saved, Location(str(saved))))
            had_extra_data = description.had_extra_data or (made_by and made_by[1].trial.had_extra_data)
            return {**TRAINED_START, **(START_HAD_EXTRA_DATA if had_extra_data else {})}
    return {}


def _description(folder: Path) -> Description | None:
    """None unless the folder holds a saved model."""
    task = task_of_model(Location(str(folder)))
    try:
        return task.describe(folder) if task else None
    except InputError:  # another program's file of the same name
        return None
