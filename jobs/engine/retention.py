"""Removes what an experiment no longer needs, unless another one may: unwanted models and pruned checkpoints."""

from collections.abc import Callable, Iterator, Sequence

from corpora.errors import InputError
from jobs.results.damage import with_checked_models
from jobs.search.standings import chosen, standings, winners
from jobs.store.experiment import Experiment, experiment_names
from jobs.store.records import best_seed, by_model_and_dataset, has_model
from jobs.store.trials import Entry, Trial, TrialFiles


def remove_unwanted_models(
    experiment: Experiment, entries: Sequence[Entry], note: Callable[[str], None] = lambda _: None
) -> None:
    """Keeps all, or the best seed of each model × dataset. `entries` holds all trials of the models in it."""
    if experiment.spec["keep_models"] == "all" or not _unwanted(entries):
        return
    try:
        others = _trials_of_others(experiment)
    except InputError as error:
        note(f"No model is removed, as what other experiments need is unknown. {error}")
        return
    needed = {trial.id for trial in others}
    rivals = _rivals(entries, _unwanted(entries) - needed)
    # No model makes way for a damaged one. That one stays too, so that the run can name it.
    entries = with_checked_models(experiment, entries, lambda known: _kept(known) & rivals)
    # A search's best point may have no whole model left, and then those of its other points are all there is.
    kept = _kept(entries)
    bereft = {(own["model"], own["dataset"]) for own in entries if own["id"] in kept and own.get("model_damaged")}
    needed |= {entry["id"] for entry in entries if (entry["model"], entry["dataset"]) in bereft}
    # Any trial of another experiment stays, since that one's results.json may name the model.
    for trial_id in _unwanted(entries) - needed:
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
    if not unwanted:
        return
    try:
        others = _trials_of_others(experiment)
    except InputError:
        return  # a later run removes them
    for trial_id in unwanted - {trial.id for trial in [*others, *experiment.trials] if not trial.pruned}:
        TrialFiles(experiment.storage, trial_id).checkpoint.remove()


def _kept(entries: Sequence[Entry]) -> set[str]:
    cells = (seeds for contender in _contenders(entries) for seeds in by_model_and_dataset(contender).values())
    return {best["id"] for best in map(best_seed, cells) if best}


def _unwanted(entries: Sequence[Entry]) -> set[str]:
    return {entry["id"] for entry in entries if has_model(entry)} - _kept(entries)


def _rivals(entries: Sequence[Entry], losers: set[str]) -> set[str]:
    """The trials that `losers` may have lost to: their other seeds, and those at a search's best point."""
    rivals = set()
    for loser in (entry for entry in entries if entry["id"] in losers):
        at_its_point = [entry for entry in entries if entry.get("point") == loser.get("point")]
        cells = by_model_and_dataset([*at_its_point, *chosen(entries)])
        rivals |= {entry["id"] for entry in cells[loser["model"], loser["dataset"]]}
    return rivals


def _contenders(entries: Sequence[Entry]) -> Iterator[Sequence[Entry]]:
    """In a search, each point that has won or still may. Otherwise all trials together."""
    best = winners(entries)
    yield [entry for entry in entries if not entry.get("point")]
    for model, points in standings(entries).items():
        for standing in points:
            if standing.status in ("unfinished", "failed") or standing == best.get(model):
                yield standing.entries


def _trials_of_others(experiment: Experiment) -> list[Trial]:
    """Raises InputError if they can't be known: the listing is incomplete, or a plan is lost, damaged or newer."""
    storage = experiment.storage
    names = experiment_names(storage)
    if experiment.name not in names:
        raise InputError(f"The listing of {storage / 'experiments'} lacks even {experiment.name}.")
    trials = []
    for name in names:
        folder = storage / "experiments" / name
        if name == experiment.name:
            continue
        if (folder / "plan.json").exists():
            other = Experiment.load(storage, name)
            trials += [trial for plan in (other, other.earlier()) if plan for trial in plan.trials]
        elif (folder / "results.json").exists():
            raise InputError(f"{folder} has results and no plan.json.")
    return trials
