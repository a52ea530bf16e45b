"""Words what an experiment found on each data set: its best row, and what the tests make of that row's lead.

The row is chosen on validation data, and each verdict is the one that a table of comparisons has.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean

from jobs.report.comparisons import Differences, Verdict, verdicts
from jobs.report.metric_tables import seed_cell
from jobs.report.table import Number
from jobs.results.results import Results, Seeds, seed_count, split_heading
from jobs.store.records import by_row_and_dataset, merit
from jobs.store.trials import head_start

ONE_SEED = "With one seed, the test leaves out how much another seed would differ."
_ONE_SET_OF_ANSWERS = "The test leaves out how much another set of answers would differ."
_MOST_NAMED = 4  # rows in one sentence


def findings(differences: Differences) -> Iterator[str]:
    """Yields a paragraph for each data set."""
    results = differences.results
    for dataset in results.datasets:
        if dataset in results.scored:
            yield " ".join([*_about_the_best(differences, dataset), *_about_gaps(results, dataset)])
        else:
            yield " ".join([f"There is no result on {dataset}.", *_about_gaps(results, dataset)])


def _trained(results: Results, dataset: str) -> Seeds:
    """Returns the rows that validation can rank, which answers made elsewhere are not."""
    return {row: seeds for row, seeds in results.seeds(dataset).items() if not seeds[0].trial.is_answers}


def _about_the_best(differences: Differences, dataset: str) -> Iterator[str]:
    results = differences.results
    rows, best = _trained(results, dataset), results.leader(dataset).trial.model
    if not rows:
        yield f"On {dataset}, no trained row has a result, so none is called the best."
        return
    kind = "trained row" if len(rows) < len(results.seeds(dataset)) else "row"
    if len(rows) > 1:
        yield f"On {dataset}, the best of {len(rows)} {kind}s by validation is {best}."
        if tied := [row for row, seeds in rows.items() if row != best and merit(seeds) == merit(rows[best])]:
            yield f"It ties on validation with {_named(tied)}, and is named as it is listed first."
        judged_on = rows[best][0].judged_on
        if apart := [row for row, seeds in rows.items() if seeds[0].judged_on != judged_on]:
            yield f"Rows without a score on {judged_on} rank last, whatever their figures: {_named(apart)}."
    else:
        yield f"On {dataset}, the only {kind} with a result is {best}."
    splits = [one for one in results.reporter.main_splits(results, dataset) if best in results.scored_on(dataset, one)]
    if not splits:
        return
    split = splits[0]
    yield from results.reporter.expectation(results, dataset, best) or _figure(results, dataset, split, best)
    yield from _about_the_lead(differences, dataset, split, best)
    yield from _about_higher_figures(results, dataset, split, best)
    starts = {row: head_start([record.trial for record in seeds]) for row, seeds in rows.items()}
    if starts[best] and (others := [row for row in rows if starts[row] != starts[best]]):
        yield f"Its head start{starts[best]} is not shared by {_named(others)}, and may explain any lead."


def _figure(results: Results, dataset: str, split: str, row: str) -> Iterator[str]:
    measure, where = results.measures[0], split_heading(dataset, split)
    if figure := seed_cell(results, row, dataset, split, measure):
        yield f"Its {measure.heading} on {where} is {figure} ({seeds_text(results, dataset, row)})."
        yield from flattery(results, dataset, split, row)


def seeds_text(results: Results, dataset: str, row: str) -> str:
    count = seed_count(by_row_and_dataset(results.records)[row, dataset])
    return "one seed" if count == "1" else f"{count} seeds"


def flattery(results: Results, dataset: str, split: str, row: str) -> Iterator[str]:
    """Yields a sentence if the split's items took part in choosing the best row, its point or its epoch."""
    rows = _trained(results, dataset)
    if row in results.chosen_on(dataset, split):
        yield "That flatters it, as these data chose its point or its best epoch."
    elif len(rows) > 1 and results.fingerprint(dataset, split) == results.fingerprint(dataset, rows[row][0].judged_on):
        yield "That flatters it, as these data also chose it among the rows."


def _about_the_lead(differences: Differences, dataset: str, split: str, best: str) -> Iterator[str]:
    results, where = differences.results, split_heading(dataset, split)
    ours: dict[str, Verdict] = {}  # by rival
    for family in results.reporter.families(differences, dataset, split):
        for verdict in verdicts(family):
            one = verdict.comparison
            if one.split == split and one.measure == results.measures[0] and best in (one.first, one.second):
                ours[one.second if one.first == best else one.first] = verdict
    rivals, same, untested = defaultdict(list), [], []
    rows = [row for row in results.seeds(dataset) if row != best]
    for rival in [*(name for name in ours if name not in rows), *rows]:  # baselines first, so that they are named
        if rival in ours and ours[rival].comparison.same_trials:
            same.append(rival)
        elif rival in ours and ours[rival].comparison.is_tested:
            rivals[ours[rival].standing_of(best)].append(f"{rival} ({ours[rival].evidence_for(best)})")
        else:
            untested.append(rival)
    for standing in ("better", "worse"):
        if rivals[standing]:
            yield f"The significance test on {where} supports that it is {standing} than {_named(rivals[standing])}."
    if rivals[None]:
        yield f"The significance test on {where} can't tell it from {_named(rivals[None])}."
    if same:
        yield f"It has the same trials as {_named(same)}."
    if untested:
        is_by_design = results.references and best not in results.references and results.references.isdisjoint(untested)
        cause = ", as rows meet only the reference" if is_by_design else ""
        yield f"It is not tested against {_named(untested)}{cause}."
    if any(one.comparison.is_tested and one.comparison.difference.single_seed for one in ours.values()):
        alone = {seeds[0].trial.is_answers for seeds in results.seeds(dataset).values() if len(seeds) == 1}
        yield _ONE_SET_OF_ANSWERS if alone == {True} else ONE_SEED


def _about_higher_figures(results: Results, dataset: str, split: str, best: str) -> Iterator[str]:
    measure, where = results.measures[0], split_heading(dataset, split)
    means = {
        row: fmean(values)
        for row in results.scored_on(dataset, split)
        if (values := results.values(row, dataset, split, measure.metric))
    }
    if best not in means:
        return
    highest = max(means, key=means.__getitem__)
    if round(means[highest], measure.digits) > round(means[best], measure.digits):
        caution = ", but picking a row by that flatters it" if highest in _trained(results, dataset) else ""
        yield f"The highest {measure.heading} on {where} is that of {highest}{caution}."
    for name, metrics in results.reporter.baselines(results, dataset, split).items():
        if (value := metrics.get(measure.metric)) is not None and value >= means[best]:
            yield f'The baseline "{name}" does at least as well as {best}, with {Number(value, measure.digits)}.'


def _about_gaps(results: Results, dataset: str) -> Iterator[str]:
    rows = {row: seeds for (row, name), seeds in by_row_and_dataset(results.records).items() if name == dataset}
    lacking = [f"{row} ({seed_count(seeds)})" for row, seeds in rows.items() if not all(one.result for one in seeds)]
    if lacking:
        yield f"This may change, as seeds have failed or are unfinished for {_named(lacking)}."


def _named(rows: Sequence[str]) -> str:
    if len(rows) > _MOST_NAMED:
        rows = [*rows[: _MOST_NAMED - 1], f"{len(rows) - _MOST_NAMED + 1} more"]
    separator = "; " if any("," in row for row in rows) else ", "
    return rows[0] if len(rows) == 1 else f"{separator.join(rows[:-1])} and {rows[-1]}"
