"""Adds paraphrase identification's own tables, tests, plots and remarks to a report."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from itertools import chain
from statistics import fmean
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jobs.report.comparisons import Comparison, Differences, comparison_tables
from jobs.report.error_analysis import by_length, length_table, worst_case_tables
from jobs.report.findings import flattery, seeds_text
from jobs.report.plots import COLOURS, Plot, Series, cost_plots, draw_series, look, new_figure, panels, saved
from jobs.report.table import Cell, Number, Table, in_blocks, over_seeds
from jobs.results.bootstrap import Scores, difference, estimate, resample, seeded_by
from jobs.results.reporter import Column, Measure, Metrics, Reporter
from jobs.results.results import Results, file_stem, runs_name, split_heading
from jobs.store.experiment import Experiment
from jobs.store.records import TESTS, TrialRecord, finished
from jobs.store.tables import UnreadableTable, item_rows, read_table
from jobs.tasks.paraphrase.paper_tables import (
    ALWAYS,
    BASELINE_NOTE,
    LEAKY,
    PARTIAL,
    answer_faults,
    baselines,
    better_answer,
    constant_answers,
    has_leaky_groups,
    metric_columns,
    paper_tables,
)
from paraphrase.metrics import measure

Curves = Mapping[str, tuple[list[float], list[float]]]  # by row, the xs and the ys

_FOLDS = {"cv_grouped": "grouped", "cv": "stratified"}
_ACCURACY = Measure("accuracy", "Accuracy", 3, is_ratio=True)
_MEASURES = (Measure("f1", "F1", 3, is_ratio=True), _ACCURACY)
_SUMMARY_SPLITS = {"cv": "stratified (Table 1)", "holdout": "holdout", "dev": "dev", "test": "test"}
_TELLING_DROP = 0.1  # in F1
_MOST_SEEN = 0.05  # the share of a split's pairs that may have a training sentence, if it is to count as new
_MOST_CORNERS = 1000  # of a precision-recall curve; more can't be seen
_COUNTS = ("true positives", "false negatives", "false positives", "true negatives")
_GOLD, _ANSWERED = np.array([1, 1, 0, 0]), np.array([1, 0, 1, 0])  # of each count
_BANDS = 5  # of length, with about as many pairs each
_WORDS = "words in both texts"
_MISTAKES = 5  # of each kind
_PAIR_HEADER = ("pair", "first text", "second text", "labelled", "probability")


class ParaphraseReporter(Reporter):
    title = "Paraphrase identification"
    items = "pairs"
    drawn = "groups of pairs that share a sentence"
    folds = tuple(_FOLDS)
    baseline_note = BASELINE_NOTE

    @property
    def metric_names(self) -> Sequence[str]:
        return self.task.scorer().metric_names

    def measures(self, records: Sequence[TrialRecord]) -> Sequence[Measure]:
        return _MEASURES

    def summary(self, results: Results) -> tuple[str, Sequence[Column]]:
        folds = next((split for split in _FOLDS if any(one.metrics_on(split) for one in results.records)), None)
        columns = [Column(f"{name} f1", split, "f1", 3) for split, name in _SUMMARY_SPLITS.items() if split != folds]
        if not folds:
            return self.title, columns
        return f"{self.title}, medians over {_FOLDS[folds]} folds", [*metric_columns(folds), *columns]

    def sections(self, differences: Differences) -> Mapping[str, Iterable[Table | Plot]]:
        results = differences.results
        worst_cases = worst_case_tables(results, _PAIR_HEADER, _cases, unpaired="holdout")
        return {
            "Results": paper_tables(results),
            "Comparisons": _difference_tables(differences),
            "Figures": _plots(results),
            "Mistakes": chain(_confusion_tables(results), _length_parts(results), _mistakes(results), worst_cases),
        }

    def expectation(self, results: Results, dataset: str, row: str) -> list[str]:
        return list(_expected_f1(results, dataset, row))

    def families(self, differences: Differences, dataset: str, split: str) -> list[list[Comparison]]:
        between_rows = super().families(differences, dataset, split)
        if split in _FOLDS:
            between_rows = [_fold_comparisons(differences, dataset, _MEASURES[0])]
        return [*between_rows, _constant_comparisons(differences, dataset, split)]

    def main_splits(self, results: Results, dataset: str) -> list[str]:
        """Returns test, or else dev, if it has labels, and otherwise the scored parts of the training data."""
        for split in ("test", "dev"):
            if results.scored_on(dataset, split):
                return [split]
        grouped, stratified, held_out = (results.scored_on(dataset, split).keys() for split in (*_FOLDS, "holdout"))
        rows = {"cv_grouped": grouped, "cv": stratified - grouped, "holdout": held_out}
        return [split for split in rows if rows[split]]

    def baselines(self, results: Results, dataset: str, split: str) -> Mapping[str, Metrics]:
        return baselines(results, dataset, split)

    def metrics_of(self, predictions: pa.Table) -> Metrics:
        if predictions["gold"].null_count:
            return {}
        return asdict(measure(predictions["gold"].to_numpy(), predictions["label"].to_numpy()))

    def item_scores(self, results: Results, seeds: Sequence[TrialRecord], split: str) -> Mapping[str, Scores]:
        return _pair_scores(results, seeds, split)

    def split_notes(self, results: Results, shown: Sequence[tuple[str, str]]) -> Iterator[str]:
        splits = {split for _, split in shown}
        if "cv_grouped" in splits:
            yield "Under cv_grouped, F1 and accuracy are medians over folds that keep related pairs together."
        if "cv" in splits:
            yield "Under cv, F1 and accuracy are medians over stratified folds, as in the paper's Table 1."
        if any(split in _FOLDS for split in splits):
            yield "The baselines and any test are over all out-of-fold predictions together."
        if "holdout" in splits:
            yield "The hold-out is one grouped part of the training pairs. No difference on it is tested."
        for dataset, split in shown:
            for row, tables in results.predictions_by_row(dataset, split).items():
                if any(has_leaky_groups(table, split) for table in tables):
                    yield f"Warning: {row} on {dataset} {LEAKY}."

    def trial_remarks(self, experiment: Experiment, record: TrialRecord) -> Iterator[str]:
        splits_by_fault = defaultdict(list)
        for split in (*_FOLDS, "holdout", "dev", "test", *(TESTS + name for name in record.tests)):
            # A split without labels has no metrics, and can still get one class only.
            is_given = split in experiment.datasets[record.trial.dataset].sizes and not record.trial.is_answers
            if record.metrics_on(split) or is_given:
                try:
                    faults = list(answer_faults(read_table(record.predictions(split)), split))
                except UnreadableTable:
                    faults = ["can't be checked against a constant answer, as its predictions can't be read"]
                for fault in faults:
                    splits_by_fault[fault].append(split)
        for fault, splits in splits_by_fault.items():
            yield f"WARNING: on {', '.join(splits)} the system {fault}."
        grouped = record.metrics_on("cv_grouped")
        if grouped and record.metrics_on("cv")["f1"] - grouped["f1"] > _TELLING_DROP:
            yield (
                "F1 falls steeply on grouped folds, so the system relies on sentences that it has seen. "
                "Expect the grouped figure on new text."
            )


def _text_rows(predictions: pa.Table, texts: pa.Table) -> np.ndarray:
    """Returns each prediction's place in `texts`. An earlier release's hold-out tells it by the ids alone."""
    if "row" not in predictions.column_names and len(predictions) < len(texts):
        return pc.index_in(predictions["id"], texts["id"]).to_numpy()
    return item_rows(predictions)


def _answers(predictions: pa.Table, always: int | None) -> np.ndarray | int:
    return predictions["label"].to_numpy() if always is None else always


def _pair_scores(
    results: Results, seeds: Sequence[TrialRecord], split: str, always: int | None = None
) -> dict[str, Scores]:
    """A pair that a seed's folds leave out adds nothing to its sums. `always` stands in for the system's answers."""
    tables, texts = results.predictions(seeds, split), results.texts(seeds[0].trial.dataset, split)
    if not tables or texts is None or any(has_leaky_groups(table, split) for table in tables):
        return {}
    gold, label, is_judged = np.zeros((3, len(tables), len(texts)), int)
    for seed, table in enumerate(tables):
        rows = _text_rows(table, texts)
        gold[seed, rows], is_judged[seed, rows] = table["gold"].to_numpy(), 1
        label[seed, rows] = _answers(table, always)
    runs = runs_name(seeds, on_folds=split in _FOLDS)
    return {
        "f1": Scores(runs, 2 * gold * label, gold + label),
        "accuracy": Scores(runs, is_judged * (gold == label), is_judged),
    }


def _expected_f1(results: Results, dataset: str, row: str) -> Iterator[str]:
    """Takes the first split whose sentences the system had not seen. Stratified folds never count as one."""
    seeds = results.seeds(dataset)[row]
    for split in ("test", "dev", "cv_grouped", "holdout"):
        if row not in results.scored_on(dataset, split):
            continue
        where = split_heading(dataset, split)
        if (seen := 0.0 if split in PARTIAL else _share_seen(results, dataset, split)) is None:
            continue
        if seen > _MOST_SEEN:
            yield f"{seen:.0%} of the pairs of {where} have a sentence of the training data, so they are not new."
            continue
        scores, groups = _pair_scores(results, seeds, split), results.groups(dataset, split)
        if not scores or not groups:
            continue
        f1 = estimate(resample(scores, seeded_by(results.fingerprint(dataset, split)), groups)["f1"])
        interval = f"95% interval {max(f1.low, 0):.3f} to {min(f1.high, 1):.3f}"
        if f1.high - f1.low < 1e-9:
            interval = f"no interval, as every resample of the {len(groups):,} groups of pairs gives the same"
        source = "all predictions on grouped folds together" if split in _FOLDS else where
        yield (
            f"On new sentences like these, expect an F1 of {f1.value:.3f} ({interval}), "
            f"from {source} ({seeds_text(results, dataset, row)})."
        )
        yield from flattery(results, dataset, split, row)
        return
    yield "No F1 can be given for new sentences: that takes readable predictions on grouped folds or on new pairs."


def _share_seen(results: Results, dataset: str, split: str) -> float | None:
    """Returns the share of the split's pairs that have a sentence of a training pair, or None if a file is lost."""
    train, texts = results.texts(dataset, "train"), results.texts(dataset, split)
    if train is None or texts is None:
        return None
    known = {*train["text1"].to_pylist(), *train["text2"].to_pylist()}
    pairs = zip(texts["text1"].to_pylist(), texts["text2"].to_pylist(), strict=True)
    return fmean(not known.isdisjoint(pair) for pair in pairs)


