"""Classifies a long input in chunks, so that its first answers can be given while the rest are computed."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

from corpora.values import Pair
from paraphrase.features.extraction import Source, extract
from paraphrase.features.steps import AnyStep, Output, Texts
from paraphrase.features.suspects import SuspectTranslator
from paraphrase.saved import Answer, SavedModel

_LARGEST = 100_000  # pairs


def growing_chunks(count: int, first: int, growth: int) -> list[slice]:
    """A small one answers soon, and large ones sort into full batches. A short remainder joins the last."""
    chunks, start, size = [], 0, first
    while start < count:
        end = start + size if count - start >= 2 * size else count
        chunks.append(slice(start, end))
        start, size = end, min(size * growth, _LARGEST)
    return chunks


def classify_in_chunks(
    model: SavedModel,
    pairs: Sequence[Pair],
    chunks: Sequence[slice],
    source: Source,
    on_note: Callable[[str], object],
    *,
    has_cache: bool,
) -> Iterator[list[Answer]]:
    """The predictions in order, as they become known. Unless `source` has a cache, its outputs are kept here."""
    features = partial(extract, source=source if has_cache else remembering(source))
    for number, chunk in enumerate(chunks, 1):
        try:
            predictions, notes = model.answer(pairs[chunk], features)
        except SuspectTranslator:
            if len(chunks) == 1:
                raise
            # The limit is a share of the whole input, whose hard texts may all stand in this chunk.
            predictions, notes = model.answer(pairs, partial(extract, source=source))
            for note in notes:
                on_note(note)
            yield predictions[chunk.start :]
            return
        for note in notes:
            on_note(note if len(chunks) == 1 else f"In chunk {number} of {len(chunks)}: {note}")
        yield predictions


def remembering(source: Source, *, pairs: bool = True) -> Source:
    """So that an input which several calls have is computed once. Without `pairs`, only single texts are kept."""
    by_step: dict[str, dict[Texts, Output]] = defaultdict(dict)

    def remembered(step: AnyStep, inputs: list[Texts]) -> Mapping[Texts, Output]:
        if not pairs and inputs and len(inputs[0]) > 1:
            return source(step, inputs)
        known = by_step[step.key]
        if missing := [texts for texts in inputs if texts not in known]:
            known.update(source(step, missing))
        return known

    return remembered
