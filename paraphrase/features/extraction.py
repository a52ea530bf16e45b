"""Pairs → the paper's five feature representations (its section 2.1), our token alignment, and entailment.

`extract` holds the joins and the arithmetic. Where a step's outputs come from is the caller's choice: models in this
process, a cache, or a pool of actors.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from corpora.values import Pair
from paraphrase.copies import in_ordinary_case
from paraphrase.features.entailment import Ask, doubts, paraphrase_scores
from paraphrase.features.extractor import READS_ENGLISH, ROLE_OF, Extractor, Feature
from paraphrase.features.loading import load_model
from paraphrase.features.steps import AnyStep, Flag, Model, Output, Texts, batches_for
from paraphrase.features.suspects import SuspectCount
from paraphrase.settings import Role

Source = Callable[[AnyStep, list[Texts]], Mapping[Texts, Output]]
Progress = Callable[[str, int, int], None]  # a step's title, inputs done, inputs to compute in all

_COSINE_ROWS = 8192  # pairs at a time, so that memory follows the distinct texts and not the pairs
_MISHAPS: dict[Flag, str] = {
    "empty": "had a sentence with an empty translation, which was kept untranslated",
    "looping": "had a translation that looped or reached its length cap",
    "trimmed": "were longer than the model reads, and were trimmed",
}


@dataclass(frozen=True)
class StepCount:
    role: Role
    model: str
    flags: Counter[Flag]  # of its distinct inputs


@dataclass(frozen=True)
class Features:
    values: dict[Feature, np.ndarray]  # float32, a row for each pair; a score has one column
    counts: tuple[StepCount, ...]
    own: dict[str, np.ndarray] = field(default_factory=dict)  # likewise, by the name of the user's function
    as_typed: bool = False  # as the extractor's

    def matrix(self, features: Sequence[Feature]) -> np.ndarray:
        """These features, followed by the user's."""
        return np.hstack([*(self.values[feature] for feature in features), *self.own.values()])

    @property
    def notes(self) -> list[str]:
        """A sentence for each kind of mishap, to show to the user."""
        return [
            f"{count.model} ({count.role}): {number} of {count.flags.total()} distinct inputs {what}."
            for count in self.counts
            for flag, what in _MISHAPS.items()
            if (number := count.flags[flag])
        ]


FeatureSource = Callable[[Sequence[Pair], Extractor], Features]  # `extract` on some Source


def extract(pairs: Sequence[Pair], extractor: Extractor, source: Source) -> Features:
    """Asks `source` once for each step, for distinct inputs only, and joins its answers to the pairs."""
    if not pairs:
        return Features({feature: np.empty((0, 1), np.float32) for feature in extractor.features}, ())
    original = english = [(pair.text1, pair.text2) for pair in pairs]
    values: dict[Feature, np.ndarray] = {}
    counts = []
    cosines = np.zeros(len(pairs))  # of the source embeddings
    asks: dict[Role, Ask] = {}
    for step in extractor.steps:
        if step.kind == "entailment":
            counts.append(StepCount(step.role, step.pretrained.name, Counter()))
            asks[step.role] = partial(_entailment, source, step, counts[-1].flags)
            continue
        rows = english if step.role in READS_ENGLISH else original
        if step.aligns:
            if not extractor.as_typed:
                rows = [(in_ordinary_case(first), in_ordinary_case(second)) for first, second in rows]
            rows = [(min(row), max(row)) for row in rows]  # so that a pair and its mirror are one input
        in_pairs = step.kind in ("cross-encoding", "alignment")
        asked: Iterable[Texts] = rows if in_pairs else ((text,) for row in rows for text in row)
        distinct = list(dict.fromkeys(asked))
        outputs = source(step, distinct)
        counts.append(StepCount(step.role, step.pretrained.name, Counter(outputs[texts].flag for texts in distinct)))
        if step.kind == "translation":
            english = [(outputs[first,].value, outputs[second,].value) for first, second in rows]
        elif step.kind == "cross-encoding":
            values["cross_encoder"] = np.array([[outputs[row].value] for row in rows], np.float32)
        elif step.aligns:
            values["alignment"] = np.stack([outputs[row].value for row in rows])
        else:
            vectors = np.stack([outputs[texts].value for texts in distinct])  # (texts, width)
            position = {text: index for index, (text,) in enumerate(distinct)}
            sides = np.array([(position[first], position[second]) for first, second in rows])  # (pairs, 2)
            if step.role == "source_encoder" and "entailment" in extractor.features:
                cosines = _cosines_in_ordinary_case(rows, step, source, dict(zip(distinct, vectors, strict=True)))
            for feature in extractor.features:
                if ROLE_OF[feature] == step.role and feature.endswith("_cosine"):
                    values[feature] = _cosines(vectors, sides)
                elif ROLE_OF[feature] == step.role and feature.endswith("_concat"):
                    values[feature] = vectors[sides].reshape(len(sides), -1)
    if "entailment" in extractor.features:
        values["entailment"] = paraphrase_scores(original, cosines, asks["nli"], asks.get("second_nli"))[:, None]
    if "veto" in extractor.features:
        values["veto"] = doubts(original, asks["nli"])[:, None]
    own = {}
    for own_step in extractor.own:
        outputs = source(own_step, list(dict.fromkeys(original)))
        own[own_step.code.short_name] = np.stack([outputs[row].value for row in original])
    return Features(values, tuple(counts), own, extractor.as_typed)


