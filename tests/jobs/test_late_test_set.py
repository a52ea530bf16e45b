"""A test set that comes after `keep_models: best` reaches only the best seeds, which are no fair sample."""

from dataclasses import replace

from jobs.models.card import eval_results, metrics_table
from jobs.registry import task_named
from jobs.report.metric_tables import summary_tables
from jobs.results.results import Results
from jobs.store.experiment import scoring_id
from jobs.store.job_files import JobFiles
from jobs.store.location import Location
from jobs.store.tables import DataRecord
from jobs.tracking.contents import row_metrics
from tests.jobs.made_up import finish
from tests.jobs.made_up_grid import finish_with, planned


def test_the_figures_of_the_kept_seeds_are_never_given_as_the_rows_mean(tmp_path):
    task, grid = task_named("ordering"), planned(Location(str(tmp_path)), "grid", seeds=(0, 1, 2))
    grid = replace(grid, tests={"day": DataRecord({"late": 3}, {"late": "a" * 64}, [])})
    for trial in grid.trials:
        finish_with(grid, trial, 50 + trial.seed, model=trial.seed > 0)
    for trial in grid.trials[1:]:
        finish(JobFiles(grid.storage, scoring_id(trial.id, "outputs", "a" * 64)), {"test": {"acc": 90}}, "outputs")
    records = grid.records()
    results = Results([(grid, records)])
    _, transfer = summary_tables(results)
    assert transfer.rows[0][-1] == "" and not results.scored_on("day", "tests.late")
    assert "tests/late_acc" not in row_metrics(task, records, ())
    (row,) = [row for row in metrics_table(task, grid, records[2]).rows if "late" in str(row[0])]
    (figure,) = [own for own in eval_results(task, grid, records[2]) if "late" in own.dataset_split]
    assert "this model" in row[1] and "the best of 3 seeds" in figure.metric_name
