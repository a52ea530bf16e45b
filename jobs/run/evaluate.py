"""`sentlab evaluate`: one stored model on one file. A trial's model shares its cache with extra test sets."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import pyarrow as pa

from corpora import reading
from corpora.errors import InputError
from corpora.options import Options
from corpora.splits import fingerprint
from corpora.user_code import Code, stored_code
from jobs.cluster.gpus import WITHOUT_CUDA, require_gpu
from jobs.models.lookup import Model, Name, found_model, storage_of
from jobs.provenance import code_version
from jobs.results.custom_metrics import measure, metrics_folder
from jobs.run.heartbeat import Heartbeat
from jobs.store.drivers import EVALUATION
from jobs.store.experiment import Experiment, evaluation_id
from jobs.store.job_files import SCORED_TRIAL, Environment, JobFiles, Result
from jobs.store.location import Location
from jobs.store.records import TrialRecord
from jobs.store.references import References
from jobs.store.tables import UnreadableTable, predictions_name, read_table, write_predictions
from jobs.task import Scored
from jobs.terminal import Display, note, noted_items


class MetricsFailed(InputError):
    """Some of the user's metrics failed. `metrics` has all the others."""

    def __init__(self, message: str, metrics: dict[str, Any]) -> None:
        super().__init__(message)
        self.metrics = metrics


def evaluate(
    name: Name, file: str | Path, options: Options, storage: Location, device: str, *, trust_code: bool
) -> dict[str, Any]:
    """Returns the model's metrics on the file, with the keys of a trial's `test`."""
    with found_model(name, storage, trust_code=trust_code) as model, _claiming(model):
        scorer, origin = model.task.scorer(), model.origin()
        if not (items := noted_items(reading.read(file, options, scorer.read))):
            raise InputError(f"{file} has nothing to evaluate on.")

        def score() -> Scored:
            if device == "cuda":
                require_gpu(WITHOUT_CUDA)
            settings, cache = (origin.record.trial.settings, origin.experiment.storage) if origin else ({}, storage)
            return scorer.score(model.folder, items, settings, device, cache, trust_code=trust_code)

        may_run = trust_code or not model.task.manifest(model.folder).code  # if not, scoring refuses it
        scored = _cached(*origin, items, device, score) if origin and may_run else score()
        for text in scored.notes:
            note(text)
        if scored.metrics is None:
            raise InputError(f"{file} has no labels to evaluate against.")
        custom = _custom_metrics(origin.experiment, trust_code) if origin else []
    metrics, faults = dict(scored.metrics), []
    for code in custom:
        try:
            metrics[code.short_name] = measure(code, *scorer.answers(pa.Table.from_pylist(scored.predictions)))
        except InputError as error:
            faults.append(f"The metric {code.name} failed: {str(error).rstrip('.')}.")
    if faults:
        raise MetricsFailed(" ".join(faults), metrics)
    return metrics


def _claiming(model: Model) -> AbstractContextManager[object]:
    """Returns a block in which neither `remove` nor `keep_models` takes a trial's model."""
    if not model.stored_at or not (storage := storage_of(model.stored_at)):
        return nullcontext()
    return Heartbeat(storage, EVALUATION, Display(), "evaluating", References.to("path", [model.stored_at.uri]))


def _cached(
    experiment: Experiment, record: TrialRecord, items: Sequence[Any], device: str, score: Callable[[], Scored]
) -> Scored:
    """Returns the stored scoring of the trial's model on these items, or else scores it and stores that."""
    assert record.result
    data = fingerprint(items)
    files = JobFiles(experiment.storage, evaluation_id(record.trial, record.result, data))
    is_its_test = experiment.datasets[record.trial.dataset].fingerprints.get("test") == data
    if result := JobFiles(experiment.storage, record.trial.id).result() if is_its_test else files.result():
        try:
            predictions = read_table(result.outputs / predictions_name("test")).to_pylist()
            metrics = experiment.restate(record.trial, result).metrics
            return Scored(metrics["test"], predictions, [] if is_its_test else metrics["notes"])
        except UnreadableTable:
            return score()
    scored, outputs = score(), files.new_outputs()
    try:
        with outputs.filling() as folder:
            write_predictions(folder, "test", scored.predictions, scored.stored)
        metrics = {"test": scored.metrics, "notes": scored.notes, SCORED_TRIAL: record.trial.id}
        files.finish(Result(metrics, Environment(**code_version(), device=device), outputs))
    except OSError as error:  # such as another user's storage
        note(f"The metrics are not cached, as {experiment.storage} can't be written to: {error}")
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
