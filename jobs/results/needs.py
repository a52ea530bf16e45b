"""What the experiments of a storage need or have named, which must not be removed."""

from corpora.errors import InputError
from jobs.results.plans import earlier_plan, known_names, stored_plan, stored_uses
from jobs.store.drivers import read_drivers
from jobs.store.experiment import Experiment, experiment_names
from jobs.store.trials import Trial
from jobs.store.uses import Uses, last_best_models, read_history, together


def needs_of_others(experiment: Experiment) -> tuple[list[Trial], Uses]:
    """Their trials and all else that they use, by their plans and their drivers.

    Raises InputError if that can't be known: the listing is incomplete, or a plan is lost, damaged or newer.
    """
    storage = experiment.storage
    beats = [own.beat for own in read_drivers(storage) if own.beat and own.experiment != experiment.name]
    names = experiment_names(storage)
    if experiment.name not in names:
        raise InputError(f"The listing of {storage / 'experiments'} lacks even {experiment.name}.")
    plans = []
    for name in names:
        if name != experiment.name and (other := stored_plan(storage, name)):
            plans += [plan for plan in (other, earlier_plan(other)) if plan]
    trials = [trial for plan in plans for trial in plan.trials] + [trial for beat in beats for trial in beat.trials]
    return trials, together([*map(Uses.of, plans), *(beat.uses for beat in beats if beat.uses)])


def named_paths(experiment: Experiment) -> Uses:
    """All that a spec of the storage names or has named, this one's too, and each model that was given as a best.

    Raises InputError if a history is damaged or newer.
    """
    storage = experiment.storage
    drivers = read_drivers(storage)
    folders = [storage / "experiments" / name for name in known_names(storage, drivers)]
    uses = [Uses.of(experiment), *(own.beat.uses for own in drivers if own.beat and own.beat.uses)]
    uses += [stored_uses(storage, experiment.name), *map(read_history, folders), *map(last_best_models, folders)]
    return Uses(paths=together(uses).paths)
