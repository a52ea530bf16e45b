"""Turns pairs into the paper's five feature representations (its section 2.1), our token alignment, and entailment.

`extract` holds the joins and the arithmetic. Where a step's outputs come from is the caller's choice: models in this
process, a cache, or a pool of actors.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from corpora.errors import InputError, SentlabError
from corpora.user_code import Code
from corpora.values import Pair
from paraphrase.copies import in_ordinary_case
from paraphrase.features.entailment import Ask, doubts, paraphrase_scores
from paraphrase.features.extractor import READS_ENGLISH, ROLE_OF, Extractor, Feature
from paraphrase.features.steps import AnyStep, CustomStep, Flag, Model, Output, Step, SuspectCount, Texts, batches_for
from paraphrase.settings import Role

_COSINE_ROWS = 8192  # pairs at a time, so that memory follows the distinct texts and not the pairs
_MISHAPS: dict[Flag, str] = {
    "empty": "had a sentence with an empty translation, which was kept untranslated",
    "looping": "had a translation that looped or reached its length cap",
    "trimmed": "were longer than the model reads, and were trimmed",
}
_MADE_UP: list[Texts] = [
    ("El gato come pan en la cocina.", "En la cocina, el gato come pan."),
    ("Ana bought 2 red apples today.", "It did not rain in Lima."),
    ("The shop opens at nine.", "The shop opens at nine."),
]


Source = Callable[[AnyStep, list[Texts]], Mapping[Texts, Output]]
Progress = Callable[[str, int, int], None]  # a step's title, inputs done, inputs to compute in all


@dataclass(frozen=True)
class StepCount:
    role: Role
    model: str
    flags: Counter[Flag]  # of its distinct inputs


@dataclass(frozen=True)
class Features:
    values: dict[Feature, np.ndarray]  # float32, a row for each pair; a score has one column
    counts: tuple[StepCount, ...]
    custom: dict[str, np.ndarray] = field(default_factory=dict)  # likewise, by the name of the user's function
    as_typed: bool = False  # as the extractor's

    def matrix(self, features: Sequence[Feature]) -> np.ndarray:
        """Returns the columns of these features, followed by the user's."""
        return np.hstack([*(self.values[feature] for feature in features), *self.custom.values()])

    @property
    def notes(self) -> list[str]:
        """Returns a sentence for each kind of mishap, to show to the user."""
        return [
            f"{count.model} ({count.role}): {number} of {count.flags.total()} distinct inputs {what}."
            for count in self.counts
            for flag, what in _MISHAPS.items()
            if (number := count.flags[flag])
        ]


FeatureSource = Callable[[Sequence[Pair], Extractor], Features]  # `extract` on some Source


def extract(pairs: Sequence[Pair], extractor: Extractor, source: Source) -> Features:
    """Returns the pairs' features. It asks `source` for distinct inputs only, and joins the answers to the pairs."""
    if not pairs:
        return Features({feature: np.empty((0, 1), np.float32) for feature in extractor.features}, ())
    counts = {step: StepCount(step.role, step.pretrained.name, Counter()) for step in extractor.steps}

    def ask(step: Step, inputs: Sequence[Texts]) -> list[Any]:
        distinct = list(dict.fromkeys(inputs))
        outputs = source(step, distinct) if distinct else {}
        counts[step].flags.update(outputs[texts].flag for texts in distinct)
        return [outputs[texts].value for texts in inputs]

    def ask_nli(step: Step, inputs: list[Texts]) -> np.ndarray:
        return np.array(ask(step, inputs), np.float32).reshape(-1, 2)

    original: list[Texts] = [(pair.text1, pair.text2) for pair in pairs]
    english = original
    values: dict[Feature, np.ndarray] = {}
    nli: dict[Role, Ask] = {}
    cosines = np.zeros(len(pairs))  # of the source embeddings, for the feature `entailment`
    for step in extractor.steps:
        rows = english if step.role in READS_ENGLISH else original
        if step.kind == "entailment":
            nli[step.role] = partial(ask_nli, step)
        elif step.kind == "translation":
            translations = ask(step, [(text,) for row in rows for text in row])
            english = list(zip(translations[::2], translations[1::2], strict=True))
        elif step.kind == "cross-encoding":
            values["cross_encoder"] = np.array(ask(step, rows), np.float32)[:, None]
        elif step.kind == "alignment":
            shown = rows if extractor.as_typed else _in_ordinary_case(rows)
            values["alignment"] = np.stack(ask(step, [tuple(sorted(row)) for row in shown]))  # a mirror is one input
        else:
            texts, sides = _distinct_texts(rows)
            vectors = np.stack(ask(step, texts))  # (texts, width)
            if step.role == "source_encoder" and "entailment" in extractor.features:
                cosines = _cosines_in_ordinary_case(rows, step, source, dict(zip(texts, vectors, strict=True)))
            for feature in extractor.features:
                if ROLE_OF[feature] == step.role and feature.endswith("_cosine"):
                    values[feature] = _cosines(vectors, sides)
                elif ROLE_OF[feature] == step.role and feature.endswith("_concat"):
                    values[feature] = vectors[sides].reshape(len(sides), -1)
    if "entailment" in extractor.features:
        values["entailment"] = paraphrase_scores(original, cosines, nli["nli"], nli.get("second_nli"))[:, None]
    if "veto" in extractor.features:
        values["veto"] = doubts(original, nli["nli"])[:, None]
    custom = {}
    for function in extractor.custom:
        outputs = source(function, list(dict.fromkeys(original)))
        custom[function.code.short_name] = np.stack([outputs[row].value for row in original])
    return Features(values, tuple(counts.values()), custom, extractor.as_typed)


