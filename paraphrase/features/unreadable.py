"""Finds the pairs whose difference a model's tokenizers can't see. Any probability for those would be a guess."""

import unicodedata
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial
from itertools import groupby
from typing import Any, NamedTuple

from corpora.pretrained import Pretrained, read_config, read_optional_config
from corpora.values import Pair
from paraphrase.copies import are_copies, in_ordinary_case
from paraphrase.features.extraction import loading
from paraphrase.features.extractor import READS_ENGLISH, Extractor
from paraphrase.features.steps import Step, in_batches

UNKNOWN_TOKENS = "unknown tokens"
SAME_TOKENS = "same tokens"

_PAIRS_AT_ONCE = 4096  # bounds the tokenizer's Python lists
_EMOJI_MARKS = "\ufe0e\ufe0f\u20e3"  # to Unicode these are of a kind with accents


class Tokenised(NamedTuple):
    tokens: list[int]  # without the special ones
    unknown: list[tuple[int, str]]  # each unknown token's place, and the text that it stands for


class Reader(NamedTuple):
    """How a model sees a text."""

    tokenise: Callable[[list[str]], list[Tokenised]]
    limit: int | None  # tokens that it reads of a text; of one in a pair, if the other is as long


class _Seen(NamedTuple):
    text: str
    tokens: list[int]
    unknown: list[str]


def readers_of(extractor: Extractor, network_tokenizer: Any = None) -> list[Reader]:
    """Returns a reader for each pretrained model that reads the texts as given, and one for a fine-tuned network."""
    steps: dict[Pretrained, list[Step]] = defaultdict(list)
    for step in extractor.steps:
        if step.role not in READS_ENGLISH or not extractor.translation:
            steps[step.pretrained].append(step)
    readers = []
    for alike in steps.values():
        with loading(alike[0], "cpu"):
            readers.append(_reader(alike))
    if network_tokenizer is not None:
        limit = (network_tokenizer.model_max_length - network_tokenizer.num_special_tokens_to_add(pair=True)) // 2
        readers.append(Reader(partial(_by_transformers, network_tokenizer), limit))
    return readers


def why_unreadable(pairs: Sequence[Pair], readers: Iterable[Reader], *, ordinary_case: bool) -> list[str | None]:
    """Returns the reason for each pair, or None if it can be judged. A copy always can.

    `ordinary_case` says whether the model is shown texts `in_ordinary_case`.
    """
    reasons: list[str | None] = [None] * len(pairs)
    for reader in readers:
        for rows in in_batches([row for row, reason in enumerate(reasons) if reason is None], _PAIRS_AT_ONCE):
            given = list(dict.fromkeys(text for row in rows for text in (pairs[row].text1, pairs[row].text2)))
            shown = list(map(in_ordinary_case, given)) if ordinary_case else given
            seen = dict(zip(given, _seen_by(reader, shown), strict=True))
            for row in rows:
                first, second = pairs[row].text1, pairs[row].text2
                if (reason := _reason(seen[first], seen[second])) and not are_copies(first, second):
                    reasons[row] = reason
    return reasons


def _seen_by(reader: Reader, texts: list[str]) -> Iterator[_Seen]:
    for text, (tokens, unknown) in zip(texts, reader.tokenise(texts), strict=True):
        kept = tokens[: reader.limit]
        yield _Seen(text, kept, [piece for place, piece in unknown if place < len(kept)])


def _reason(first: _Seen, second: _Seen) -> str | None:
    if not first.unknown and not second.unknown:
        return SAME_TOKENS if first.tokens == second.tokens else None
    if first.tokens == second.tokens:
        return UNKNOWN_TOKENS if first.unknown != second.unknown else SAME_TOKENS
    if any(one.unknown and _words(one.text) == _unknown_words(one) for one in (first, second)):  # none is read
        return UNKNOWN_TOKENS
    return UNKNOWN_TOKENS if _hidden(first, second) != _hidden(second, first) else None


