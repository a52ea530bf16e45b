"""Which features some trials need of every pair, and which only of the pairs in a cascade's band."""

from collections.abc import Sequence
from functools import partial

from corpora import Pair
from jobs.store.location import Location
from jobs.tasks.paraphrase.features.stage import load_features, reading
from jobs.tasks.paraphrase.trial import FeatureRunner
from paraphrase.features.extractor import Feature
from paraphrase.systems import COSTLY


def needed_of_every_pair(runners: Sequence[FeatureRunner]) -> list[Feature]:
    return [feature for runner in runners for feature in runner.for_every_pair.features]


def with_own_band(runners: Sequence[FeatureRunner]) -> list[FeatureRunner]:
    """Those whose band needs features of its own."""
    has_all = set(COSTLY) <= set(needed_of_every_pair(runners))  # but a stack shows some pairs the other way round
    with_a_band = [own for own in runners if own.system.has_band]
    return [own for own in with_a_band if own.system.classifier == "stack" or own.augmentation or not has_all]


def in_band(runner: FeatureRunner, train: Sequence[Pair], others: Sequence[Pair], storage: Location) -> list[Pair]:
    cascade = runner.cascade(runner.augmenter(train, others, reading(storage)))
    return cascade.costly_pairs(train, others, partial(load_features, storage=storage))