def _difference_tables(differences: Differences) -> Iterator[Table]:
    results = differences.results
    for dataset in results.scored:
        for split in ("test", *results.extra_splits(dataset), "dev"):
            yield from differences.tables(dataset, split)
        for shown in _MEASURES:
            yield from _on_folds(differences, dataset, shown)
        for split in _FOLDS:
            yield from differences.custom_tables(dataset, split)
        for split in results.shown_splits(dataset):
            yield from _against_constant_answers(differences, dataset, split)


def _fold_comparisons(differences: Differences, dataset: str, shown: Measure) -> list[Comparison]:
    return [
        replace(comparison, labels=(label,))
        for split, label in _FOLDS.items()
        for comparison in differences.comparisons(dataset, split, shown)
    ]


def _on_folds(differences: Differences, dataset: str, shown: Measure) -> Iterator[Table]:
    results = differences.results
    if comparisons := _fold_comparisons(differences, dataset, shown):
        note = f"{shown.heading} is over all out-of-fold predictions together, so it differs a little from the median."
        yield from comparison_tables(
            f"{results.stem(dataset)}-{shown.metric}-comparisons",
            f"Differences in {shown.heading} between systems on {dataset}",
            comparisons,
            items=f"the {len(results.groups(dataset, 'train') or ()):,} {results.reporter.drawn}",
            labels=("folds",),
            notes=(note, *results.left_out(dataset, list(_FOLDS))),
            covers=differences.covers,
        )


