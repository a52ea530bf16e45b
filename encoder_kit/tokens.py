"""Turns sentences into tokens, and fits a document's joint sequence (section 3.1) to an encoder. Imports no torch."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

Tokens = NDArray[np.int32]  # one sentence, without its marker

_SENTENCES_PER_CALL = 4096  # bounds the tokenizer's Python lists


@dataclass(frozen=True)
class TokenizedDocuments:
    """A corpus in three flat arrays, which take far less memory than a list for each sentence."""

    tokens: Tokens
    sentence_starts: NDArray[np.int64]  # into `tokens`, with the end as a last entry
    document_starts: NDArray[np.int64]  # into `sentence_starts`, likewise

    @classmethod
    def of(cls, documents: Sequence[Sequence[Tokens]]) -> "TokenizedDocuments":
        sentences = list(chain.from_iterable(documents))
        sentence_starts, document_starts = np.cumsum([0, *map(len, sentences)]), np.cumsum([0, *map(len, documents)])
        return cls(np.concatenate(sentences), sentence_starts, document_starts)

    def __len__(self) -> int:
        return len(self.document_starts) - 1

    def sentences(self, document: int) -> list[Tokens]:
        first, end = self.document_starts[document : document + 2]
        return [self.tokens[self.sentence_starts[i] : self.sentence_starts[i + 1]] for i in range(first, end)]

    def select(self, documents: Iterable[int]) -> "TokenizedDocuments":
        return self.of([self.sentences(document) for document in documents])

    def joint_lengths(self) -> NDArray[np.int64]:
        """Returns the `joint_length` of every document."""
        return np.diff(self.sentence_starts[self.document_starts]) + np.diff(self.document_starts) + 1


def tokenize(tokenizer: Any, documents: Sequence[Sequence[str]]) -> TokenizedDocuments:
    """Returns the documents' tokens. Each sentence is tokenised alone, so its place has no bearing on them."""
    texts = map(_normalize, chain.from_iterable(documents))
    chunks = [np.empty(0, np.int32)]
    lengths = [0]
    while chunk := list(islice(texts, _SENTENCES_PER_CALL)):
        rows = tokenizer(
            chunk, add_special_tokens=False, split_special_tokens=True, padding=False, truncation=False, verbose=False
        )["input_ids"]
        chunks.append(np.fromiter(chain.from_iterable(rows), np.int32))
        lengths.extend(map(len, rows))
    tokens = np.concatenate(chunks)

    # A SentencePiece vocabulary has "<s>" as an ordinary piece too, which `split_special_tokens` lets through.
    reserved = [tokenizer.cls_token_id, tokenizer.sep_token_id, tokenizer.pad_token_id, tokenizer.mask_token_id]
    tokens[np.isin(tokens, [token for token in reserved if token is not None])] = tokenizer.unk_token_id
    return TokenizedDocuments(tokens, np.cumsum(lengths), np.cumsum([0, *map(len, documents)]))


def _normalize(sentence: str) -> str:
    # Byte-level tokenizers see white space, and splitting a text tends to leave some on all sentences but the first.
    # The round trip replaces lone surrogates, which JSON can hold and tokenizers refuse.
    return " ".join(sentence.split()).encode(errors="replace").decode()


def joint_length(sentences: Iterable[Tokens]) -> int:
    """Returns the number of tokens in the joint sequence, with the markers and the closing separator."""
    return sum(len(sentence) + 1 for sentence in sentences) + 1


def trim(sentences: Sequence[Tokens], capacity: int) -> list[Tokens]:
    """Returns the sentences, with the ends of the longest cut until the joint sequence fits.

    All are cut to one common length, so there is no tie to break and their order plays no part.
    """
    if joint_length(sentences) <= capacity:
        return list(sentences)
    room = capacity - len(sentences) - 1
    assert room >= len(sentences), "each sentence needs a marker and a token"
    for done, length in enumerate(sorted(map(len, sentences))):
        share = room // (len(sentences) - done)
        if length > share:
            return [sentence[:share] for sentence in sentences]
        room -= length
    return list(sentences)
