"""Which saved models an experiment keeps: all, or the best seed of each model × dataset."""

from collections.abc import Sequence

from corpora.errors import InputError
from jobs.results import Entry, Experiment, best_seed, by_model_and_dataset, experiment_names, finished
from jobs.trials import TrialFiles


def models_wanted(experiment: Experiment, entries: Sequence[Entry]) -> set[str]:
    """The ids of the finished trials among `entries` whose model the experiment keeps."""
    if experiment.spec["keep_models"] == "all":
        return {entry["id"] for entry in finished(entries)}
    winners = (best_seed(seeds, experiment.task) for seeds in by_model_and_dataset(entries).values())
    return {winner["id"] for winner in winners if winner}


def remove_unwanted_models(experiment: Experiment, entries: Sequence[Entry]) -> None:
    """`entries` holds all seeds of the model × dataset cells that it touches."""
    unwanted = {entry["id"] for entry in entries if entry["model_path"]} - models_wanted(experiment, entries)
    for name in experiment_names(experiment.storage) if unwanted else ():
        if name != experiment.name and (experiment.storage / "experiments" / name / "plan.json").exists():
            try:
                # Any trial of another experiment, since that one's results.json may name the model.
                unwanted -= {trial.id for trial in Experiment.load(experiment.storage, name).trials}
            except InputError:
                return  # what a damaged or newer plan needs is unknown
    for trial_id in unwanted:
        files = TrialFiles(experiment.storage, trial_id)
        if result := files.result():
            files.remove_model(result)
