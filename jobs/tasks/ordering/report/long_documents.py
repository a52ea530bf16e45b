"""The subset of the paper's Table 5, from the stored predictions."""

import pyarrow as pa

from coherence.metrics import summarize_long

# Its caption says "10 sentences or more" and its text "more than 10". Its NIPS figures fit the caption's 15 documents.
FEWEST_SENTENCES = 10


def long_scores(predictions: pa.Table) -> dict[str, float | None]:
    return summarize_long(predictions["order"].to_pylist(), FEWEST_SENTENCES)