def _in_ordinary_case(rows: Sequence[Texts]) -> list[Texts]:
    return [tuple(map(in_ordinary_case, row)) for row in rows]


def _distinct_texts(rows: Sequence[Texts]) -> tuple[list[Texts], np.ndarray]:
    """Returns each text once, as an input, and the indices of each pair's two among them, (pairs, 2)."""
    indices: dict[Texts, int] = {}
    sides = np.array([[indices.setdefault((text,), len(indices)) for text in row] for row in rows])
    return list(indices), sides


def _cosines_in_ordinary_case(
    rows: Sequence[Texts], step: Step, source: Source, known: dict[Texts, np.ndarray]
) -> np.ndarray:
    texts, sides = _distinct_texts(_in_ordinary_case(rows))
    if missing := [text for text in texts if text not in known]:
        outputs = source(step, missing)
        known |= {text: outputs[text].value for text in missing}
    return _cosines(np.stack([known[text] for text in texts]), sides)[:, 0]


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


def remembering(source: Source, *, pairs: bool = True) -> Source:
    """Returns a source that computes each input once over all calls. Without `pairs`, it keeps only single texts."""
    by_step: dict[str, dict[Texts, Output]] = defaultdict(dict)

    def remembered(step: AnyStep, inputs: list[Texts]) -> Mapping[Texts, Output]:
        if not pairs and inputs and len(inputs[0]) > 1:
            return source(step, inputs)
        known = by_step[step.key]
        if missing := [texts for texts in inputs if texts not in known]:
            known.update(source(step, missing))
        return known

    return remembered


def load_model(step: AnyStep, device: str) -> Model:
    if isinstance(step, CustomStep):
        return partial(_custom_outputs, step)
    step.check_device(device)
    with loading(step, device):
        if not step.translation:
            from paraphrase.features.encoders import load_encoder

            return load_encoder(step, device)
        from encoder_kit.loading import quiet
        from paraphrase.features.translation import Translator

        with quiet(warns=True):
            return Translator(step, device)


@contextmanager
def loading(step: Step, device: str) -> Iterator[None]:
    try:
        yield
    except (SentlabError, MemoryError):
        raise
    except Exception as error:  # the loaders have no common exception for a wrong or damaged model
        raise InputError(f"Cannot load {step.pretrained.name} as the {step.role} on {device}: {error}") from error


class TextPair(NamedTuple):
    """All that a user's function sees of a pair. With the label or the id, it could give the answer away."""

    text1: str
    text2: str


def custom_step(code: Code) -> CustomStep:
    """Returns the step of a user's function. It is tried on made-up pairs, so that a mistake shows before any work."""
    step = CustomStep(code, width=_numbers(code, _MADE_UP).shape[1])
    _custom_outputs(step, _MADE_UP[:1])  # a last batch may be this small
    return step


def _custom_outputs(step: CustomStep, inputs: Sequence[Texts]) -> list[Output]:
    numbers = _numbers(step.code, inputs)
    if numbers.shape[1] != step.width:
        raise InputError(
            f"{step.code.defined_at} must give equally many numbers for every pair, "
            f"and gave {step.width} for some and {numbers.shape[1]} for others."
        )
    return [Output(row) for row in numbers]


def _numbers(code: Code, inputs: Sequence[Texts]) -> np.ndarray:
    """Returns the function's answer as (inputs, width) in float32, or raises if it is anything else."""

    def fault(text: str) -> InputError:
        return InputError(f"{code.defined_at} {text}.")

    if not callable(function := code.load()):
        raise fault("must be a function that takes a list of pairs")
    with code.calling():
        answer = function([TextPair(*texts) for texts in inputs])
    shown = " ".join(repr(answer).split())[:80]
    try:
        given = np.asarray(answer)
    except (ValueError, TypeError, RuntimeError) as error:  # rows of unequal length, or tensors on a GPU
        raise fault(f"must return plain numbers, equally many for each pair, and gave {shown}") from error
    if given.dtype.kind not in "biuf" or given.ndim not in (1, 2) or 0 in given.shape[1:]:
        raise fault(f"must return a list with a number or a row of numbers for each pair, and gave {shown}")
    if len(given) != len(inputs):
        raise fault(f"must give one answer for each pair, and gave {len(given)} for {len(inputs)}")
    with np.errstate(over="ignore"):
        numbers = given.astype(np.float32).reshape(len(inputs), -1)
    if len(unfit := np.argwhere(~np.isfinite(numbers))):
        row, column = unfit[0]
        raise fault(f"must return finite numbers, and gave {numbers[row, column]} for the pair {inputs[row]!r:.120}")
    return numbers
