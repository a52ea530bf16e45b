"""What the other experiments of a storage need, which must not be removed."""

from corpora.errors import InputError
from jobs.results.plans import earlier_plan, stored_plan
from jobs.store.drivers import read_drivers
from jobs.store.experiment import Experiment, experiment_names
from jobs.store.trials import Trial
from jobs.store.uses import Uses, together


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
