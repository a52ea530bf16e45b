"""What a model card says of a trial's data and figures."""

from collections.abc import Iterator, Sequence

from huggingface_hub import EvalResult

from jobs.report.table import Cell, Measure, Table, figure_cell, over_seeds
from jobs.report.visible import visible_line
from jobs.store.experiment import Experiment
from jobs.store.records import TESTS, TrialRecord, finished
from jobs.store.trials import short_name
from jobs.task import Task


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
        if len(scored) > 1:
            rows.append(_row(task, split, ", ".join(str(own.trial.seed) for own in scored), scored))
    notes = ["A row of several seeds gives their mean and standard deviation."] if len(rows) > len(splits) else []
    header = ("Split", "Seeds", *(measure.heading for measure in _measures(task)))
    title = f"Trial {record.trial.id} of the experiment {experiment.name}"
    variant = f", variant {record.trial.variant}" if record.trial.variant else ""
    return Table(title + variant, header, tuple(rows), notes=tuple(notes))


def eval_results(task: Task, record: TrialRecord) -> Iterator[EvalResult]:
    """This model's own figures, for the front matter."""
    dataset = visible_line(record.trial.dataset)
    for split in _splits(record):
        for measure in _measures(task):
            if (value := record.metrics(split).get(measure.metric)) is not None:
                yield EvalResult(
                    task_type=task.name,
                    dataset_type=dataset,
                    dataset_name=dataset,
                    dataset_split=visible_line(split),
                    metric_type=measure.metric,
                    metric_value=round(value, measure.digits),
                )


def _row(task: Task, split: str, seeds: str, records: Sequence[TrialRecord]) -> tuple[Cell, ...]:
    cells = []
    for measure in _measures(task):
        values = [record.metrics(split).get(measure.metric) for record in records]
        cells.append(over_seeds([value for value in values if value is not None], measure.digits))
    return (split, seeds, *cells)


def _measures(task: Task) -> tuple[Measure, ...]:
    headline = task.headline
    return task.reporter().measures or (Measure(headline.metric, headline.heading, headline.digits),)


def _splits(record: TrialRecord) -> list[str]:
    return [*record.scored_splits, *(TESTS + name for name in record.tests if record.metrics(TESTS + name))]


def _seeds(experiment: Experiment, record: TrialRecord) -> list[TrialRecord]:
    """The finished trials that differ from this one in their seed alone, and itself."""
    own = record.trial
    cell = (own.row, own.dataset, own.point)
    return finished(experiment.records(one for one in experiment.trials if (one.row, one.dataset, one.point) == cell))
