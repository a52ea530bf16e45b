"""Pins the models that augmentation needs, and gives the pairs that trials add, so that they get their features."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

from corpora import InputError, Pair
from corpora.pretrained import Pretrained
from jobs.tasks.paraphrase.spec import ParaphraseSpec
from jobs.tasks.paraphrase.trial import FeatureRunner
from paraphrase.augment import Augmentation, resolve_round_trip
from paraphrase.features.extraction import Source
from paraphrase.features.extractor import Compute, Extractor, encoder_prefix
from paraphrase.features.steps import Step
from paraphrase.settings import AugmentSettings


class AugmentModels:
    """Each is looked up when a percentage first needs it."""

    def __init__(
        self, spec: ParaphraseSpec, find: Callable[[str], Pretrained], compute: Compute, on_note: Callable[[str], None]
    ) -> None:
        self._spec, self._find, self._compute, self._on_note = spec, find, compute, on_note

    def augmentation(self, settings: AugmentSettings) -> Augmentation | None:
        """None while every percentage is 0."""
        if not settings.in_use:
            return None
        trip = tuple(self._trip.values()) if settings.round_trip else ()
        return Augmentation(settings, trip, self._miner if settings.hard_negatives else None)

    def listed(self, settings: AugmentSettings, listed: dict[str, Any]) -> dict[str, Any]:
        """The settings that a trial's result lists, with those of its augmentation."""
        steps = dict(self._trip) if settings.round_trip else {}
        translations = {role: step.translation.model_dump() for role, step in steps.items() if step.translation}
        if settings.hard_negatives:
            steps["source_encoder"] = self._miner
        models = {role: {"name": one.maker, "revision": one.pretrained.revision} for role, one in steps.items()}
        listed = {**listed, "pretrained": listed["pretrained"] | models, "augment": settings.in_use}
        return {**listed, "round_trip": translations} if translations else listed

    @cached_property
    def _trip(self) -> dict[str, Step]:
        spec = self._spec
        return resolve_round_trip(
            spec.pretrained.translator,
            spec.translation,
            spec.back_translation,
            self._find,
            self._compute,
            self._on_note,
        )

    @cached_property
    def _miner(self) -> Step:
        try:
            encoder = self._find(self._spec.pretrained.source_encoder)
            return Step("source_encoder", encoder, prefix=encoder_prefix(encoder, self._spec.pretrained.source_prefix))
        except InputError as error:
            raise InputError(f"augment.hard_negatives needs pretrained.source_encoder: {error}") from error


def added_pairs(
    runners: Sequence[FeatureRunner], train: Sequence[Pair], others: Sequence[Pair], source: Source
) -> dict[Extractor, list[Pair]]:
    """Those of all fits, by the features that they need outside a band. `source` translates and embeds for them."""
    known: dict[tuple[Augmentation | None, int, bool], list[Pair]] = {}
    wanted: dict[Extractor, dict[Pair, None]] = defaultdict(dict)
    for runner in _most_translated_first(runners):
        key = (runner.augmentation, runner.seed, runner.system.needs_inner_folds(runner.fitting.threshold))
        if key not in known:
            known[key] = runner.fits(train, runner.augmenter(train, others, source)).pairs[len(train) :]
        wanted[runner.for_every_pair.without_veto()] |= dict.fromkeys(known[key])
    return {extractor: list(pairs) for extractor, pairs in wanted.items()}


def _most_translated_first(runners: Sequence[FeatureRunner]) -> Iterator[FeatureRunner]:
    """A smaller percentage then finds its translations cached, and starts no actors."""
    percentages = [(own.augmentation.settings.round_trip, own) for own in runners if own.augmentation]
    return (runner for _, runner in sorted(percentages, key=lambda both: -both[0]))