def _constant_comparisons(differences: Differences, dataset: str, split: str) -> list[Comparison]:
    results = differences.results
    if not (groups := differences.groups(dataset, split)):
        return []
    scores, rivals = {}, {}
    for row, seeds in results.scored_on(dataset, split).items():
        for metric, ours in _pair_scores(results, seeds, split).items():
            gold = np.concatenate([table["gold"].to_numpy() for table in results.predictions(seeds, split) or ()])
            rivals[row, metric] = answer = better_answer(gold, metric)
            scores[row, metric, "ours"] = ours
            scores[row, metric, "constant"] = _pair_scores(results, seeds, split, always=answer)[metric]
    draws = resample(scores, seeded_by(results.fingerprint(dataset, split)), groups)
    return [
        Comparison(
            (shown.heading,),
            row,
            ALWAYS[answer],
            difference([(draws[row, metric, "ours"], draws[row, metric, "constant"])]),
            shown,
            family=metric,
            chosen_here=row in results.chosen_on(dataset, split),
            split=split,
        )
        for shown in _MEASURES
        for (row, metric), answer in rivals.items()
        if metric == shown.metric
    ]


def _against_constant_answers(differences: Differences, dataset: str, split: str) -> Iterator[Table]:
    results = differences.results
    yield from comparison_tables(
        f"{results.split_stem(dataset, split)}-baseline-comparisons",
        f"Each system against the better constant answer on {split_heading(dataset, split)}",
        _constant_comparisons(differences, dataset, split),
        items=results.reporter.drawn,
        labels=("metric",),
        notes=results.left_out(dataset, [split]),
        covers="for each metric on its own",
    )


