"""The figures of the ordering paper's Tables 2 to 6, and how its data compares with ours."""

import csv
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from coherence.settings import ENCODERS
from jobs.report.recognition import published_data
from jobs.results.results import Results
from jobs.store.records import TrialRecord
from jobs.store.trials import short_name

KNOWN_DATA = Path(__file__).with_name("known_data.csv")
SOURCE = "Assessing the Coherence Modeling Capabilities of Pretrained Transformer-based Language Models"
MODELS = {
    "roberta": "RoBERTa",
    "bert": "BERT",
    "distilbert": "DistilBERT",
    "xlm-r": "XLM-R",
    "mbert": "mBERT",
    "mdistilbert": "mDistilBERT",
}
BASELINES = ("Re-BART", "BERSON", "B-TSort", "RankTxNet", "BERT4SO")

# Documents in train, dev and test, and how far the paper's rounding lets each be off.
_SIZES = {
    "nips": ((2400, 50), (400, 50), (402, 0)),
    "aan": ((8500, 100), (962, 0), (2600, 50)),
    "nsf": ((96_000, 500), (10_000, 500), (21_500, 100)),
    "roc": ((78_500, 50), (10_000, 500), (10_000, 500)),
    "sind": ((40_000, 500), (5000, 500), (5000, 500)),
}


@cache
def _figures() -> dict[tuple[str, str], dict[str, str]]:
    with Path(__file__).with_name("published.csv").open(newline="") as file:
        return {(row["model"], row["dataset"]): row for row in csv.DictReader(file)}


def paper_data(results: Results, dataset: str) -> str | None:
    """The paper's name for the data set, if it is one of the five."""
    return published_data(results, dataset, "test", KNOWN_DATA)


def figure(model: str, dataset: str | None, metric: str) -> float | None:
    text = _figures().get((model, dataset or ""), {}).get(metric)
    return float(text) if text else None


def paper_model(record: TrialRecord) -> str | None:
    """The paper's name for the trial's encoder, if it is one of the six."""
    encoder = short_name(record.trial.pretrained["encoder"].name)
    return next((MODELS[alias] for alias, hub_id in ENCODERS.items() if short_name(hub_id) == encoder), None)


def split_note(label: str, dataset: str, sizes: Mapping[str, int]) -> str:
    ours = [sizes.get(split, 0) for split in ("train", "dev", "test")]
    counts = " / ".join(f"{size:,}" for size in ours)
    if all(abs(size - theirs) <= slack for size, (theirs, slack) in zip(ours, _SIZES[dataset], strict=True)):
        return f"{label}: our {counts} documents agree with the paper's rounded sizes; the split may still differ."
    papers = " / ".join(f"{size:,}" for size, _ in _SIZES[dataset])
    return f"{label} is not the paper's split: we have {counts} documents in train / dev / test, and it about {papers}."
