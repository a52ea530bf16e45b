"""A step is a pretrained model or a user's function on texts: the unit that is batched, cached and given actors."""

import hashlib
import json
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeVar

from corpora.errors import InputError
from corpora.pretrained import Pretrained
from corpora.user_code import Code
from encoder_kit.precision import InferencePrecision
from paraphrase.settings import Role, TranslationSettings

Kind = Literal["translation", "embedding", "cross-encoding", "alignment", "entailment"]
Flag = Literal["", "empty", "looping", "trimmed"]
Texts = tuple[str, ...]  # one text, or two for the cross-encoder, alignment and entailment
_Item = TypeVar("_Item")

_KINDS: dict[Role, Kind] = {
    "translator": "translation",
    "source_encoder": "embedding",
    "english_encoder": "embedding",
    "cross_encoder": "cross-encoding",
    "nli": "entailment",
    "second_nli": "entailment",
}
_TITLES: dict[Role, str] = {
    "translator": "translation",
    "source_encoder": "source embeddings",
    "english_encoder": "English embeddings",
    "cross_encoder": "cross-encoder scores",
    "nli": "entailment",
    "second_nli": "second opinions",
}
# Raise a kind's number when its outputs change: its cached values are then left unused.
_VERSIONS: dict[Kind, int] = {"translation": 1, "embedding": 1, "cross-encoding": 1, "alignment": 1, "entailment": 1}
# The inputs in a batch on a CPU, and on a GPU. On a CPU larger batches are no faster, and a killed run would lose more.
# A GPU's are divided again by a budget of tokens. Its alignments are few, as every text's states wait in main memory.
_BATCH_SIZES: dict[Kind, tuple[int, int]] = {
    "translation": (32, 256),
    "embedding": (64, 4096),
    "cross-encoding": (32, 2048),
    "alignment": (256, 512),
    "entailment": (64, 2048),
}
_CUSTOM_BATCH = 256

_TOLERATED = 2  # suspect translations: in a handful of texts, one or two slips say little about the translator
_EARLY_SAMPLE = 64


class Output(NamedTuple):
    value: Any  # a translation, a float32 vector or a score
    flag: Flag = ""


Model = Callable[[Sequence[Texts]], list[Output]]


@dataclass(frozen=True)
class Step:
    role: Role
    pretrained: Pretrained
    translation: TranslationSettings | None = None  # only a translator has these
    int8: bool = False  # through CTranslate2, in training and ever after
    aligns: bool = False  # whether an encoder compares pairs token by token, and gives no embeddings
    precision: InferencePrecision = "fp32"  # in torch; TF32, and bf16 for NLI, only where the hardware has it
    # What an encoder reads before each text. With None an embedding has the default prompt, and an alignment nothing.
    prefix: str | None = None

    @property
    def kind(self) -> Kind:
        return "alignment" if self.aligns else _KINDS[self.role]

    @property
    def title(self) -> str:
        return "token alignments" if self.aligns else _TITLES[self.role]

    @property
    def maker(self) -> str:
        return self.pretrained.name

    @property
    def runs_on_torch(self) -> bool:
        return not (self.int8 or (self.translation and self.translation.engine == "ctranslate2"))

    @property
    def identity(self) -> dict[str, Any]:
        """Returns all that decides an output, besides the text."""
        identity = {"kind": self.kind, "version": _VERSIONS[self.kind], "revision": self.pretrained.revision}
        if self.translation:
            identity |= self.translation.model_dump(exclude={"max_suspect_rate"})
        if self.precision != "fp32":
            identity["precision"] = self.precision
        if self.int8:
            identity["int8"] = "ctranslate2"
        if self.prefix is not None:
            identity["prefix"] = self.prefix
        return identity

    @property
    def key(self) -> str:
        return _key(self.identity)

    def check_device(self, device: str) -> None:
        if self.int8 and device != "cpu":
            raise InputError(
                f"The {self.role} {self.pretrained.name} is set to int8, which runs on a CPU only. "
                "Take it out of int8, or use a CPU: resources.gpu=0 in a spec, the device cpu for a saved model."
            )


@dataclass(frozen=True)
class CustomStep:
    """A user's function of a pair's two texts, in their given order."""

    code: Code
    width: int  # numbers for each pair

    @property
    def title(self) -> str:
        return f"the feature {self.code.short_name}"

    @property
    def maker(self) -> str:
        return self.code.name

    @property
    def identity(self) -> dict[str, Any]:
        return {"kind": "own", "code": self.code.digest, "width": self.width}  # stored keys and ids hold "own"

    @property
    def key(self) -> str:
        return _key(self.identity)


AnyStep = Step | CustomStep


def _key(identity: dict[str, Any]) -> str:
    return f"{identity['kind']}-{hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:20]}"


def alignment_width(step: Step) -> int:
    """Returns how many numbers an alignment has: the cosine, and eight for each layer that is read."""
    return 1 + 8 * (1 if step.int8 else 3)


def batch_size(step: Step, device: str) -> int:
    on_a_cpu, on_a_gpu = _BATCH_SIZES[step.kind]
    return on_a_cpu if device == "cpu" else on_a_gpu


def batches_for(step: AnyStep, distinct: Collection[Texts], device: str) -> list[list[Texts]]:
    if isinstance(step, CustomStep):
        return in_batches(longest_first(distinct), _CUSTOM_BATCH)
    ordered = _by_rarer_text(distinct) if step.aligns else longest_first(distinct)
    return in_batches(ordered, batch_size(step, device))


def _by_rarer_text(pairs: Collection[Texts]) -> list[Texts]:
    """Returns the pairs with those of one text together, so that it is encoded once.

    The commoner text of a pair is likelier to be in memory still, so the rarer one decides.
    """
    occurrences = Counter(text for pair in pairs for text in pair)

    def place(pair: Texts) -> tuple[int, str, Texts]:
        rarer = min(pair, key=lambda text: (occurrences[text], -len(text), text))
        return -len(rarer), rarer, pair

    return sorted(pairs, key=place)


def longest_first(distinct: Iterable[Texts]) -> list[Texts]:
    """Returns the inputs by falling length, so that a batch that is too large for memory fails at the start."""
    return sorted(distinct, key=lambda texts: (-sum(map(len, texts)), texts))


def in_batches(items: list[_Item], size: int) -> list[list[_Item]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


class SuspectTranslator(InputError):
    """Too much of a translator's output is empty or looping."""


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
        """Returns whether the rate so far is over the limit. Later texts may yet bring it down."""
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