def _plots(results: Results) -> Iterator[Plot]:
    for dataset in results.scored:
        stem = results.stem(dataset)
        yield from _densities(results, dataset)
        stored = {
            row: [one.metrics.get("learning_curve") or {} for one in seeds]
            for row, seeds in results.seeds(dataset).items()
        }
        if curves := {row: _mean_curve(seeds) for row, seeds in stored.items() if all(seeds)}:
            caption = f"F1 on a held-out fifth of {dataset}, trained on growing parts of the rest; mean over seeds."
            if stratified := ", ".join(row for row in curves if not stored[row][0].get("grouped")):
                caption += f" For {stratified} it is a stratified fifth, which may share sentences with the rest."
            yield _curve_plot(results, f"{stem}-learning-curves", caption, curves, "Training pairs", "F1")
        folds = "cv_grouped" if results.scored_on(dataset, "cv_grouped") else "cv"
        if curves := {
            row: _precision_by_recall(one) for row, one in results.predictions_by_row(dataset, folds).items()
        }:
            caption = f"Precision against recall on {dataset}, over all seeds' predictions on {_FOLDS[folds]} folds."
            caption = " ".join([caption, *results.left_out(dataset, [folds])])
            yield _curve_plot(results, f"{stem}-precision-recall", caption, curves, "Recall", "Precision")
    remark = "Features are computed once for all trials, and are not in a trial's cost."
    yield from cost_plots(results, _ACCURACY, ("Minutes of a trial", _minutes), remark)


def _minutes(record: TrialRecord) -> float | None:
    """Returns those of its last attempt."""
    started, ended = record.environment.started, record.environment.ended
    return (ended - started) / 60 if started and ended else None


def _densities(results: Results, dataset: str) -> Iterator[Plot]:
    """Each experiment and each variant may have pretrained models of its own. Variants that agree share a plot."""
    for number, experiment in enumerate(results.experiments, 1):
        name, where = f"{results.stem(dataset)}-score-densities", dataset
        if len(results.experiments) > 1:
            name, where = f"{name}-{number}", f"{dataset}, in {experiment}"
        by_variant: dict[str, dict[str, Any]] = defaultdict(dict)
        for record in finished(results.records):
            if (record.trial.dataset, record.experiment) == (dataset, experiment) and record.metrics.get("densities"):
                by_variant[results.variants[record.trial.model] or ""] |= record.metrics["densities"]
        variants = list(by_variant)
        for variant, densities in by_variant.items():
            alike = [other for other in variants if by_variant[other] == densities]
            if variant == alike[0]:
                suffix = "" if variant == variants[0] else f"-of-{file_stem(variant, variants)}"
                whose = f", for {', '.join(alike)}" if variant else ""
                caption = f"Scores of paraphrases and of other pairs in {where}{whose}."
                yield saved(name + suffix, caption, density_figure(densities))


def density_figure(densities: Mapping[str, Mapping[str, Any]]) -> Any:
    """`densities` maps one or more score features to the fields of their `Density`."""
    from paraphrase.systems import SCORES

    shown = [(title, densities[feature]) for feature, title in SCORES.items() if feature in densities]
    figure = new_figure(max(4.5, 3.4 * len(shown)), 3.1)
    row = figure.subplots(1, len(shown), squeeze=False)[0]
    for axes, (title, density) in zip(row, shown, strict=True):
        for field, label, colour, dashes in (
            ("others", "Not a paraphrase", COLOURS[1], "--"),
            ("paraphrases", "Paraphrase", COLOURS[0], "-"),
        ):
            axes.plot(density["scores"], density[field], dashes, color=colour, label=label)
            axes.fill_between(density["scores"], density[field], color=colour, alpha=0.2, linewidth=0)
        axes.set(xlabel=title, xlim=(min(0, density["scores"][0]), 1), ylim=(0, None))
    row[0].set_ylabel("Density")
    figure.legend(*row[0].get_legend_handles_labels(), loc="outside upper center", ncols=2)
    return figure


