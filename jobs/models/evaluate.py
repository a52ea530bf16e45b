"""`sentlab evaluate`: one stored model on one file. A trial's model shares its cache with further test sets."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import pyarrow as pa

from corpora import reading
from corpora.errors import InputError
from corpora.options import Options
from corpora.splits import fingerprint
from corpora.user_code import CODE_FOLDER, Code, stored_code
from jobs.cluster.gpus import WITHOUT_CUDA, require_gpu
from jobs.models.lookup import Name, found_model
from jobs.provenance import code_version
from jobs.results.custom_metrics import measure, metrics_folder
from jobs.store.experiment import Experiment, evaluation_id
from jobs.store.job_files import SCORED_TRIAL, Environment, JobFiles, Result
from jobs.store.location import Location
from jobs.store.records import TrialRecord
from jobs.store.tables import UnreadableTable, predictions_name, read_table, write_predictions
from jobs.task import Scored
from jobs.terminal import note, noted_items


class MetricsFailed(InputError):
    """Some of the user's metrics did. `figures` has all the others."""

    def __init__(self, message: str, figures: dict[str, Any]) -> None:
        super().__init__(message)
        self.figures = figures


def evaluate(
    model: Name, file: str | Path, options: Options, storage: Location, device: str, *, trust_code: bool
) -> dict[str, Any]:
    """The figures, with the keys of a trial's `test`."""
    with found_model(model, storage, trust_code=trust_code) as found:
        scorer, known = found.task.scorer(), found.origin()
        items = noted_items(reading.read(file, options, scorer.read))
        if not items:
            raise InputError(f"{file} has nothing to evaluate on.")

        def score() -> Scored:
            if device == "cuda":
                require_gpu(WITHOUT_CUDA)
            settings, cache = (known[1].trial.settings, known[0].storage) if known else ({}, storage)
            return scorer.score(found.folder, items, settings, device, cache, trust_code=trust_code)

        is_refused = not trust_code and ((found.folder / CODE_FOLDER).exists() or any(found.folder.glob("*.pickle")))
        scored = _cached(*known, items, device, score) if known and not is_refused else score()
    for text in scored.notes:
        note(text)
    if scored.metrics is None:
        raise InputError(f"{file} has no labels to evaluate against.")
    figures, faults = dict(scored.metrics), []
    for code in _custom_metrics(known[0], trust_code) if known else ():
        try:
            figures[code.short_name] = measure(code, *scorer.answers(pa.Table.from_pylist(scored.predictions)))
        except InputError as error:
            faults.append(f"The metric {code.name} failed: {str(error).rstrip('.')}.")
    if faults:
        raise MetricsFailed(" ".join(faults), figures)
    return figures


def _cached(
    experiment: Experiment, record: TrialRecord, items: Sequence[Any], device: str, score: Callable[[], Scored]
) -> Scored:
    assert record.result
    data = fingerprint(items)
    files = JobFiles(experiment.storage, evaluation_id(record.trial, record.result, data))
    is_its_test = experiment.datasets[record.trial.dataset].fingerprints.get("test") == data
    if result := JobFiles(experiment.storage, record.trial.id).result() if is_its_test else files.result():
        try:
            predictions = read_table(result.outputs / predictions_name("test")).to_pylist()
            figures = experiment.restate(record.trial, result).metrics
            return Scored(figures["test"], predictions, [] if is_its_test else figures["notes"])
        except UnreadableTable:
            return score()
    scored, outputs = score(), files.new_outputs()
    try:
        with outputs.filling() as folder:
            write_predictions(folder, "test", scored.predictions)
        figures = {"test": scored.metrics, "notes": scored.notes, SCORED_TRIAL: record.trial.id}
        files.finish(Result(figures, Environment(**code_version(), device=device), outputs))
    except OSError as error:  # such as another user's storage
        note(f"The figures are not cached, as {experiment.storage} can't be written to: {error}")
    return scored


def _custom_metrics(experiment: Experiment, trust_code: bool) -> list[Code]:
    names = experiment.spec.get("metrics")
    if not names:
        return []
    if not trust_code:
        note(
            f"The metrics {', '.join(names)} are left out, as they are code from the storage. "
            "Add --trust-code (in Python, trust_code=True)."
        )
        return []
    folder = metrics_folder(experiment.storage, experiment.metrics_digest)
    with folder.reading() if folder.exists() else nullcontext(Path(folder.path)) as local:
        return [stored_code(name, local, trust_code=True) for name in names]