def _entailment(source: Source, step: AnyStep, flags: Counter[Flag], asked: list[Texts]) -> np.ndarray:
    distinct = list(dict.fromkeys(asked))
    outputs = source(step, distinct) if distinct else {}
    flags.update(outputs[texts].flag for texts in distinct)
    return np.array([outputs[texts].value for texts in asked], np.float32).reshape(-1, 2)


def _cosines_in_ordinary_case(
    rows: Sequence[Texts], step: AnyStep, source: Source, known: dict[Texts, np.ndarray]
) -> np.ndarray:
    shown: list[Texts] = [(in_ordinary_case(text),) for row in rows for text in row]
    distinct = list(dict.fromkeys(shown))
    if missing := [texts for texts in distinct if texts not in known]:
        outputs = source(step, missing)
        known |= {texts: outputs[texts].value for texts in missing}
    position = {texts: index for index, texts in enumerate(distinct)}
    sides = np.array([position[texts] for texts in shown]).reshape(-1, 2)
    return _cosines(np.stack([known[texts] for texts in distinct]), sides)[:, 0]


def _cosines(vectors: np.ndarray, sides: np.ndarray) -> np.ndarray:
    units = vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
    chunks = (sides[start : start + _COSINE_ROWS] for start in range(0, len(sides), _COSINE_ROWS))
    return np.concatenate([(units[chunk[:, 0]] * units[chunk[:, 1]]).sum(axis=1, keepdims=True) for chunk in chunks])


class InProcess:
    """A `Source` that runs the models here. Each is loaded when first needed, and kept."""

    def __init__(self, device: str = "cpu", on_progress: Progress | None = None) -> None:
        self._device = device
        self._on_progress = on_progress or (lambda *_: None)
        self._models: dict[str, Model] = {}

    def reporting_to(self, on_progress: Progress) -> "InProcess":
        """Returns a source that shares this one's models."""
        other = InProcess(self._device, on_progress)
        other._models = self._models
        return other

    def __call__(self, step: AnyStep, distinct: list[Texts]) -> dict[Texts, Output]:
        if step.key not in self._models:
            self._models[step.key] = load_model(step, self._device)
        outputs: dict[Texts, Output] = {}
        suspects = SuspectCount(step, len(distinct))
        self._on_progress(step.title, 0, len(distinct))
        for batch in batches_for(step, distinct, self._device):
            answers = self._models[step.key](batch)
            suspects.add(answers)
            suspects.check()
            outputs.update(zip(batch, answers, strict=True))
            self._on_progress(step.title, len(outputs), len(distinct))
        return outputs