def _curve_plot(results: Results, name: str, caption: str, curves: Curves, across: str, up: str) -> Plot:
    figure, (axes,) = panels(1, width=6.5, height=3.8)
    lines = {}
    for row, (xs, ys) in curves.items():
        spacing = 1 if len(xs) < 15 else (0.015 * results.models.index(row), 0.12)
        (lines[row],) = axes.plot(xs, ys, linewidth=1.2, markevery=spacing, **look(results, row))
    bottom, top = axes.get_ylim()
    axes.set(xlabel=across, ylabel=up, xlim=(0, None), ylim=(max(bottom, -0.01), min(top, 1.01)))
    axes.grid(alpha=0.25)
    return saved(name, caption, figure, lines)


def _mean_curve(curves: Sequence[dict[str, Any]]) -> tuple[list[float], list[float]]:
    """Returns the mean at the sizes that all seeds have: a seed lacks those at which it had one class only."""
    points = [dict(zip(curve["sizes"], curve["f1"], strict=True)) for curve in curves]
    sizes = [size for size in points[0] if all(size in seed for seed in points)]
    return sizes, [fmean(seed[size] for seed in points) for size in sizes]


def _precision_by_recall(seeds: Sequence[pa.Table]) -> tuple[list[float], list[float]]:
    from sklearn.metrics import precision_recall_curve

    gold, probability = (np.concatenate([one[name].to_numpy() for one in seeds]) for name in ("gold", "probability"))
    precision, recall, _ = precision_recall_curve(gold, probability, drop_intermediate=True)
    # Without the last corner, which stands for no threshold.
    kept = np.unique(np.linspace(0, len(recall) - 2, _MOST_CORNERS).round().astype(int))[::-1]
    return recall[kept].tolist(), precision[kept].tolist()


def _confusion_tables(results: Results) -> Iterator[Table]:
    for dataset in results.scored:
        splits = results.all_splits(dataset)
        blocks: list[list[Sequence[Cell]]] = [
            [
                (split.removeprefix(TESTS), row, *_confusion_cells(tables))
                for row, tables in results.predictions_by_row(dataset, split).items()
            ]
            for split in splits
        ]
        if any(blocks):
            blocks[-1] += [("", label) for label in results.failed_labels(dataset)]
            yield in_blocks(
                f"Confusion matrices, AUC and MCC on {dataset}",
                ("split", "model", *_COUNTS, "AUC", "MCC"),
                blocks,
                name=f"{results.stem(dataset)}-confusion",
                notes=(
                    "A positive is a paraphrase. Counts are means over seeds, and AUC and MCC have their sample "
                    "standard deviation. On folds, all out-of-fold predictions count together. "
                    "A constant answer has an AUC of 0.5 and an MCC of 0. Pairs of one class have neither.",
                    *results.unread(dataset, splits),
                ),
            )


def _confusion_cells(seeds: list[pa.Table]) -> list[Cell]:
    from sklearn.metrics import matthews_corrcoef, roc_auc_score

    counts, areas, correlations = [], [], []
    for table in seeds:
        gold, label = table["gold"].to_numpy(), table["label"].to_numpy()
        counts.append(np.bincount(2 * gold + label, minlength=4)[::-1].tolist())
        if gold.min() < gold.max():
            if "answered" not in table.column_names:  # answers have labels alone, and so no ranking
                areas.append(float(roc_auc_score(gold, table["probability"].to_numpy())))
            correlations.append(float(matthews_corrcoef(_GOLD, _ANSWERED, sample_weight=counts[-1])))
    means = [over_seeds(by_seed, 0) for by_seed in zip(*counts, strict=True)]
    return [*means, over_seeds(areas, 3), over_seeds(correlations, 3)]


def _length_parts(results: Results) -> Iterator[Table | Plot]:
    for dataset in results.scored:
        for split in results.shown_splits(dataset):
            rows = results.predictions_by_row(dataset, split)
            if rows and (texts := results.texts(dataset, split)) is not None:
                yield from _by_words(results, dataset, split, rows, texts)


