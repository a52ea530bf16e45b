"""The feature cache, which Ray Data fills before any trial starts, and which trials read.

Each step's outputs are Parquet files under STORAGE/features/STEP_KEY/. Files are written whole under names of their own
and never changed, so two drivers need no lock. Where both computed an input, the earlier file wins.
"""

import json
import time
import uuid
from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from corpora.errors import InputError, SentlabError, first_line
from corpora.values import Pair
from jobs.store.location import Damaged, Location
from paraphrase.features.extraction import Features, Source, extract
from paraphrase.features.extractor import Extractor
from paraphrase.features.steps import AnyStep, Output, Texts

FORMAT = 1

_LISTINGS = 5
# One merged file holds at most this much. That bounds both the files that a reader opens and the memory that one takes.
_MERGED_PARTS = 256
_MERGED_BYTES = 2**27


def to_table(outputs: Mapping[Texts, Output]) -> pa.Table:
    return pa.table(
        {
            "texts": pa.array(list(outputs), pa.list_(pa.string())),
            "value": pa.array([output.value for output in outputs.values()]),
            "flag": pa.array([output.flag for output in outputs.values()], pa.string()),
        }
    )


def texts_of(table: pa.Table) -> list[Texts]:
    return [tuple(texts) for texts in table["texts"].to_pylist()]


def from_table(table: pa.Table) -> dict[Texts, Output]:
    column = table["value"].combine_chunks()
    is_vector = pa.types.is_list(column.type)
    values = np.asarray(column.flatten()).reshape(len(table), -1) if is_vector else column.to_pylist()
    return dict(zip(texts_of(table), map(Output, values, table["flag"].to_pylist()), strict=True))


class StepCache:
    def __init__(self, storage: Location, step: AnyStep, on_removed: Callable[[str], None] | None = None) -> None:
        """With `on_removed`, damaged files are removed: that is for a caller that can compute outputs again."""
        self._step, self._on_removed = step, on_removed
        self._folder = storage / "features" / step.key
        self._written: dict[Location, int] = {}  # and the bytes of each, in memory

    def read(self, inputs: Collection[Texts]) -> dict[Texts, Output]:
        """Returns the outputs that the cache has for `inputs`."""
        wanted = set(inputs)
        found: dict[Texts, Output] = {}
        for _ in range(_LISTINGS):
            merged_meanwhile = False
            for part in self._folder.children():
                if not wanted or not part.name.endswith(".parquet"):
                    continue
                try:
                    table = _read_part(part)
                except FileNotFoundError:
                    merged_meanwhile = True
                    break
                except Damaged as damage:
                    if not self._on_removed:
                        raise
                    part.remove()
                    self._on_removed(f"{damage.finding} What it held is computed again.")
                    continue
                if rows := [row for row, texts in enumerate(texts_of(table)) if texts in wanted]:
                    outputs = from_table(table.take(rows))
                    found.update(outputs)
                    wanted.difference_update(outputs)
            if not merged_meanwhile:
                break
        return found

    def is_empty(self) -> bool:
        return not self._folder.children()

    def add(self, outputs: Mapping[Texts, Output]) -> None:
        part = self._folder / f"{time.time_ns():020}-{uuid.uuid4().hex[:12]}.parquet"
        table = to_table(outputs)
        self._write(part, table)
        self._written[part] = table.nbytes

    def discard_added(self) -> None:
        for part in self._written:
            part.remove()
        self._written = {}

    def merge_added(self) -> None:
        """Turns the file for each batch into a few large ones, which matters in a bucket."""
        written, largest = list(self._written), max(self._written.values(), default=1)
        count = max(1, min(_MERGED_PARTS, _MERGED_BYTES // largest))
        for start in range(0, len(written), count):
            parts = written[start : start + count]
            if len(parts) > 1:
                merged = self._folder / parts[0].name.replace(".parquet", "-merged.parquet")
                self._write(merged, pa.concat_tables(map(_read_part, parts)))
                for part in parts:
                    part.remove()
        self._written = {}

    def _write(self, part: Location, table: pa.Table) -> None:
        about = {"format": str(FORMAT), "model": self._step.maker, "step": json.dumps(self._step.identity)}
        with part.writing() as path:
            pq.write_table(table.replace_schema_metadata(about), path, write_page_checksum=True)


def _read_part(part: Location) -> pa.Table:
    content = part.read_bytes()
    try:
        table = pq.ParquetFile(pa.BufferReader(content), page_checksum_verification=True).read(use_threads=False)
        found = int((table.schema.metadata or {})[b"format"])
    except (pa.ArrowException, OSError, KeyError, ValueError) as error:
        raise Damaged(part, first_line(error)) from error
    if found != FORMAT:
        raise InputError(f"{part} has format {found} and this sentlab reads format {FORMAT}. Upgrade sentlab.")
    return table


class NotCached(SentlabError):
    """The cache lacks an output that a run's preparation would compute."""


def load_features(pairs: Sequence[Pair], extractor: Extractor, storage: Location) -> Features:
    """Returns the pairs' features, row for row, from the cache alone. It needs no Ray and no torch."""
    return extract(pairs, extractor, reading(storage))


def reading(storage: Location) -> Source:
    def cached(step: AnyStep, inputs: list[Texts]) -> dict[Texts, Output]:
        outputs = StepCache(storage, step).read(inputs)
        if lacking := len(inputs) - len(outputs):
            raise NotCached(
                f"{storage / 'features'} lacks {step.title} for {lacking} of {len(inputs)} inputs. "
                "Run the command again to compute them."
            )
        return outputs

    return cached
