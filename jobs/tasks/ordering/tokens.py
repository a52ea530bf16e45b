"""A split's tokens, made once for each tokenizer and kept in STORAGE/inputs/tokens/ as an Arrow file.

Trials map that file into memory, so none holds the texts. From a folder, those on one machine share its pages.
"""

import hashlib
import json
import tempfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from filelock import FileLock

from coherence.evaluation import ShuffledDocuments, shuffle_documents
from coherence.orderer import Orderer
from coherence.settings import METHOD_VERSION
from corpora import Document
from encoder_kit.tokens import TokenizedDocuments, tokenize
from jobs.store.location import Damaged, Location
from jobs.store.tables import SharedSplit

_FORMAT = 1
_CHECKSUM = b"crc32"


class TokenCache:
    def __init__(self, storage: Location, model: Orderer, revision: str) -> None:
        self._folder, self._model = storage / "inputs" / "tokens", model
        tokenizer = model.tokenizer
        # Encoders with one tokenizer, such as mBERT and its distilled form, share their files.
        rules = tokenizer.backend_tokenizer.to_str() if hasattr(tokenizer, "backend_tokenizer") else revision
        described = [METHOD_VERSION, type(tokenizer).__name__, rules, tokenizer.special_tokens_map]
        self._tokenizer = hashlib.sha256(json.dumps(described, sort_keys=True).encode()).hexdigest()[:20]

    def for_training(self, split: SharedSplit[Document]) -> TokenizedDocuments:
        return _documents(self._table(split, shuffled=False))

    def for_evaluation(self, split: SharedSplit[Document]) -> ShuffledDocuments:
        table = self._table(split, shuffled=True)
        return ShuffledDocuments(
            table["id"].to_pylist(), list(map(tuple, table["shown"].to_pylist())), _documents(table)
        )

    def dev_and_test(
        self, splits: Mapping[str, SharedSplit[Document]]
    ) -> tuple[ShuffledDocuments, ShuffledDocuments | None]:
        return self.for_evaluation(splits["dev"]), self.for_evaluation(splits["test"]) if "test" in splits else None

    def _table(self, split: SharedSplit[Document], shuffled: bool) -> pa.RecordBatch:
        data = split.file.name.partition(".")[0][:32]
        file = self._folder / f"{data}-{self._tokenizer}-{'shuffled' if shuffled else 'gold'}.v{_FORMAT}.arrow"
        if (table := _read(file)) is None:
            # A bucket has no locks, so machines that start together may each make the file. Their files are equal.
            lock = f"sentlab-{hashlib.sha256(file.uri.encode()).hexdigest()[:20]}.lock"
            with FileLock(Path(tempfile.gettempdir(), lock), mode=0o666):
                if (table := _read(file)) is None:
                    self._write(file, split, shuffled)
                    table = _read(file)
        if table is None:
            raise Damaged(file, "it does not read as it was just written")
        return table

    def _write(self, file: Location, split: SharedSplit[Document], shuffled: bool) -> None:
        parts = pa.concat_batches([self._tokenized(documents, shuffled) for documents in split.chunks()])
        schema = parts.schema.with_metadata({_CHECKSUM: _checksum(parts)})
        with file.writing() as path, pa.ipc.new_file(str(path), schema) as writer:
            writer.write_batch(parts)

    def _tokenized(self, documents: list[Document], shuffled: bool) -> pa.RecordBatch:
        columns: dict[str, Any] = {}
        if shuffled:
            ready = shuffle_documents(self._model, documents)
            tokens, columns = ready.shown, {"id": ready.ids, "shown": ready.shuffles}
        else:
            tokens = tokenize(self._model.tokenizer, [document.sentences for document in documents])
        sentences = pa.LargeListArray.from_arrays(tokens.sentence_starts, tokens.tokens)
        return pa.record_batch({**columns, "tokens": pa.LargeListArray.from_arrays(tokens.document_starts, sentences)})


def _read(file: Location) -> pa.RecordBatch | None:
    """Returns None if the file has to be made: it is missing or damaged, or has no checksum to tell."""
    if not file.exists():
        return None
    with file.reading() as path:  # the mapping outlives a download's file
        try:
            table = pa.ipc.open_file(pa.memory_map(str(path))).get_batch(0)
            table.validate(full=True)
            return table if (table.schema.metadata or {})[_CHECKSUM] == _checksum(table) else None
        except (pa.ArrowException, OSError, LookupError, ValueError):
            return None


def _checksum(table: pa.RecordBatch) -> bytes:
    checksum = zlib.crc32(json.dumps(table.drop_columns("tokens").to_pydict()).encode())
    for array in vars(_documents(table)).values():
        checksum = zlib.crc32(array, checksum)
    return str(checksum).encode()


def _documents(table: pa.RecordBatch) -> TokenizedDocuments:
    documents = table["tokens"]
    sentences = documents.values
    return TokenizedDocuments(*map(np.asarray, (sentences.values, sentences.offsets, documents.offsets)))