def _by_words(
    results: Results, dataset: str, split: str, rows: Mapping[str, Sequence[pa.Table]], texts: pa.Table
) -> Iterator[Table | Plot]:
    pairs = zip(texts["text1"].to_pylist(), texts["text2"].to_pylist(), strict=True)
    words = np.array([len(first.split()) + len(second.split()) for first, second in pairs])
    longest = np.unique(np.quantile(words, np.arange(1, _BANDS + 1) / _BANDS, method="inverted_cdf"))
    bands = np.searchsorted(longest, words)

    def accuracies(tables: Sequence[pa.Table], always: int | None = None) -> Series:
        return by_length(
            (bands[_text_rows(one, texts)], one["gold"].to_numpy() == _answers(one, always)) for one in tables
        )

    first = next(iter(rows.values()))
    distinct = first if split in PARTIAL else first[:1]
    counts = np.mean([np.bincount(bands[_text_rows(one, texts)], minlength=len(longest)) for one in distinct], axis=0)
    lengths = {float(band): (_span(words[bands == band]), float(count)) for band, count in enumerate(counts)}
    ours = {row: accuracies(tables) for row, tables in rows.items()}
    constant = {name: accuracies(distinct, answer) for name, answer in constant_answers(results, dataset).items()}
    columns = [*ours.items(), *constant.items()]
    table = length_table(
        results, dataset, split, headings=(_WORDS, "pairs"), lengths=lengths, columns=columns, digits=3
    )

    figure, (axes,) = panels(1, width=6.5, height=3.4)
    lines = draw_series(axes, results, ours)
    for (name, series), marker in zip(constant.items(), "_+x", strict=False):
        places = sorted(series)
        (line,) = axes.plot(places, [np.mean(series[x]) for x in places], ":", color="grey", marker=marker)
        lines.setdefault(name, line)
    axes.set_xticks(list(lengths), [label for label, _ in lengths.values()])
    axes.set(xlabel=_WORDS.capitalize(), ylabel=f"Accuracy on {split_heading(dataset, split)}")
    axes.grid(alpha=0.25)
    yield saved(f"{table.name}-lines", " ".join([f"{table.title}.", *table.notes]), figure, lines)
    yield table


def _span(words: np.ndarray) -> str:
    return str(words.min()) if words.min() == words.max() else f"{words.min()} to {words.max()}"


def _worst_first(predictions: pa.Table) -> np.ndarray:
    """Returns the places of the wrong predictions, the most confident first."""
    gold, label, probability = (predictions[name].to_numpy() for name in ("gold", "label", "probability"))
    order = np.argsort(-abs(probability - gold), kind="stable")
    return order[gold[order] != label[order]]


def _pair_lines(predictions: pa.Table, texts: pa.Table, places: Iterable[int]) -> Iterator[Sequence[Cell]]:
    rows = _text_rows(predictions, texts)
    for place in places:
        pair = (texts[name][rows[place]].as_py() for name in ("id", "text1", "text2"))
        gold, probability = (predictions[name][place].as_py() for name in ("gold", "probability"))
        yield (*pair, "paraphrase" if gold else "not one", Number(float(probability), 3))


def _cases(wrong: pa.Table, right: pa.Table, texts: pa.Table) -> tuple[int, Iterator[Sequence[Cell]]]:
    """Counts only the pairs that both have a prediction for."""
    solved = _text_rows(right, texts)[right["label"].to_numpy() == right["gold"].to_numpy()]
    worst = _worst_first(wrong)
    found = worst[np.isin(_text_rows(wrong, texts)[worst], solved)]
    return len(found), _pair_lines(wrong, texts, found)


def _mistakes(results: Results) -> Iterator[Table]:
    for dataset in results.scored:
        record = results.leader(dataset)
        folds = "cv_grouped" if record.metrics_on("cv_grouped") else "cv"
        tables, texts = results.predictions([record], folds), results.texts(dataset, "train")
        if not tables or texts is None or not len(worst := _worst_first(tables[0])):
            continue
        gold = tables[0]["gold"].to_numpy()[worst]
        source = f"On {_FOLDS[folds]} folds, by {record.trial.model} with seed {record.trial.seed}."
        yield in_blocks(
            f"The most confident mistakes on {dataset}",
            _PAIR_HEADER,
            [list(_pair_lines(tables[0], texts, worst[gold == truth][:_MISTAKES])) for truth in (0, 1)],
            labels=4,
            name=f"{results.stem(dataset)}-mistakes",
            notes=[f"{source} The label may be what is wrong."],
        )
