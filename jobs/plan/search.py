"""Decides which trials a search has by now, and how far each may go, by Optuna's proposals and successive halving.

All of it follows from the stored scores and the list of proposals, and none from the order in which trials ended.
So a search that was killed goes on exactly as it would have.
"""

import math
import random
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

from jobs.spec.search import Point, Range, SearchSpec
from jobs.store.experiment import Experiment
from jobs.store.job_files import JobFiles, Pause
from jobs.store.location import Location
from jobs.store.records import TrialRecord, mean_score
from jobs.store.trials import Trial, trial_id

_FORMAT = 1

_RANDOM_POINTS = 4  # before the sampler has scores to learn from
_DIGITS = 3  # significant ones: a point should be easy to read and to type
_TRIES = 200  # to find a point that is new


@dataclass(frozen=True)
class Tried:
    point: Point
    score: float | None  # None: a trial failed
    pruned_at: int | None = None  # which comparison it lost, from 0; the score is then that one's


@dataclass
class _Candidate:
    """A point of one model, with a trial for each data set and seed."""

    records: list[TrialRecord]
    failed: bool
    rung: int = 0  # the comparison that it waits for, or lost
    pruned_score: float | None = None


class Search:
    def __init__(
        self, spec: SearchSpec, experiment: Experiment, trials_at: Callable[[str, Point], list[Trial]]
    ) -> None:
        """`trials_at` gives a model's trials at a point, by data set and then by seed."""
        self._spec, self._experiment, self._trials_at = spec, experiment, trials_at
        self._models: list[str] = experiment.spec["models"]
        corners = spec.corners()
        self._files: dict[str, Location] = {}
        self._batches = {model: [corners] for model in self._models}
        if spec.points:
            for model in self._models:
                file = experiment.folder / "proposals" / f"{self._identity(model, corners[0])}.json"
                self._files[model] = file
                self._batches[model] = file.read_json(_FORMAT)["batches"] if file.exists() else []
        self._rungs = self._rung_steps(corners)

    def _identity(self, model: str, corner: Point) -> str:
        """Returns what proposals depend on. Not the seeds or the budget, so that adding to either keeps the points."""
        trials = self._trials_at(model, corner)
        problems = sorted({trial.problem for trial in trials})
        space = self._spec.model_dump(mode="json", exclude={"points", "batch", "prune"}, exclude_none=True)
        variant = {"variant": trials[0].variant} if trials[0].variant else {}
        return trial_id({"problems": problems, "space": space, **variant})

    def _rung_steps(self, corners: Sequence[Point]) -> dict[str, list[int]]:
        """Returns by data set the steps at which points are compared, equally many for each."""
        if not (prune := self._spec.prune):
            return {}
        schedules = defaultdict(list)
        for trial in (trial for corner in corners for trial in self._trials_at(self._models[0], corner)):
            schedules[trial.dataset].append(trial.steps)
        # An untrained point has no steps, and has finished by any rung.
        shortest = {name: min(filter(None, steps), default=0) for name, steps in schedules.items()}
        return {name: prune.steps or [max(1, steps // 4), max(2, steps // 2)] for name, steps in shortest.items()}

    def trials(self, failed: Collection[str]) -> list[Trial]:
        """Returns all trials so far, with a new batch for each model whose points have all come to an end.

        `failed` has the ids of those that failed in this run. Earlier failures are tried again.
        """
        return [trial for model in self._models for trial in self._advance(model, failed)]

    def save(self) -> None:
        for model, file in self._files.items():
            file.write_json({"batches": self._batches[model]}, _FORMAT)

    def _advance(self, model: str, failed: Collection[str]) -> list[Trial]:
        batches, budget = self._batches[model], self._spec.points or math.inf
        candidates: list[_Candidate] = []
        rivals: list[list[float]] = [[] for _ in next(iter(self._rungs.values()), ())]  # the scores at each rung
        settled, number = True, 0
        while (left := budget - len(candidates)) > 0:
            if number == len(batches):
                hopeless = candidates and all(candidate.failed for candidate in candidates)
                if hopeless or not (settled and self._spec.points):
                    break
                count = int(min(self._spec.batch, left))
                tried = list(map(_tried, candidates))
                if not (points := propose(self._spec.space, tried, count, self._spec.sampler_seed)):
                    break
                batches.append(points)
            batch = self._read(model, batches[number][: int(min(left, len(batches[number])))], failed)
            if settled:  # later batches are judged against earlier ones, so they wait at the first rung
                self._halve(batch, rivals)
            settled = settled and all(self._has_ended(candidate, failed) for candidate in batch)
            candidates += batch
            number += 1
        return [trial for candidate in candidates for trial in self._bounded(candidate)]

    def _read(self, model: str, points: Sequence[Point], failed: Collection[str]) -> list[_Candidate]:
        def read(point: Point) -> _Candidate:
            records = [self._experiment.record(trial) for trial in self._trials_at(model, point)]
            return _Candidate(records, any(record.trial.id in failed and not record.result for record in records))

        with ThreadPoolExecutor(16) as readers:
            return list(readers.map(read, points))

    def _halve(self, batch: Sequence[_Candidate], rivals: list[list[float]]) -> None:
        """Moves each candidate on to the rung that it waits for or loses. Adds the batch's scores to `rivals`."""
        alive = list(batch)
        for rung, earlier in enumerate(rivals):
            assert self._spec.prune
            scores = []
            for candidate in alive:
                seeds = [self._score(record, rung) for record in candidate.records]
                known = [score for score in seeds if score is not None]
                if len(known) == len(seeds):
                    scores.append((fmean(known), candidate))
                elif any(score is None and own.result for score, own in zip(seeds, candidate.records, strict=True)):
                    # Finished in another experiment, and with no score from that step. The point runs to its end.
                    candidate.rung = len(rivals)
                elif not candidate.failed:
                    return
            earlier += [score for score, _ in scores]
            if not scores:
                return
            cut = sorted(earlier, reverse=True)[math.ceil(self._spec.prune.keep * len(earlier) - 1e-9) - 1]
            alive = []
            for score, candidate in scores:
                if score >= cut:
                    candidate.rung += 1
                    alive.append(candidate)
                else:
                    candidate.pruned_score = score

    def _score(self, record: TrialRecord, rung: int) -> float | None:
        step = self._rungs[record.trial.dataset][rung]
        if record.result and record.steps <= step:
            return record.score
        pause = self._pause(record.trial, step)
        return pause.score if pause else None

    def _pause(self, trial: Trial, step: int) -> Pause | None:
        return JobFiles(self._experiment.storage, trial.id).pause(step, self._experiment.primary_metric)

    def _has_ended(self, candidate: _Candidate, failed: Collection[str]) -> bool:
        return all(
            record.result or trial.pruned or trial.id in failed
            for trial, record in zip(self._bounded(candidate), candidate.records, strict=True)
        )

    def _bounded(self, candidate: _Candidate) -> list[Trial]:
        trials = []
        for record in candidate.records:
            trial, steps = record.trial, self._rungs.get(record.trial.dataset, [])
            if not record.result and candidate.rung < len(steps):
                stop = steps[candidate.rung]
                # A point with a failed trial can't win, so its other trials go no further than they are.
                lost = candidate.pruned_score is not None or candidate.failed
                trial = replace(trial, stop=stop, pruned=lost and bool(self._pause(trial, stop)))
            trials.append(trial)
        return trials


def _tried(candidate: _Candidate) -> Tried:
    point = candidate.records[0].trial.point
    if candidate.pruned_score is not None:
        return Tried(point, candidate.pruned_score, candidate.rung)
    is_finished = all(record.result for record in candidate.records)
    return Tried(point, mean_score(candidate.records) if is_finished else None)


def propose(space: Mapping[str, list[Any] | Range], tried: Sequence[Tried], count: int, seed: int) -> list[Point]:
    """Returns up to `count` new points: fewer if the space has run out of them.

    Tune's wrapper of Optuna scores single trials, and forgets on a restore what was pruned. So the study is built anew
    for each batch, from what the storage holds.
    """
    import optuna
    from optuna.trial import TrialState, create_trial

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    distributions = {name: _distribution(values) for name, values in space.items()}
    rng = random.Random(f"search {seed} {len(tried)}")
    sampler = optuna.samplers.TPESampler(n_startup_trials=_RANDOM_POINTS, seed=rng.getrandbits(32))
    study = optuna.create_study(direction="maximize", sampler=sampler)
    for past in tried:
        if past.score is None:  # as the worst of all, or the sampler would return to where training diverges
            outcome: dict[str, Any] = {"state": TrialState.PRUNED}
        elif past.pruned_at is None:
            outcome = {"value": past.score}
        else:
            outcome = {"state": TrialState.PRUNED, "intermediate_values": {past.pruned_at: past.score}}
        study.add_trial(create_trial(params=past.point, distributions=distributions, **outcome))

    known = [past.point for past in tried]
    for _ in range(count):
        for attempt in range(_TRIES):
            if attempt == _TRIES // 10:  # in a small space, the sampler keeps asking for its favourites
                study.sampler = optuna.samplers.RandomSampler(rng.getrandbits(32))
            asked = study.ask(distributions)
            point = {name: _rounded(asked.params[name], values) for name, values in space.items()}
            if point not in known:
                known.append(point)
                break
            study.tell(asked, state=TrialState.FAIL)
        else:
            break
    return known[len(tried) :]


def _distribution(values: list[Any] | Range) -> Any:
    from optuna import distributions

    if not isinstance(values, Range):
        return distributions.CategoricalDistribution(values)
    if values.whole:
        return distributions.IntDistribution(int(values.low), int(values.high), log=values.log)
    return distributions.FloatDistribution(values.low, values.high, log=values.log)


def _rounded(value: Any, values: list[Any] | Range) -> Any:
    if not isinstance(values, Range) or values.whole:
        return value
    scale = min(value, values.high - values.low) if values.log else values.high - values.low
    return min(max(round(value, _DIGITS - 1 - math.floor(math.log10(scale))), values.low), values.high)
