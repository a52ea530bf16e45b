"""Words what a search found: each row's best point, whether augmentation helped, and what to run next."""

import math
import shlex
from collections.abc import Iterator, Sequence
from typing import Any

from jobs.registry import task_of
from jobs.report.comparisons import Differences, verdicts
from jobs.report.findings import ONE_SEED
from jobs.report.search import against_the_best, split_apart
from jobs.results.best import Standing, standings, winners
from jobs.results.files import FINAL_SPEC
from jobs.results.results import row_labels
from jobs.spec.search import Tunable, is_number, point_label, value_text
from jobs.store.experiment import Experiment
from jobs.store.records import TrialRecord

_AUGMENT = "augment"  # the section of a spec
_NEAR_AN_END = 0.1  # of a range
_FINAL_SEEDS = 5


def search_findings(experiment: Experiment, records: Sequence[TrialRecord], differences: Differences) -> Iterator[str]:
    """Yields a paragraph for each row that has a search."""
    best, labels = winners(records), row_labels(records)
    for row, points in standings(records).items():
        if row not in best:
            yield f"The search for {labels[row]} has no best point, as none has finished on every data set and seed."
            continue
        part = experiment.parts()[points[0].records[0].trial.variant]
        finished = sum(standing.status == "finished" for standing in points)
        count = f"{finished} of {len(points)}" if finished < len(points) else f"all {finished}"
        said = [f"The best point for {labels[row]} by validation is {point_label(best[row].point)} ({count} finished)."]
        if ties := sum(standing.score == best[row].score for standing in points) - 1:
            said.append(f"It ties on validation with {ties} more, and is named as it was tried first.")
        if tunable := task_of(part).tunable(part.spec):
            said += _about_augmentation(part, tunable, points, best[row], differences)
            said.append(_about_edges(part, tunable, best[row]))
        yield " ".join(filter(None, said))


def _about_augmentation(
    part: Experiment, tunable: Tunable, points: Sequence[Standing], best: Standing, differences: Differences
) -> Iterator[str]:
    """Sets the best point with augmentation against the best without. One of the two is the best of all."""
    names = [name for name, section in tunable.section_of.items() if section == _AUGMENT]
    if not any(name in best.point for name in names):
        return
    fixed = {**part.spec[_AUGMENT], **part.spec["per_model"].get(best.records[0].trial.base_model, {})}

    def augments(standing: Standing) -> bool:
        return any((fixed | standing.point).get(name) for name in names)

    others = [standing for standing in points if augments(standing) != augments(best)]
    if not (scored := [standing for standing in others if standing.score is not None]):
        kind = "without" if augments(best) else "with"
        yield f"Whether augmentation helps is not known, as no point {kind} it {'finished' if others else 'was tried'}."
        if augments(best) and not others:
            in_use = [name for name in names if (fixed | best.point).get(name)]
            yield f"To find out, add a point with no {' and no '.join(in_use)}."
        return
    rival = max(scored, key=lambda standing: standing.score or 0.0)
    split = split_apart(part, points)
    tested = verdicts(against_the_best(differences, points, split)) if split else []
    verdict = next((one for one in tested if one.comparison.second == point_label(rival.point)), None)
    if not verdict:
        cause = "its predictions can't be compared" if split else "all scored data took part in choosing the point"
        yield f"Whether augmentation helps is not tested, as {cause}."
        return
    augmented, plain = (point_label(one.point) for one in ((best, rival) if augments(best) else (rival, best)))
    outcomes = {"better": "helped", "worse": "did harm", None: "made no difference that the test supports"}
    yield (
        f"Augmentation {outcomes[verdict.standing_of(augmented)]}: {augmented} against none ({plain}) "
        f"in {split} {verdict.comparison.measure.heading} is {verdict.evidence_for(augmented)}."
    )
    if verdict.comparison.difference.single_seed:
        yield ONE_SEED


def _about_edges(part: Experiment, tunable: Tunable, best: Standing) -> str:
    edges, has_numbers = [], False
    for name, value in best.point.items():
        space = part.search[name]
        values = space if isinstance(space, list) else [space["low"], space["high"]]
        numbers = [one for one in values if is_number(one)]
        if len(numbers) < 2 or not is_number(value):
            continue
        has_numbers = True
        scale = math.log if isinstance(space, dict) and space.get("log") else float
        low, high = min(numbers), max(numbers)
        place = (scale(value) - scale(low)) / (scale(high) - scale(low))
        near = 0.0 if isinstance(space, list) else _NEAR_AN_END
        if place <= near and low != 0 and _goes_on(tunable, name, low, -1):
            edges.append(f"{name} below {value_text(low)}")
        if place >= 1 - near and _goes_on(tunable, name, high, 1):
            edges.append(f"{name} above {value_text(high)}")
    if edges:
        return f"The point is at the edge of the range, so a better one may lie beyond: try {' and '.join(edges)}."
    return "The point is at no edge beyond which the range could be widened." if has_numbers else ""


def _goes_on(tunable: Tunable, name: str, end: Any, direction: int) -> bool:
    """Returns whether the setting takes a value just beyond `end`."""
    beyond = (end + direction, end + direction * abs(end) / 100)  # the first for a setting of whole numbers
    return any(not list(tunable.faults([(name, value)])) for value in beyond)


def next_step(experiment: Experiment, records: Sequence[TrialRecord]) -> tuple[str, str]:
    """Returns a sentence on what to do after a search, and the command if it has one. Both are empty outside one."""
    if not standings(records):
        return "", ""
    if any(record.status == "unfinished" for record in records):
        return "The search is unfinished. Next, run the same command again.", ""
    if not winners(records):
        return "Next, mend the failures under Notes, and run the same command again.", ""
    seeds = list(dict.fromkeys(record.trial.seed for record in records if record.trial.seed is not None))
    unused = [seed for seed in range(_FINAL_SEEDS + len(seeds)) if seed not in seeds]
    seeds += unused[: max(0, _FINAL_SEEDS - len(seeds))]
    overrides, how = [f"seeds={seeds}"], f"with {len(seeds)} seeds"
    limits = {split: most for split, most in experiment.spec.get("limit", {}).items() if most}
    kept = f"test: {limits.pop('test')}" if "test" in limits and experiment.spec.get("answers") else ""
    if limits and not experiment.variants:  # a variant's limit may be its point
        data = "all the data but the test items that were not answered" if kept else "all the data"
        overrides, how = [*overrides, f"limit={{{kept}}}"], f"{how} and {data}"
    elif any(any(own.get("limit", {}).values()) for own in experiment.variants.values()):
        how += ", still on the part of the data that `limit` leaves each row"
    final = str(experiment.folder / FINAL_SPEC)
    if experiment.storage.is_remote:
        how, final = f"{how}, after copying {final} here", FINAL_SPEC
    return f"Next, for final figures, run the best settings {how}:", shlex.join(["sentlab", "run", final, *overrides])
