"""What `sentlab.run` and `sentlab.results` return."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import pandas as pd

from corpora.errors import InputError
from jobs.api.names import find_experiment, find_storage
from jobs.api.predictions import predictions_with_texts
from jobs.api.trial_table import trial_table
from jobs.results.best import best_by_dataset
from jobs.results.damage import with_checked_models
from jobs.spec.schema import suggestion
from jobs.startup import explaining_os_errors
from jobs.store.experiment import Experiment
from jobs.store.records import TrialRecord

_MOST_LISTED = 20


class Results:
    """An experiment's trials, as the storage had them when this was made."""

    def __init__(self, experiment: Experiment) -> None:
        self._experiment = experiment
        self._records = experiment.records()

    def __repr__(self) -> str:
        counts = self.trials["status"].value_counts()
        return f"<Results of {self.name}: {', '.join(f'{count} {status}' for status, count in counts.items())}>"

    @property
    def name(self) -> str:
        return self._experiment.name

    @property
    def report(self) -> str:
        """The path or URI of report.html."""
        return str(self._experiment.folder / "report.html")

    @cached_property
    def trials(self) -> pd.DataFrame:
        """A row for each trial. Variants with the same settings share a trial, and have a row each."""
        return trial_table(self._experiment, self._records)

    @cached_property
    def best(self) -> pd.DataFrame:
        """Of `trials`, the row of each data set's best trial, as results.json has it."""

        def best_ids(records: Sequence[TrialRecord]) -> Iterable[str]:
            return [best.trial for best in best_by_dataset(self._experiment, records).values()]

        records = with_checked_models(self._experiment, self._records, best_ids)
        keys = [(own.trial.dataset, own.trial.model, own.trial.variant, own.trial.id) for own in records]
        places = [
            keys.index((dataset, best.model, best.variant, best.trial))
            for dataset, best in best_by_dataset(self._experiment, records).items()
        ]
        return trial_table(self._experiment, records).iloc[places]

    def predictions(self, trial_id: str, split: str = "test") -> pd.DataFrame:
        """A row for each document or pair, with its texts. `split` may also be a further test set's name."""
        ids = list(dict.fromkeys(record.trial.id for record in self._records))
        if not isinstance(trial_id, str) or trial_id not in ids:
            more = f" and {len(ids) - _MOST_LISTED} more in trials.id" if len(ids) > _MOST_LISTED else ""
            raise InputError(
                f"{self.name} has no trial {trial_id!r:.80}. "
                f"It has {', '.join(ids[:_MOST_LISTED])}{more}.{suggestion(str(trial_id), ids)}"
            )
        records = [record for record in self._records if record.trial.id == trial_id]
        return predictions_with_texts(self._experiment, records, split)


def open_results(name: Any, storage: Any) -> Results:
    with explaining_os_errors():
        return Results(find_experiment(name, find_storage(storage)))
