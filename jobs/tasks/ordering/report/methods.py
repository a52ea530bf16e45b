"""Where a rival method has run: for each data set, every row's accuracy beside its time to train and to order."""

from collections.abc import Iterator, Sequence
from statistics import fmean

from coherence.settings import OURS
from jobs.report.seed_tables import seed_cell
from jobs.report.table import Cell, Number, Table
from jobs.report.training_paths import GRAPHS, GRAPHS_NOTE, path_columns
from jobs.results.results import Results, seed_count
from jobs.store.records import TrialRecord, finished
from jobs.store.trials import short_name

_HEADER = ("model", "method", "encoder", "seeds", "Acc", "Tau", "PMR", "training seconds", "documents a second")
_NOTES = (
    "Accuracy is the mean ± sample standard deviation over seeds, and times are means. All rows saw the same shuffles.",
    "Training time counts only the steps. Ordering runs from tokens to orders, in fp32.",
    "Times are by the wall clock, on the hardware listed under Provenance, and include any wait for other trials.",
)


def method_tables(results: Results) -> Iterator[Table]:
    for dataset in results.scored:
        rows, split = results.seeds(dataset) | results.failed(dataset), results.split(dataset)
        if any(method_of(seeds[0]) != OURS for seeds in rows.values()):
            paths = path_columns(results, [record for seeds in rows.values() for record in finished(seeds)])
            yield Table(
                f"Methods on {dataset} {split}",
                (*_HEADER, *paths),
                tuple(
                    (*_row(name, own, split), *(cell(own) if finished(own) else "" for cell in paths.values()))
                    for name, own in rows.items()
                ),
                labels=4,
                name=f"{results.stem(dataset)}-methods",
                notes=(*_NOTES, *([GRAPHS_NOTE] if GRAPHS in paths else [])),
            )


def method_of(record: TrialRecord) -> str:
    return str(record.trial.settings.get("method", OURS))


def _row(name: str, seeds: Sequence[TrialRecord], split: str) -> tuple[Cell, ...]:
    encoder = short_name(seeds[0].trial.pretrained["encoder"].name)
    accuracy = [seed_cell(seeds, split, metric, digits) for metric, digits in (("acc", 2), ("tau", 3), ("pmr", 2))]
    times = [_mean(seeds, key) for key in ("train_seconds", "documents_per_second")]
    return name, method_of(seeds[0]), encoder, seed_count(seeds), *accuracy, *times


def _mean(seeds: Sequence[TrialRecord], key: str) -> Cell:
    """Empty if an earlier release ran a seed, and didn't record the figure."""
    if any(key not in record.metrics for record in seeds):
        return ""
    return Number(fmean(record.metrics[key] for record in seeds), 1)
