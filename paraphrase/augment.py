"""Makes more training pairs from the given ones: swaps, round trips, transitive pairs and hard negatives."""

import hashlib
import json
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from corpora.errors import InputError
from corpora.pretrained import Pretrained, read_config
from corpora.text import normalise
from corpora.values import Pair
from paraphrase.features.extraction import Source
from paraphrase.features.extractor import LANGUAGES, PROMPTED, Compute, encoder_prefix, translator_step
from paraphrase.features.steps import Step, Texts
from paraphrase.settings import AugmentSettings, BackTranslationSettings, PretrainedNames, TranslationSettings

_VERSION = 1  # raise this when other pairs are added: augmented trials then run again
_MOST_CHAINS = 2_000_000  # each takes about 400 bytes

_NEIGHBOURS = 32  # of each text
_BLOCK = 4_000_000  # similarities in memory at once
# Unit vectors are rounded to whole numbers on this scale, whose products float32 sums exactly. So the machine that
# computes the added pairs' features finds the same neighbours as the one that trains on them.
_SCALE = 2048


class Added(NamedTuple):
    text1: str
    text2: str
    label: int
    kind: str  # the name of its setting
    sources: tuple[int, ...]  # the rows of the given pairs that it was made from

    @property
    def pair(self) -> Pair:
        return Pair(self.kind, self.text1, self.text2, self.label)

    def weight(self, weights: np.ndarray | None) -> float:
        """Returns the mean weight of its sources, given the weights of all given pairs."""
        return 1.0 if weights is None else fmean(weights[row] for row in self.sources)


def _either_way(first: str, second: str) -> tuple[str, str]:
    """Returns a key that is the same for a pair and its mirror."""
    return (first, second) if first <= second else (second, first)


@dataclass(frozen=True)
class Augmentation:
    """The percentages, and the pretrained models that they need."""

    settings: AugmentSettings
    # By role: the translators in the order of the round trip, and the `source_encoder` that finds hard negatives
    steps: dict[str, Step]

    @property
    def identity(self) -> dict[str, Any]:
        """Returns all that decides the added pairs, besides the data and the seed."""
        return {"version": _VERSION, **self.settings.in_use, "steps": [step.identity for step in self.steps.values()]}

    @property
    def params(self) -> dict[str, Any]:
        """Returns the settings that a trial's result lists."""
        translations = {role: step.translation.model_dump() for role, step in self.steps.items() if step.translation}
        return {"augment": self.settings.in_use, "round_trip": translations}


def resolve_augmentation(
    settings: AugmentSettings,
    names: PretrainedNames,
    translation: TranslationSettings,
    back: BackTranslationSettings,
    find: Callable[[str], Pretrained],
    compute: Compute,
    on_note: Callable[[str], object],
) -> Augmentation | None:
    """Returns the settings with the models that their percentages need, or None while every percentage is 0."""

    def model(kind: str, key: str, name: str) -> Pretrained:
        try:
            return find(name)
        except InputError as error:
            raise InputError(f"augment.{kind} needs {key}: {error}") from error

    steps = {}
    if settings.round_trip:
        is_english = translation.source_language == "en"
        language = back.pivot if is_english else translation.source_language
        key = "back_translation.pivot" if is_english else "translation.source_language"
        to_english = model("round_trip", "pretrained.translator", names.translator)
        from_english = model("round_trip", "back_translation.translator", back.translator)
        _check_direction(to_english, "pretrained.translator", (language, "en"), key)
        _check_direction(from_english, "back_translation.translator", ("en", language), key)
        there = translation.model_copy(update={"source_language": language})
        home = translation.model_copy(update={"source_language": "en", "prefix": _prefix(from_english, back, language)})
        steps["translator"] = translator_step(to_english, there, compute, on_note)
        steps["back_translator"] = translator_step(from_english, home, compute, on_note)
        if is_english:
            steps = dict(reversed(steps.items()))
    if settings.hard_negatives:
        encoder = model("hard_negatives", "pretrained.source_encoder", names.source_encoder)
        steps["source_encoder"] = Step("source_encoder", encoder, prefix=encoder_prefix(encoder, names.source_prefix))
    return Augmentation(settings, steps) if settings.in_use else None


