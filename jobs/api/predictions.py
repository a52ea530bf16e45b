"""A trial's predictions, joined with the texts that they are about. Ids may repeat, so the join goes by place."""

import warnings
from collections.abc import Iterable, Sequence
from typing import Any

import pandas as pd

from corpora.errors import InputError
from jobs.results.damage import how_to_train_again
from jobs.spec.schema import suggestion
from jobs.store.experiment import Experiment
from jobs.store.location import Location
from jobs.store.records import TESTS, TrialRecord
from jobs.store.tables import UnreadableTable, read_table, split_file

_Row = dict[str, Any]
_USERS_LINE = 3  # calls up the stack from `predictions_with_texts`


def predictions_with_texts(experiment: Experiment, records: Sequence[TrialRecord], name: str) -> pd.DataFrame:
    """`records` are those of one trial, which may stand under several variants or data sets."""
    record, split = _chosen(experiment, records, name)
    is_scoring = split.startswith(TESTS)
    advice = (
        "Running the experiment scores it again." if is_scoring else how_to_train_again(experiment, record.trial.id)
    )
    predictions = _rows(record.predictions(split), advice)
    file = _items_file(experiment, record, split)
    items = _rows(file, "Running the experiment writes it again.")
    columns = [column for column in items[0] if column not in predictions[0]]
    if "row" in predictions[0]:  # then no id is in doubt
        items = [items[row["row"]] for row in predictions]
    texts = _matched([row["id"] for row in predictions], items, columns)
    if texts is None:
        raise InputError(f"The predictions in {record.predictions(split)} are not about the items in {file}.")
    if unknown := texts.count(None):
        warnings.warn(
            f"{unknown} of {len(texts)} rows have no texts: {name} is a part of the training data, "
            "in which their ids stand for several items. Give each item an id of its own.",
            stacklevel=_USERS_LINE,
        )
    rows = [
        {"id": row["id"], **(own or dict.fromkeys(columns)), **row} for row, own in zip(predictions, texts, strict=True)
    ]
    return pd.DataFrame(rows)


def _chosen(experiment: Experiment, records: Sequence[TrialRecord], name: str) -> tuple[TrialRecord, str]:
    first = records[0]
    if not first.result:
        raise InputError(f"The trial {first.trial.id} has no predictions, as its status is {first.status}.")
    held_out = [split for split in experiment.datasets[first.trial.dataset].sizes if split != "train"]
    own = list(dict.fromkeys([*first.scored_splits, *held_out]))
    if name in own:
        return first, name
    test = str(name).removeprefix(TESTS)
    tested = {record.predictions(TESTS + test): record for record in records if record.tests.get(test)}
    if len(tested) > 1:
        raise InputError(
            f"The trial {first.trial.id} serves several data sets, whose test sets {test} differ. "
            f'Choose one, as in sentlab.results("{experiment.name}/{first.trial.dataset}").'
        )
    if tested:
        return next(iter(tested.values())), TESTS + test
    tests = [key for record in records for key, result in record.tests.items() if result]
    choices = list(dict.fromkeys([*own, *(TESTS + key if key in own else key for key in tests)]))
    raise InputError(
        f"The trial {first.trial.id} has no predictions on {name!r:.80}. "
        f"It has them on {', '.join(choices)}.{suggestion(str(name), choices)}"
    )


def _items_file(experiment: Experiment, record: TrialRecord, split: str) -> Location:
    """A split that the data set lacks, such as `cv`, is drawn from training data that all variants share."""
    trial, storage = record.trial, experiment.storage
    if split.startswith(TESTS):
        return split_file(storage, experiment.test_sets(trial.dataset)[split.removeprefix(TESTS)])
    return split_file(storage, experiment.datasets[trial.dataset].fingerprint_of(split))


def _rows(file: Location, advice: str) -> list[_Row]:
    try:
        return read_table(file).to_pylist()
    except UnreadableTable as error:
        raise InputError(f"{error} {advice}") from error


def _matched(ids: Sequence[str], items: Sequence[_Row], columns: Sequence[str]) -> list[_Row | None] | None:
    """The texts for each id, where `ids` are those of all or some of the items, in their order. None if they aren't.

    An id's item lies between its earliest and its latest possible place. If several do that differ, it gets None.
    """
    earliest = _first_places(ids, enumerate(item["id"] for item in items))
    if len(earliest) < len(ids):
        return None
    latest = _first_places(ids[::-1], ((place, items[place]["id"]) for place in reversed(range(len(items)))))[::-1]
    matched: list[_Row | None] = []
    for identifier, low, high in zip(ids, earliest, latest, strict=True):
        texts = {column: items[low][column] for column in columns}
        rivals = (items[place] for place in range(low + 1, high + 1) if items[place]["id"] == identifier)
        is_certain = all(rival[column] == texts[column] for rival in rivals for column in columns)
        matched.append(texts if is_certain else None)
    return matched


def _first_places(ids: Sequence[str], candidates: Iterable[tuple[int, str]]) -> list[int]:
    """For one id after another, the place of the next candidate that has it, for as long as there is one."""
    places: list[int] = []
    for place, identifier in candidates:
        if len(places) < len(ids) and identifier == ids[len(places)]:
            places.append(place)
    return places
