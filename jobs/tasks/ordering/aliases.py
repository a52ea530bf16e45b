"""Pins the encoder that a spec's `models` entry means, and gives some aliases their defaults."""

from functools import partial
from pathlib import Path

from coherence.settings import ENCODERS, TUNED_ENCODERS
from corpora.pretrained import Pretrained
from jobs.plan.revisions import stored_revisions
from jobs.results.plans import last_plan
from jobs.spec.paths import find_model, model_folder
from jobs.store.location import Location
from jobs.tasks.ordering.spec import OrderingSpec


def pin_encoder(name: str, spec: OrderingSpec, spec_folder: Path) -> Pretrained:
    """An alias's defaults go into the spec's `per_model`, so that the stored spec says what was run."""
    storage, source = Location.parse(spec.storage), ENCODERS.get(name, name)
    if name in TUNED_ENCODERS and not model_folder(name, spec_folder) and not _meant_another(name, spec, storage):
        source = TUNED_ENCODERS[name].hub_id
        if spec.recipe != "paper":
            spec.add_model_defaults(name, TUNED_ENCODERS[name].defaults)
    return find_model(source, spec_folder, partial(stored_revisions, storage, spec.name))


def _meant_another(name: str, spec: OrderingSpec, storage: Location) -> bool:
    """The hub knows roberta-large by that name too. An experiment that ran it so keeps its settings and its trials."""
    last = last_plan(storage, spec.name)
    encoders = [trial.pretrained.get("encoder") for trial in last.trials if trial.model == name] if last else []
    return any(encoder and encoder.name == name for encoder in encoders)