def _hidden(one: _Seen, other: _Seen) -> list[str]:
    """Returns a text's unknown words, less those that the other shows: WordPiece loses a word that an emoji touches."""
    shown = set(_words(other.text)) - set(_unknown_words(other))
    return [word for word in _unknown_words(one) if word not in shown]


def _unknown_words(seen: _Seen) -> list[str]:
    return _words(" ".join(seen.unknown))


def _words(text: str) -> list[str]:
    return ["".join(run) for is_word, run in groupby(text.casefold(), _is_of_a_word) if is_word]


def _is_of_a_word(character: str) -> bool:
    """Returns whether it is a letter, a digit, or a mark such as the vowels of Thai and Hindi."""
    return unicodedata.category(character)[0] in "LNM" and character not in _EMOJI_MARKS


def _reader(steps: Sequence[Step]) -> Reader:
    """Returns the reader of steps that share a pretrained model."""
    from encoder_kit.loading import load_tokenizer
    from paraphrase.features.encoders import packed_folder, packed_tokenizer

    pretrained = steps[0].pretrained
    if all(map(packed_folder, steps)) and (folder := packed_folder(steps[0])):
        bare = packed_tokenizer(folder)
        assert bare.truncation
        limit = bare.truncation["max_length"] - bare.num_special_tokens_to_add(is_pair=False)
        return Reader(partial(_by_tokenizers, bare), limit)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Recommended: pip install sacremoses")  # for a normaliser it never calls
        tokenizer = load_tokenizer(pretrained.name, **pretrained.load_arguments)
    limits = [_limit(step, tokenizer) for step in steps if not step.translation]  # a translator divides a long text
    return Reader(partial(_by_transformers, tokenizer), min(limits, default=None))


def _limit(step: Step, tokenizer: Any) -> int:
    """Returns how many tokens the step reads of a text, as sentence-transformers sets it."""
    limit = read_optional_config(step.pretrained, "sentence_bert_config.json").get("max_seq_length")
    if not limit:
        positions = read_config(step.pretrained).get("max_position_embeddings") or 0
        limit = min(tokenizer.model_max_length, positions) if positions > 0 else tokenizer.model_max_length
    if step.kind in ("embedding", "alignment"):
        return limit - len(tokenizer((step.prefix or "").rstrip())["input_ids"])
    return (limit - tokenizer.num_special_tokens_to_add(pair=True)) // 2


def _by_tokenizers(tokenizer: Any, texts: list[str]) -> list[Tokenised]:
    unknown = next((token for token in map(tokenizer.token_to_id, ("<unk>", "[UNK]")) if token is not None), None)
    found = tokenizer.encode_batch(texts, add_special_tokens=False)
    return [_from_spans(text, one.ids, one.offsets, unknown) for text, one in zip(texts, found, strict=True)]


def _by_transformers(tokenizer: Any, texts: list[str]) -> list[Tokenised]:
    tokenise = partial(tokenizer, add_special_tokens=False, truncation=False, verbose=False)
    unknown = tokenizer.unk_token_id
    if tokenizer.is_fast:
        found = tokenise(texts, return_offsets_mapping=True)
        rows = zip(texts, found["input_ids"], found["offset_mapping"], strict=True)
        return [_from_spans(text, tokens, spans, unknown) for text, tokens, spans in rows]

    # Marian's and other tokenizers in Python don't say where a token stands, so each word is tried alone.
    is_unknown = cache(lambda word: unknown in tokenise(word)["input_ids"])
    tokenised = []
    for text, tokens in zip(texts, tokenise(texts)["input_ids"], strict=True):
        runs = ("".join(run) for _, run in groupby(text, _is_of_a_word))
        pieces = [(tokens.index(unknown), run) for run in runs if is_unknown(run)] if unknown in tokens else []
        tokenised.append(Tokenised(tokens, pieces))
    return tokenised


def _from_spans(text: str, tokens: list[int], spans: Sequence[tuple[int, int]], unknown: int | None) -> Tokenised:
    places = [place for place, token in enumerate(tokens) if token == unknown]
    return Tokenised(tokens, [(place, text[slice(*spans[place])]) for place in places])
