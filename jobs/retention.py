"""Which saved models an experiment keeps: all, or the best seed of each model × dataset."""

from collections.abc import Sequence

from corpora.errors import InputError
from jobs.results import Entry, Experiment, best_seed, by_model_and_dataset, experiment_names
from jobs.trials import TrialFiles


def remove_unwanted_models(experiment: Experiment, entries: Sequence[Entry]) -> None:
    """`entries` holds all seeds of the model × dataset cells that it touches."""
    if experiment.spec["keep_models"] == "all":
        return
    winners = (best_seed(seeds, experiment.task) for seeds in by_model_and_dataset(entries).values())
    unwanted = {entry["id"] for entry in entries if entry["model_path"]} - {best["id"] for best in winners if best}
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
