"""Which features some trials need of every pair, and which only of the pairs in a cascade's band."""

import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import product
from pathlib import Path
from typing import Any

from corpora import InputError, Pair
from corpora.pairs import as_pairs
from corpora.user_code import Code, is_code
from jobs.cluster.attempt import Runner
from jobs.cluster.capacity import Allocation, Capacity
from jobs.cluster.probing import Forecast, Job
from jobs.cluster.shared_models import share
from jobs.planning.datasets import load_splits
from jobs.planning.paths import find_model, find_user_code
from jobs.planning.revisions import stored_revisions
from jobs.spec.points import Point, point_label
from jobs.store.location import Location
from jobs.store.splits import SharedSplit, Splits, share_splits
from jobs.store.trial_files import TrialFiles
from jobs.store.trials import Trial, trial_id
from jobs.tasks.paraphrase.augmenting import AugmentModels, added_pairs, stand_ins
from jobs.tasks.paraphrase.features.pool_size import feature_pool, trial_allocation
from jobs.tasks.paraphrase.features.stage import check_translator, computing, ensure_features, load_features, reading
from jobs.tasks.paraphrase.fine_tuning import FineTuningRunner
from jobs.tasks.paraphrase.forecast import (
    EARLY_STOPPING,
    UNKNOWN_BAND,
    UNKNOWN_JOINING,
    MissingFeatures,
    classifier_job,
    classifier_probe,
    fine_tuning_job,
    sample_of,
    tuned_stack_job,
)
from jobs.tasks.paraphrase.probes import ClassifierProbe, FineTuningProbe, TunedStackProbe
from jobs.tasks.paraphrase.spec import TUNABLE, ParaphraseSpec
from jobs.tasks.paraphrase.trial import FeatureRunner
from jobs.tasks.paraphrase.tuned_stack import TunedStackRunner
from jobs.tasks.paraphrase.tuning_plan import Described, TuningPlan
from jobs.terminal.display import Display
from paraphrase.augmentation.transitive import check_chains
from paraphrase.evaluation.labels import check_all_or_none, check_labels
from paraphrase.features.extractor import Compute, Extractor, Feature, resolve_extractor
from paraphrase.features.own import own_step
from paraphrase.features.precision import in_precision
from paraphrase.systems.cascade import as_scored, stack_width
from paraphrase.systems.catalogue import COSTLY, METHOD_VERSION, System, features_of, identity, system_named
from paraphrase.systems.estimator import try_estimator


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


