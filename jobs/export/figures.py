"""What a model card says of a trial's data and figures."""

from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Literal, NamedTuple

from jobs.report.table import Cell, Measure, Table, figure_cell, over_seeds
from jobs.store.experiment import Experiment
from jobs.store.records import TESTS, TrialRecord, finished, judged_alike
from jobs.store.trials import head_start, short_name
from jobs.task import Task


class Figure(NamedTuple):
    split: str
    metric: str
    of: Literal["mean-of-seeds", "this-model"]
    name: str  # says whose figure it is
    value: float


def data_table(task: Task, experiment: Experiment, record: TrialRecord) -> Table:
    """Of a source only the last part is given, as the rest is a path of the user's."""
    name = record.trial.dataset
    parts = {"": experiment.datasets[name]} | ({TESTS: experiment.tests[name]} if name in experiment.tests else {})
    pretrain = record.trial.settings.get("pretrain")
    rows = [("pretrain", figure_cell(pretrain["items"], 0), "")] if pretrain else []
    for prefix, data in parts.items():
        for split, size in data.sizes.items():
            sources = ", ".join(f"{short_name(own)} ({count})" for own, count in data.sources.get(split, {}).items())
            rows.append((prefix + split, figure_cell(size, 0), sources))
    header = ("Split", task.reporter().items.capitalize(), "Sources")
    return Table(f"Data set: {name}", header, tuple(rows), labels=1).without_empty_columns()


def figure_table(task: Task, experiment: Experiment, record: TrialRecord) -> Table:
    seeds, splits = _seeds(experiment, record), _splits(record)
    own_seeds = ", ".join(map(str, sorted(trial.own_seed for trial in record.trial.members or [record.trial])))
    rows: list[tuple[Cell, ...]] = []
    for split in splits:
        scored = [own for own in seeds if own.metrics(split)]
        rows.append(_row(task, split, f"{own_seeds} (this model)", [record]))
        if len(scored) == len(seeds) > 1:  # the seeds whose models were kept are no fair sample
            rows.append(_row(task, split, ", ".join(str(own.trial.seed) for own in scored), scored))
    notes = [f"This model is {_standing(record, seeds)}."]
    if len(rows) > len(splits):
        notes.append(
            "A row of several seeds gives their mean and standard deviation. For the method, cite that on test data."
        )
    header = ("Split", "Seeds", *(measure.heading for measure in _measures(task)))
    title = f"Trial {record.trial.id} of the experiment {experiment.name}"
    variant = f", variant {record.trial.variant}" if record.trial.variant else ""
    return Table(title + variant, header, tuple(rows), notes=tuple(notes))


def named_figures(task: Task, experiment: Experiment, record: TrialRecord) -> Iterator[Figure]:
    """For the front matter, where a figure stands alone. The mean over seeds comes first, as it is the one to cite."""
    seeds = _seeds(experiment, record)
    standing, start = _standing(record, seeds), head_start([record.trial])
    # Folds and a hold-out are parts of the training data, on which other fits were judged.
    splits_of_the_model = [*experiment.datasets[record.trial.dataset].sizes, *(TESTS + name for name in record.tests)]
    for split in _splits(record):
        for measure in _measures(task):
            if not (own := _values([record], split, measure)):
                continue
            if len(values := _values(seeds, split, measure)) == len(seeds) > 1:
                name = f"{measure.heading}{start}, mean of {len(values)} seeds"
                yield Figure(split, measure.metric, "mean-of-seeds", name, round(fmean(values), measure.digits))
            whose = "this model" if split in splits_of_the_model else "this model's method"
            name = f"{measure.heading}{start}, {whose}: {standing}"
            yield Figure(split, measure.metric, "this-model", name, round(own[0], measure.digits))


def _standing(record: TrialRecord, seeds: Sequence[TrialRecord]) -> str:
    """Which of its seeds the model is. A user may export any of them, and the best one's may be gone."""
    trial = record.trial
    if trial.members:
        return f"an ensemble of {len(trial.members)} seeds"
    if len(seeds) < 2:
        return f"seed {trial.seed}, the only one"
    scores = {own.trial.id: own.score for own in judged_alike(seeds)}
    if scores[trial.id] == max(scores.values()):
        return f"seed {trial.seed}, the best of {len(seeds)} seeds by validation"
    return f"seed {trial.seed}, one of {len(seeds)} seeds"


def _values(records: Sequence[TrialRecord], split: str, measure: Measure) -> list[float]:
    return [value for record in records if (value := record.metrics(split).get(measure.metric)) is not None]


def _row(task: Task, split: str, seeds: str, records: Sequence[TrialRecord]) -> tuple[Cell, ...]:
    cells = (over_seeds(_values(records, split, measure), measure.digits) for measure in _measures(task))
    return (split, seeds, *cells)


def _measures(task: Task) -> tuple[Measure, ...]:
    primary_metric = task.primary_metric
    return task.reporter().measures or (Measure(primary_metric.metric, primary_metric.heading, primary_metric.digits),)


def _splits(record: TrialRecord) -> list[str]:
    return [*record.scored_splits, *(TESTS + name for name in record.tests if record.metrics(TESTS + name))]


def _seeds(experiment: Experiment, record: TrialRecord) -> list[TrialRecord]:
    """The finished trials that differ from this one in their seed alone, and itself."""
    own = record.trial
    cell = (own.row, own.dataset, own.point)
    return finished(experiment.records(one for one in experiment.trials if (one.row, one.dataset, one.point) == cell))
