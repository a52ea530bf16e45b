"""Words what a reader of the numbers must be told: failures, gaps and the trials' own notes."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from jobs.registry import task_of
from jobs.results.best import chosen, standings, step_counts, winners
from jobs.results.reporter import Reporter, reporter_of
from jobs.results.results import head_starts, split_heading
from jobs.spec.search import point_label
from jobs.store.experiment import Experiment
from jobs.store.records import TESTS, TrialRecord, finished


def remarks(experiment: Experiment, records: Sequence[TrialRecord]) -> list[str]:
    """Returns each remark once, with the trials that it concerns unless it concerns them all."""
    reporter, concerned = reporter_of(task_of(experiment)), defaultdict(list)
    for record in records:
        failed = [f"FAILED: {record.failure.error}"] if record.failure else []
        of_the_task = reporter.trial_remarks(experiment, record) if record.result else ()
        for text in (*failed, *record.notes, *of_the_task):
            concerned[text].append(record.trial.label)
    lines = [f"{name}: {note}" for name, data in experiment.datasets.items() for note in data.notes]
    lines += [
        text if len(labels) == len(records) else f"{text} [{'; '.join(labels)}]" for text, labels in concerned.items()
    ]
    for variant, part in experiment.parts().items():
        if part.search:
            of_part = [record for record in records if record.trial.variant == variant]
            said = [*_about_the_points(part, of_part), *reporter.search_remarks(part, of_part)]
            lines += [text for text in said if text not in lines]
    lines += _about_pruning(records)
    lines += dict.fromkeys(_about_custom_metrics(experiment, records, reporter))
    lines += _about_extra_tests(experiment, records)
    if unfinished := sum(record.status == "unfinished" for record in records):
        lines.append(f"{unfinished} of {len(records)} trials are unfinished. Run the same command to go on.")
    lost = [record.trial.id for record in finished(records) if not (record.model_path or record.trial.is_answers)]
    if lost and experiment.keeps_all_models:
        lines.append(
            f"The saved models of the trials {', '.join(lost)} were removed. Their figures stand. "
            f"To train one again, delete its folder in {experiment.storage / 'trials'}."
        )
    return lines


def _about_the_points(experiment: Experiment, records: Sequence[TrialRecord]) -> Iterator[str]:
    best, budget, primary_metric = winners(records), experiment.search["points"], experiment.primary_metric
    endings = head_starts(records)
    for row, points in standings(records).items():
        name = points[0].records[0].trial.short_row + endings[row]
        if row not in best:
            yield f"{name} has no best point: none has finished on every data set and seed."
            continue
        score = best[row].score or 0.0
        so_far = " so far" if any(standing.status == "unfinished" for standing in points) else ""
        result = f"{best[row].judged_on} {primary_metric.metric} {score:.{primary_metric.digits}f}"
        yield f"The best point for {name}{so_far} is {point_label(best[row].point)}, with {result}."
        if budget and len(points) < budget:
            yield f"{name} has had {len(points)} of its {budget} points."
        for standing in points:
            if standing.status == "failed":
                text = f"{name} at {point_label(standing.point)} can't win, as a trial of it failed."
                if (partial := standing.partial_score or 0) > score:
                    text += f" Its other trials average {partial:.{primary_metric.digits}f}, above the best point."
                yield text
    if len(experiment.spec["seeds"]) == 1:
        yield "With one seed, the best point may be just the luckiest."


def _about_pruning(records: Sequence[TrialRecord]) -> Iterator[str]:
    steps = step_counts(records)
    if steps.pruned:
        whole = steps.taken + steps.pruned
        text = f"Pruning cut {steps.pruned:,} of {whole:,} optimiser steps ({steps.pruned / whole:.0%})."
        if any(record.steps < record.trial.steps for record in finished(records)):
            text += " Early stopping would have cut some of them too."
        yield text


def _about_custom_metrics(experiment: Experiment, records: Sequence[TrialRecord], reporter: Reporter) -> Iterator[str]:
    for record in finished(chosen(records)):
        tested = [*reporter.folds, *experiment.datasets[record.trial.dataset].sizes]
        for split in (*tested, *(TESTS + name for name in record.tests)):
            for name, metric in record.custom_metrics(split).items():
                if not metric.draws:
                    advice = "Run the experiment again, which trains nothing."
                    yield f"{name} is yet to be resampled for its tests. {advice}"
                elif not metric.has_interval:
                    where = split_heading(record.trial.dataset, split)
                    yield f"{name} is not tested on {where}, as it raises or gives no number on too many resamples."


def _about_extra_tests(experiment: Experiment, records: Sequence[TrialRecord]) -> Iterator[str]:
    yield from (f"{name}: {note}" for name, data in experiment.tests.items() for note in data.notes)
    lacking = [record for record in chosen(records) if not all(record.tests.values())]
    if gone := [record.trial.label for record in lacking if not record.has_model]:
        yield f"These can't be scored on extra test sets, as their models are gone or damaged: {'; '.join(gone)}."
    if waiting := len(lacking) - len(gone):
        yield f"{waiting} trials are yet to be scored on extra test sets. Run the same command to go on."