def _check_direction(model: Pretrained, name: str, wanted: tuple[str, str], language_key: str) -> None:
    family = read_config(model).get("model_type")
    if family in PROMPTED:
        return
    if family != "marian":
        raise InputError(f"{name} must be a Marian or T5 model, and {model.name} is '{family}'.")
    tokenizer = read_config(model, "tokenizer_config.json")
    found = (tokenizer.get("source_lang") or "", tokenizer.get("target_lang") or "")
    # Models for several languages give a group's name here, and newer ones a three-letter code.
    if any(len(has) == len(needs) == 2 and has != needs for has, needs in zip(found, wanted, strict=True)):
        raise InputError(
            f"{model.name} translates from '{found[0]}' to '{found[1]}', but augment.round_trip needs {name} to go "
            f"from '{wanted[0]}' to '{wanted[1]}'. Change that or {language_key}."
        )


def _prefix(model: Pretrained, settings: BackTranslationSettings, language: str) -> str:
    if settings.prefix is not None or read_config(model).get("model_type") not in PROMPTED:
        return settings.prefix or ""
    if language not in LANGUAGES:
        raise InputError(
            f"{model.name} needs an instruction, and there is no default for the language '{language}'. "
            "Set back_translation.prefix, such as 'Translate English to Spanish: '."
        )
    return f"Translate English to {LANGUAGES[language]}: "


class Augmenter:
    """Gives the pairs to add to any fit. Building one asks `source` for all the translations and embeddings."""

    def __init__(
        self, augmentation: Augmentation, pairs: Sequence[Pair], seed: int, source: Source, unseen: Iterable[Pair] = ()
    ) -> None:
        """`unseen` has the pairs of dev and test, which no added pair may equal. Their labels are not read."""
        self._settings, self._pairs = augmentation.settings, pairs
        self._keys = [_either_way(pair.text1, pair.text2) for pair in pairs]
        self._unseen = {_either_way(pair.text1, pair.text2) for pair in unseen}
        self._swapped = list(_swapped(pairs, self._settings.swap, seed))
        self._reworded = list(_reworded(pairs, augmentation, seed, source))
        self._chains = _Chains(pairs, seed) if self._settings.transitive else None
        self._neighbours = None
        if encoder := augmentation.steps.get("source_encoder"):
            texts: list[Texts] = [(text,) for text in dict.fromkeys(text for key in self._keys for text in key)]
            embeddings = {text: output.value for (text,), output in source(encoder, texts).items()}
            self._neighbours = _Neighbours(pairs, embeddings, seed)

    def added(self, rows: np.ndarray) -> list[Added]:
        """Returns the pairs to add to these rows. All other rows count as held out, and can only bar a pair."""
        in_training = np.zeros(len(self._pairs), bool)
        in_training[rows] = True
        held_out = np.flatnonzero(~in_training).tolist()
        barred_pairs = self._unseen | {self._keys[row] for row in held_out}
        # A translation may happen to equal a sentence that a grouped fold holds out.
        barred_texts = {text for row in held_out for text in self._keys[row]}
        barred_texts -= {text for row in rows.tolist() for text in self._keys[row]}
        known = {(self._pairs[row].text1, self._pairs[row].text2) for row in rows.tolist()}

        def admitted(candidates: Iterable[Added]) -> Iterator[Added]:
            for candidate in candidates:
                first, second = candidate.text1, candidate.text2
                if first in barred_texts or second in barred_texts or _either_way(first, second) in barred_pairs:
                    continue
                is_mirror = (second, first) in known and candidate.kind != "swap"
                if first != second and (first, second) not in known and not is_mirror:
                    known.add((first, second))
                    yield candidate

        def count(percentage: float) -> int:
            return round(percentage * len(rows) / 100)

        added = list(admitted(one for one in (*self._swapped, *self._reworded) if in_training[one.sources[0]]))
        if self._chains:
            added += islice(admitted(self._chains.implied(in_training)), count(self._settings.transitive))
        if self._neighbours:
            added += islice(admitted(self._neighbours.negatives(in_training)), count(self._settings.hard_negatives))
        return added

    def training_pairs(self, rows: np.ndarray, weights: np.ndarray | None) -> tuple[list[Pair], np.ndarray | None]:
        """Returns the pairs at `rows` and then the added ones, with their weights. `weights` has all given pairs'."""
        added = self.added(rows)
        pairs = [*(self._pairs[row] for row in rows), *(one.pair for one in added)]
        return pairs, None if weights is None else np.array([*weights[rows], *(one.weight(weights) for one in added)])

    def counts(self, rows: np.ndarray) -> dict[str, int]:
        """Returns how many pairs each kind that is in use adds to a fit."""
        found = Counter(one.kind for one in self.added(rows))
        return {kind: found[kind] for kind in self._settings.in_use}

    def notes(self, rows: np.ndarray) -> list[str]:
        """Returns a note on each kind that adds under half of what was asked to the saved model's `rows`."""
        return [
            f"augment.{kind} adds {count} pairs, where it asks for {asked}. The training pairs give no more new ones."
            for kind, count in self.counts(rows).items()
            if count < (asked := round(self._settings.in_use[kind] * len(rows) / 100)) / 2
        ]


