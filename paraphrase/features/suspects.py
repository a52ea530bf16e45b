"""Recognises empty and looping translations, and stops a translator that gives too many."""

import re
from collections import Counter
from collections.abc import Iterable

from corpora.errors import InputError
from paraphrase.features.steps import AnyStep, Flag, Output, Step

_REPEATED_PHRASE = re.compile(r"(?<!\S)((?:\S+ ){1,8}?)\1{3}")  # up to eight words, four times running
_TOLERATED = 2  # in a handful of texts, one or two slips say little about the translator
_EARLY_SAMPLE = 64


class SuspectTranslator(InputError):
    """Too much of a translator's output is empty or looping."""


def has_words(text: str) -> bool:
    return any(character.isalnum() for character in text)


def loops(translation: str, source: str) -> bool:
    """Whether the translation repeats itself where the source doesn't."""
    return _repeats(translation) and not _repeats(source)


def _repeats(text: str) -> bool:
    return _REPEATED_PHRASE.search(" ".join(re.findall(r"\w+", text.lower())) + " ") is not None


class SuspectCount:
    """Watches the outputs of one step over `total` texts. Only a translator's can be suspect."""

    def __init__(self, step: AnyStep, total: int) -> None:
        self._name = step.maker
        translation = step.translation if isinstance(step, Step) else None
        self._limit = translation.max_suspect_rate if translation else 1.0
        self._settings = "pretrained.translator, translation.source_language and translation.prefix"
        if translation and translation.source_language == "en":
            self._settings = "back_translation.translator and back_translation.prefix"
        self._total = total
        self._flags: Counter[Flag] = Counter()

    @property
    def is_high(self) -> bool:
        """Whether the rate so far is over the limit. Later texts may yet bring it down."""
        return self._flags["empty"] + self._flags["looping"] > self._limit * self._flags.total()

    def add(self, outputs: Iterable[Output]) -> None:
        self._flags.update(output.flag for output in outputs)

    def check(self) -> None:
        """Raises once the limit is certain to be passed, or most of a fair sample is suspect."""
        seen, empty, looping = self._flags.total(), self._flags["empty"], self._flags["looping"]
        suspects = empty + looping
        certain = suspects > max(self._limit * self._total, _TOLERATED) or suspects == self._total
        hopeless = seen >= _EARLY_SAMPLE and suspects > seen / 2
        if self.is_high and (certain or hopeless):
            raise SuspectTranslator(
                f"The translator {self._name} gave {empty} empty and {looping} looping translations of "
                f"{seen} texts, over translation.max_suspect_rate ({self._limit:g}). None of this run's were "
                f"kept. Check {self._settings}."
            )
