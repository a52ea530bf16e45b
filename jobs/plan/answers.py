"""Test items for a system outside sentlab, and its answers as trials that have neither a model nor validation."""

import math
import re
import reprlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from corpora import Corpus, columns
from corpora.errors import InputError
from corpora.options import Options
from corpora.reading import read
from corpora.table import ABSENT, Table
from jobs.plan.datasets import load_splits
from jobs.registry import task_of_spec
from jobs.spec.paths import find_files
from jobs.spec.schema import Spec
from jobs.store.job_files import Cost, Environment, JobFiles, Result
from jobs.store.location import Location
from jobs.store.tables import Splits, write_predictions
from jobs.store.trials import ANSWERS, Trial, trial_id
from jobs.task import Scored

_VERSION = 1  # of how answers are scored
_ADVISED_OPTION = re.compile(r"[.;] [^.;]*--[\w-]+ \(in a spec.*", re.DOTALL)  # of the reader; `answers` takes none


def items_to_answer(spec: Spec, spec_folder: Path) -> list[dict[str, Any]]:
    """Returns each distinct test item as a model sees it. Its id and its place follow from that alone."""
    task = task_of_spec(spec)
    form, understand = task.answer_format(), task.scorer().read
    first = next(iter(spec.variant_specs.values()), spec)  # all variants are judged on the same items
    lines = []
    for name, dataset in first.datasets.items():
        splits = load_splits(name, dataset, first.limit, spec.own_folder(spec_folder), understand, needs_dev=False)
        shown = {_id_of(one): one for one in map(form.shown, splits.items.get("test", ()))}
        lines += [{"id": key, "dataset": name, **shown[key]} for key in sorted(shown)]
    if not lines:
        raise InputError("No data set of the spec has a test split, so there are no items to answer.")
    return lines


def _id_of(shown: Mapping[str, Any]) -> str:
    """A file's own ids may tell the gold. The letter keeps a spreadsheet from taking the id for a number."""
    return f"i{trial_id(shown)}"


@dataclass(frozen=True)
class Answered:
    """One system's answers on one test split, scored."""

    trial: Trial
    scored: Scored

    def store(self, storage: Location) -> None:
        files = JobFiles(storage, self.trial.id)
        if files.result():
            return
        outputs = files.new_outputs()
        with outputs.filling() as folder:
            write_predictions(folder, "test", self.scored.predictions)
        metrics = {"dev": None, "test": self.scored.metrics, "notes": self.scored.notes}
        files.finish(Result(metrics, Environment(), outputs, model_kept=False, cost=Cost()))


def score_answers(spec: Spec, spec_folder: Path, splits: Mapping[str, Splits[Any]]) -> Iterator[Answered]:
    """Yields a trial for each system and data set under `answers`. It writes nothing."""
    for system, by_dataset in spec.answers.items():
        form = task_of_spec(spec).answer_format()
        for dataset, pattern in by_dataset.items():
            if "test" not in splits[dataset].items:
                raise InputError(f"answers.{system} names {dataset}, which has no test split.")
            items = splits[dataset].items["test"]
            ids = [_id_of(form.shown(item)) for item in items]
            given = _read_answers(find_files(pattern, spec_folder), form.column, set(ids))
            if not given:
                raise InputError(
                    f"{pattern} answers no item of the test split of {dataset}. Use the ids from `sentlab items`."
                )
            answers = [
                form.understood(item, given[key]) if key in given else None
                for key, item in zip(ids, items, strict=True)
            ]
            invalid = [key for key, answer in zip(ids, answers, strict=True) if key in given and answer is None]
            counts = {"missing": sum(key not in given for key in ids), "invalid": len(invalid)}
            settings = form.settings(spec)
            metrics, predictions, _, _ = form.score(items, answers, settings)
            notes = []
            if None in answers:
                faults = f"{counts['missing']} are missing and {counts['invalid']} invalid"
                notes.append(f"Of {len(ids)} answers, {faults}. {form.as_wrong}")
            if invalid:
                first = reprlib.repr(given[invalid[0]])
                notes.append(f"The first invalid answer is {first}, for {invalid[0]}. {form.advice}")
            data = splits[dataset].fingerprints["test"]
            key = trial_id({ANSWERS: _VERSION, "data": data, "given": answers, "notes": notes, **settings})
            params = {ANSWERS: {"digest": trial_id({"given": answers}), **counts}, **settings}
            yield Answered(Trial(key, system, dataset, None, params, 0.0, 0), Scored(metrics, predictions, notes))


def _read_answers(files: Sequence[Path | str], column: str, wanted: set[str]) -> dict[str, object]:
    """Returns the cell for each of the `wanted` ids that has one. Other ids may be those of another data set."""
    given: dict[str, object] = {}

    def collect(table: Table, options: Options) -> Corpus[Any]:
        ids, answers = columns.find(table, ["id"]), columns.find(table, [column])
        if ids is None or answers is None:
            found = columns.quoted(table.header) if table.header else "no named columns"
            raise InputError(f"{table.path}: answers need the columns id and {column}, and it has {found}.")
        for row in table.rows:
            key, cell = table.scalar(row, ids).lower(), row.cell(answers)
            if key in wanted and not _is_empty(cell) and given.setdefault(key, cell) != cell:
                raise table.error(row, f"{key} has a second, different answer. Keep one.")
        return Corpus((), table.format, {})

    for file in files:
        try:
            read(file, Options(), collect, may_be_empty=True)
        except InputError as error:
            advice = (
                ". Save the answers as JSON Lines, or as one table in UTF-8 with the header "
                f"id,{column} and quotes around a cell that has commas."
            )
            raise InputError(_ADVISED_OPTION.sub(advice, str(error))) from error
    return given


def _is_empty(cell: object) -> bool:
    if isinstance(cell, float):
        return math.isnan(cell)  # as pandas has it
    return cell is None or cell is ABSENT or (isinstance(cell, str) and not cell.strip())