def _swapped(pairs: Sequence[Pair], percentage: float, seed: int) -> Iterator[Added]:
    for row, pair in enumerate(pairs):
        if draw(seed, "swap", pair.text1, pair.text2) < percentage / 100:
            yield Added(pair.text2, pair.text1, int(pair.label == 1), "swap", (row,))


def _reworded(pairs: Sequence[Pair], augmentation: Augmentation, seed: int, source: Source) -> Iterator[Added]:
    """Yields pairs with one text reworded. A pair has two texts, so that 200% takes all."""
    chosen = [
        (row, text)
        for row, pair in enumerate(pairs)
        for text in (pair.text1, pair.text2)
        if draw(seed, "round_trip", pair.text1, pair.text2, text) < augmentation.settings.round_trip / 200
    ]
    trip = [step for step in augmentation.steps.values() if step.role == "translator"]
    new = _round_trips([text for _, text in chosen], trip, source)
    for row, text in chosen:
        if text in new:
            pair = pairs[row]
            first, second = (new[text], pair.text2) if text == pair.text1 else (pair.text1, new[text])
            yield Added(first, second, int(pair.label == 1), "round_trip", (row,))


def draw(seed: int, *about: str) -> float:
    """Returns a number from 0 up to 1 that depends only on the arguments.

    It is the same in every fold and at every percentage, so those share most of their added pairs, and their features.
    """
    digest = hashlib.blake2b(json.dumps([seed, *about]).encode(), digest_size=6).digest()
    return int.from_bytes(digest, "big") / 2**48


def _round_trips(texts: Collection[str], trip: Sequence[Step], source: Source) -> dict[str, str]:
    """Returns what each text comes back as, unless that is the same or a translation is empty or loops."""
    current = {text: text for text in texts}
    for step in trip:
        inputs: list[Texts] = [(text,) for text in dict.fromkeys(current.values())]
        outputs = source(step, inputs) if inputs else {}
        current = {text: outputs[now,].value for text, now in current.items() if not outputs[now,].flag}
    return {text: normalise(now) for text, now in current.items() if normalise(now) != normalise(text)}


class _Chains:
    """Every two pairs that share a text, of which one at least is a paraphrase."""

    def __init__(self, pairs: Sequence[Pair], seed: int) -> None:
        check_chains(pairs)
        self._labels = [int(pair.label == 1) for pair in pairs]
        chains = defaultdict(list)
        for partners in _partners(pairs).values():
            for row, text in partners:
                if not self._labels[row]:
                    continue
                for other_row, other in partners:
                    is_listed = self._labels[other_row] and other_row < row
                    if text != other and not is_listed:
                        chains[_either_way(text, other)].append((row, other_row))
        self._by_ends = sorted(chains.items(), key=lambda chain: draw(seed, "transitive", *chain[0]))

    def implied(self, in_training: np.ndarray) -> Iterator[Added]:
        """Yields what the training pairs imply, in a random order. Where they imply both labels, they imply neither."""
        is_trained_on = in_training.tolist()
        for (first, second), chains in self._by_ends:
            usable = [(row, other) for row, other in chains if is_trained_on[row] and is_trained_on[other]]
            if len(labels := {self._labels[other] for _, other in usable}) == 1:
                yield Added(first, second, labels.pop(), "transitive", usable[0])


