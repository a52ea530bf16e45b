"""Gathers what is left to do of a paraphrase plan, for an estimate."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from corpora import Pair
from jobs.cluster.probing import Forecast, Job
from jobs.spec.search import point_label
from jobs.store.location import Location
from jobs.store.tables import SharedSplit, Splits
from jobs.store.trials import Trial
from jobs.tasks.paraphrase.augmenting import added_pairs, stand_ins
from jobs.tasks.paraphrase.bands import in_band, needed_of_every_pair, with_own_band
from jobs.tasks.paraphrase.features.pool_size import Pool
from jobs.tasks.paraphrase.features.stage import reading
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
from jobs.tasks.paraphrase.tuning_plan import TuningPlan
from paraphrase.classifiers import as_scored
from paraphrase.features.extractor import Extractor
from paraphrase.systems import COSTLY

_TIMED_PAIRS = 1024  # that fine-tuning may be timed on

AnyProbe = ClassifierProbe | FineTuningProbe | TunedStackProbe


@dataclass(frozen=True)
class Forecaster:
    spec: ParaphraseSpec
    splits: Mapping[str, Splits[Pair]]
    extractor: Extractor
    pool: Pool
    tuning: TuningPlan
    runner: Callable[[Trial, dict[str, SharedSplit[Pair]]], FeatureRunner]

    def forecast(
        self,
        trials: Sequence[Trial],
        scorings: Sequence[tuple[Trial, str]],
        tests: Mapping[str, Splits[Pair]],
        storage: Location,
    ) -> Forecast:
        found, missing = Forecast(), MissingFeatures(storage)
        bounds: set[str] = set()
        probes: dict[tuple[str, str, str], AnyProbe] = {}
        for trial in [*trials, *(trial for trial, _ in scorings)]:
            if _probed(trial) not in probes:
                probes[_probed(trial)] = self._probe(trial, storage)
        for trial in trials:
            probe, sizes = probes[_probed(trial)], self.splits[trial.dataset].record.sizes
            spec = self.spec.at(trial.model, trial.point)
            pretrain = trial.settings["pretrain"]["items"] if "pretrain" in trial.settings else 0
            if isinstance(probe, ClassifierProbe):
                found.trials[trial.id] = classifier_job(probe, sizes, spec.augment.share)
                continue
            if isinstance(probe, TunedStackProbe):
                found.trials[trial.id] = tuned_stack_job(probe, sizes, spec.augment.share, pretrain)
                bounds.add(UNKNOWN_JOINING)
            else:
                found.trials[trial.id] = fine_tuning_job(probe, sizes, spec.augment.share, pretrain)
            if spec.fine_tuning.epochs > spec.fine_tuning.patience + 1:
                bounds.add(EARLY_STOPPING)
        for name, splits in self.splits.items():
            train, *rest = splits.items.values()
            others = [pair for split in rest for pair in split]
            own = [trial for trial in trials if trial.dataset == name]
            self._forecast_features(name, own, train, others, found, missing, storage)
        for trial, name in scorings:
            probe, count = probes[_probed(trial)], len(tests[trial.dataset].items[name])
            parts = {"read": count} if isinstance(probe, ClassifierProbe) else {"load": 1, "pair": count}
            found.scorings.append(Job(probe, parts))
        for dataset, name in dict.fromkeys((trial.dataset, name) for trial, name in scorings):
            own = [trial for trial, test in scorings if (trial.dataset, test) == (dataset, name)]
            self._forecast_features(
                f"{dataset} on {name}", own, (), tests[dataset].items[name], found, missing, storage
            )
        found.stages = missing.stages(self.pool)
        found.bounds += sorted(bounds)
        return found

    def _probe(self, trial: Trial, storage: Location) -> AnyProbe:
        runner = replace(self.runner(trial, {}), weights=(), augmentation=None)
        spec, train = self.spec.at(trial.model, trial.point), self.splits[trial.dataset].items["train"]
        if runner.system.features and runner.system.may_fine_tune(spec.fine_tuning):
            self.tuning.look_at(trial.dataset, self.runner(trial, {}), spec.seeds, storage)
        if not self.tuning.fine_tunes(trial, spec.fine_tuning):
            return classifier_probe(runner, train)
        encoder = self.tuning.encoder(spec.fine_tuning, storage)
        pairs = sample_of(train, _TIMED_PAIRS)
        network = FineTuningProbe(encoder, pairs, spec.fine_tuning, spec.resources.cuda_graphs, runner.exact)
        return TunedStackProbe(classifier_probe(runner, train), network) if runner.system.features else network

    def _forecast_features(
        self,
        occasion: str,
        trials: Sequence[Trial],
        train: Sequence[Pair],
        others: Sequence[Pair],
        found: Forecast,
        missing: MissingFeatures,
        storage: Location,
    ) -> None:
        """As `_compute_features` would go about it. `train` is empty for a further test set."""
        runners = [self.runner(trial, {}) for trial in trials]
        if not runners:
            return
        is_cached = missing.add(occasion, [*train, *others], self.extractor.only(needed_of_every_pair(runners)))
        for runner in (runner for runner in runners if runner.augmentation and train):
            if missing.add_asked(f"{occasion}, to augment", partial(runner.augmenter, train, others)):
                (added,) = added_pairs([runner], train, others, reading(storage)).values()
            else:
                added, is_cached = stand_ins(runner, train), False
            is_cached &= missing.add(f"{occasion}, added", added, runner.for_every_pair.without_veto())
        for runner in with_own_band(runners):
            if is_known := is_cached and bool(train):
                began = time.monotonic()
                pairs = in_band(runner, train, others, storage)
                found.driver_seconds += time.monotonic() - began
            else:
                pairs = [
                    as_scored(runner.system.classifier, pair) for pair in [*train, *others, *stand_ins(runner, train)]
                ]
            if (
                not missing.add(f"{occasion}, in a band", pairs, self.extractor.only(COSTLY, custom=False))
                and not is_known
            ):
                found.bounds = [UNKNOWN_BAND]


def _probed(trial: Trial) -> tuple[str, str, str]:
    """Trials that differ only in their seed or their augmentation are timed by one probe."""
    point = {name: value for name, value in trial.point.items() if TUNABLE.section_of[name] != "augment"}
    return trial.model, trial.dataset, point_label(point)
