"""The stage before a trial, on a data set's `pretrain` documents. Trials that differ only after it share it."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from coherence.settings import AugmentSettings, Settings
from corpora import Document
from jobs.store.tables import Splits


def stage_settings(settings: Settings) -> Settings:
    """All passes are one epoch, so that validation data chooses nothing, and any dev set gives the same model."""
    passes = settings.train.pretrain_epochs
    train = replace(settings.train, max_epochs=1, max_steps=None, patience=1, min_gain=0.0, pretrain_epochs=1)
    return replace(settings, train=train, augment=AugmentSettings(reshuffle=100.0 * (passes - 1)))


def stage_splits(splits: Splits[Document]) -> Splits[Document]:
    assert splits.pretrain
    items = {**splits.pretrain.items, "dev": splits.items["dev"]}
    return Splits(items, {**splits.pretrain.fingerprints, "dev": splits.fingerprints["dev"]}, ())


def stage_decisive(decisive: Mapping[str, Any], settings: Settings, code_digests: Mapping[str, str]) -> dict[str, Any]:
    """Of what goes into a trial's id, the part that decides its stage. `settings` and the digests are the stage's."""
    in_use = {section: values for section, values in settings.in_use().items() if section != "evaluate"}
    kept = {key: value for key, value in decisive.items() if key not in ("data", "data_weights", "own_code")}
    return {**kept, "settings": in_use, "own_code": dict(code_digests)}
