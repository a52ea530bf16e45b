"""An ensemble of a row's seeds: a trial that trains nothing, and joins their models into one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from coherence.settings import CustomCode, Settings
from corpora import Document
from jobs.cluster.job import Context
from jobs.store.job_files import JobFiles
from jobs.store.tables import SharedSplit
from jobs.store.trials import Trial, trial_id
from jobs.tasks.ordering.earlier_models import earlier_model
from jobs.tasks.ordering.outputs import judge_and_save


def ensemble_of(seeds: Sequence[Trial], scoring_cost: float) -> Trial:
    """`scoring_cost` is that of one seed's model on dev and test."""
    members = sorted(seeds, key=lambda trial: trial.id)
    first, own_id = members[0], trial_id({"ensemble": [trial.id for trial in members]})
    return replace(
        first,
        id=own_id,
        problem=own_id,
        model=f"{first.model.rstrip('/')} ensemble",
        seed=None,
        settings={**first.settings, "ensemble": {"seeds": sorted(trial.own_seed for trial in members)}},
        cost=len(members) * scoring_cost,
        disk=len(members) * first.disk,
        steps=0,
        parent=None,
        members=members,
    )


@dataclass(frozen=True)
class EnsembleRunner:
    members: dict[str, int]  # each one's seed, by its id
    revision: str  # the encoder's
    splits: dict[str, SharedSplit[Document]]
    settings: Settings
    code: CustomCode
    exact: bool

    def run(self, context: Context) -> dict[str, Any]:
        from coherence.loading import build
        from coherence.network import OrderingModel
        from jobs.tasks.ordering.tokens import TokenCache

        device, storage = context.allocation.claim(), context.files.storage
        results, models = [], []
        for member, seed in self.members.items():
            with earlier_model(JobFiles(storage, member), f"Its seed {seed}") as (result, folder):
                models.append(build(str(folder), self.settings.network, seed=0, head=self.code.head))
            results.append(result)
            context.count_in(result)
        assert isinstance(models[0], OrderingModel), "the spec refuses an ensemble of a rival"
        model = models[0].joined_by(models[1:]).to(device)
        tokens = TokenCache(storage, model, self.revision)
        figures = judge_and_save(model, tokens, self.splits, self.settings, self.code, context, exact=self.exact)
        count = len(models)
        note = (
            f"An ensemble averages the scores of {count} seeds' models, so ordering with it takes {count} encoder "
            f"passes and {count} times the memory. Its training time and cost are those of all {count}."
        )
        sums = {key: sum(result.metrics[key] for result in results) for key in ("train_seconds", "steps")}
        return {**figures, **sums, "notes": [note]}
