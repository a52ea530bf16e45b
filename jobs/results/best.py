"""The best model on each data set, by validation."""

from collections.abc import Sequence
from dataclasses import dataclass

from jobs.results.standings import chosen
from jobs.store.experiment import Experiment
from jobs.store.records import TrialRecord, best_seed, by_row_and_dataset, finished, judged_alike, mean_score, merit


@dataclass(frozen=True)
class Best:
    """The row with the best mean over its finished seeds, and its best seed."""

    model: str
    variant: str | None
    chosen_on: str
    score: float
    seeds: list[int | None]
    missing_seeds: list[int | None]
    trial: str
    model_path: str | None


def best_by_dataset(experiment: Experiment, records: Sequence[TrialRecord]) -> dict[str, Best]:
    """A data set on which nothing has finished is left out."""
    standing, best = chosen(records), {}
    for dataset in experiment.datasets:
        cells = by_row_and_dataset(judged_alike(record for record in standing if record.trial.dataset == dataset))
        models = [seeds for seeds in cells.values() if finished(seeds)]
        seeds = max(models, key=lambda seeds: merit(finished(seeds)), default=[])
        if winner := best_seed(seeds):
            best[dataset] = Best(
                model=winner.trial.model,
                variant=winner.trial.variant,
                chosen_on=f"{winner.judged_on} {winner.primary_metric.metric}",
                score=mean_score(finished(seeds)),
                seeds=[trial.seed for trial in winner.trial.members or (own.trial for own in finished(seeds))],
                missing_seeds=[record.trial.seed for record in seeds if not record.result],
                trial=winner.trial.id,
                model_path=winner.model_path if winner.has_model else None,
            )
    return best


def untested(records: Sequence[TrialRecord]) -> list[tuple[TrialRecord, str]]:
    """Each model that stands for its row, with each further test set that it has yet to be scored on."""
    with_models = [record for record in chosen(records) if record.has_model]
    return [(record, name) for record in with_models for name, result in record.tests.items() if not result]