def check_chains(pairs: Sequence[Pair]) -> None:
    """Refuses pairs that imply too many others, whose number grows with the square of a text's pairs."""
    count = 0
    for partners in _partners(pairs).values():
        paraphrases = sum(pairs[row].label == 1 for row, _ in partners)
        count += paraphrases * (paraphrases - 1) // 2 + paraphrases * (len(partners) - paraphrases)
    if count > _MOST_CHAINS:
        raise InputError(
            f"augment.transitive would choose among {count:,} implied pairs, over its limit of {_MOST_CHAINS:,}. "
            "Set it to 0, or set limit.train."
        )


def _partners(pairs: Sequence[Pair]) -> dict[str, list[tuple[int, str]]]:
    """Returns for each text the row and the other text of each pair that has it."""
    partners = defaultdict(list)
    for row, pair in enumerate(pairs):
        if pair.text1 != pair.text2:
            partners[pair.text1].append((row, pair.text2))
            partners[pair.text2].append((row, pair.text1))
    return partners


class _Neighbours:
    """Each text's nearest others by their embeddings, from which hard negatives are drawn."""

    def __init__(self, pairs: Sequence[Pair], embeddings: Mapping[str, np.ndarray], seed: int) -> None:
        self._texts = sorted(embeddings, key=lambda text: draw(seed, "hard_negatives", text))
        numbers = {text: number for number, text in enumerate(self._texts)}
        self._sides = np.array([(numbers[pair.text1], numbers[pair.text2]) for pair in pairs])  # (pairs, 2)
        self._is_paraphrase = np.array([pair.label == 1 for pair in pairs])
        vectors = np.stack([embeddings[text] for text in self._texts]).astype(np.float64)
        lengths = np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
        units = np.round(_SCALE * vectors / lengths).astype(np.float32)
        self._within_pairs = np.einsum("ij,ij->i", units[self._sides[:, 0]], units[self._sides[:, 1]])
        self._nearest, self._similarities = _nearest(units)

    def negatives(self, in_training: np.ndarray) -> Iterator[Added]:
        """Yields pairs of training texts in a random order: each with its nearest, then each with its next.

        Two texts that are as near as the median paraphrase are too likely to be one, and are passed over.
        """
        count, paraphrases = len(self._texts), in_training & self._is_paraphrase
        if not paraphrases.any():
            return
        row_of = np.full(count, -1)  # the last training pair that has each text
        rows = np.flatnonzero(in_training)
        np.maximum.at(row_of, self._sides[rows], rows[:, None])
        links = self._sides[paraphrases]
        graph = sparse.coo_matrix((np.ones(len(links)), (links[:, 0], links[:, 1])), (count, count))
        _, meaning = connected_components(graph, directed=False)
        usable = (row_of[:, None] >= 0) & (row_of[self._nearest] >= 0) & (meaning[:, None] != meaning[self._nearest])
        usable &= self._similarities < np.median(self._within_pairs[paraphrases])
        ranks = np.where(usable, usable.cumsum(axis=1), 0)
        for rank in range(1, ranks.max() + 1):
            for text, place in np.argwhere(ranks == rank).tolist():
                other = self._nearest[text, place]
                sources = (int(row_of[text]), int(row_of[other]))
                yield Added(self._texts[text], self._texts[other], 0, "hard_negatives", sources)


def _nearest(units: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the numbers of each text's neighbours, itself among them, and their similarities, the nearest first."""
    count = len(units)
    kept, step = min(_NEIGHBOURS + 1, count), max(1, _BLOCK // count)
    blocks = []
    for start in range(0, count, step):
        # One number for both, so that a tie always falls the same way.
        keys = (units[start : start + step] @ units.T).astype(np.int64) * count + np.arange(count)
        blocks.append(np.sort(np.partition(keys, -kept, axis=1)[:, -kept:], axis=1)[:, ::-1])
    similarities, numbers = np.divmod(np.vstack(blocks), count)
    return numbers, similarities
