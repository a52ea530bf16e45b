"""Removes what an experiment no longer needs, unless another one may: unwanted models and pruned checkpoints."""

from collections.abc import Iterator, Sequence

from corpora.errors import InputError
from jobs.entries import best_seed, by_model_and_dataset
from jobs.results import Experiment, experiment_names
from jobs.search.standings import standings, winners
from jobs.trials import Entry, Trial, TrialFiles


def remove_unwanted_models(experiment: Experiment, entries: Sequence[Entry]) -> None:
    """Keeps all, or the best seed of each model × dataset. `entries` holds all trials of the models in it."""
    if experiment.spec["keep_models"] == "all":
        return
    kept = (
        best_seed(seeds) for contender in _contenders(entries) for seeds in by_model_and_dataset(contender).values()
    )
    unwanted = {entry["id"] for entry in entries if entry["model_path"]} - {best["id"] for best in kept if best}
    if not unwanted or (others := _trials_of_others(experiment)) is None:
        return
    # Any trial of another experiment stays, since that one's results.json may name the model.
    for trial_id in unwanted - {trial.id for trial in others}:
        files = TrialFiles(experiment.storage, trial_id)
        if result := files.result():
            files.remove_model(result)


def remove_pruned_checkpoints(experiment: Experiment) -> None:
    """A point that was stopped for a failed trial keeps its checkpoints, for when that trial is retried."""
    if not any(trial.pruned for trial in experiment.trials):
        return
    points = (standing for points in standings(experiment.entries()).values() for standing in points)
    lost = (entry["id"] for standing in points if standing.status == "pruned" for entry in standing.entries)
    unwanted = {key for key in lost if TrialFiles(experiment.storage, key).checkpoint.exists()}
    if not unwanted or (others := _trials_of_others(experiment)) is None:
        return
    for trial_id in unwanted - {trial.id for trial in [*others, *experiment.trials] if not trial.pruned}:
        TrialFiles(experiment.storage, trial_id).checkpoint.remove()


def _contenders(entries: Sequence[Entry]) -> Iterator[Sequence[Entry]]:
    """In a search, each point that has won or still may. Otherwise all trials together."""
    best = winners(entries)
    yield [entry for entry in entries if not entry.get("point")]
    for model, points in standings(entries).items():
        for standing in points:
            if standing.status in ("unfinished", "failed") or standing == best.get(model):
                yield standing.entries


def _trials_of_others(experiment: Experiment) -> list[Trial] | None:
    """None if a plan is damaged or newer, as what that one needs is unknown."""
    storage = experiment.storage
    names = [name for name in experiment_names(storage) if (storage / "experiments" / name / "plan.json").exists()]
    try:
        return [trial for name in names if name != experiment.name for trial in Experiment.load(storage, name).trials]
    except InputError:
        return None
