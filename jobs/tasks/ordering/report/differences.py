"""Which differences between ordering models the data supports, and the paper's three questions."""

from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean

from jobs.report.bootstrap import Resampled, difference
from jobs.report.comparisons import Comparison, all_pairs, comparison_table, resampled
from jobs.report.study import Study
from jobs.report.table import Number, Table
from jobs.store.records import finished
from jobs.tasks.ordering.report import published
from jobs.tasks.ordering.report.documents import judged_models

_METRICS = {"acc": ("Acc", 2), "tau": ("Tau", 3), "pmr": ("PMR", 2)}
_QUESTIONS = {
    ("RoBERTa family", "BERT family"): (("RoBERTa", "BERT"), ("XLM-R", "mBERT")),
    ("monolingual", "multilingual"): (("RoBERTa", "XLM-R"), ("BERT", "mBERT"), ("DistilBERT", "mDistilBERT")),
    ("full", "distilled"): (("BERT", "DistilBERT"), ("mBERT", "mDistilBERT")),
}
Draws = Mapping[str, Mapping[tuple[str, str], Resampled]]  # by data set, then by model and metric


def difference_tables(study: Study) -> Iterator[Table]:
    draws = {}
    for dataset in study.scored:
        if len(study.seeds(dataset)) > 1 and len(models := judged_models(study, dataset)) > 1:
            scores = {(model, metric): models[model].scores(metric) for model in models for metric in _METRICS}
            draws[dataset] = resampled(scores, study.datasets[dataset].fingerprints[study.split(dataset)])
    left_out = [note for dataset in study.scored for note in study.left_out(dataset, [study.split(dataset)])]
    for number, experiment in enumerate(study.experiments, 1):
        if answers := _answers(study, experiment, draws):
            several = len(study.experiments) > 1
            yield comparison_table(
                f"questions-{number}" if several else "questions",
                "The paper's three questions, by Acc" + (f", in {experiment}" if several else ""),
                answers,
                items="documents",
                labels=("question", "mean over"),
                extra=("published A − B",),
                notes=("A family's row is the mean over the pairs above it.", *left_out),
            )
    for dataset, drawn in draws.items():
        comparisons = [
            comparison
            for metric, (heading, digits) in _METRICS.items()
            for comparison in all_pairs({m: drawn[m, kind] for m, kind in drawn if kind == metric}, (heading,), digits)
        ]
        title = f"Differences between models on {dataset} {study.split(dataset)}"
        name = f"{study.stem(dataset)}-comparisons"
        notes = tuple(study.left_out(dataset, [study.split(dataset)]))
        yield comparison_table(name, title, comparisons, items="documents", labels=("metric",), notes=notes)


def _answers(study: Study, experiment: str, draws: Draws) -> list[Comparison]:
    """Within one experiment, so that the encoders are all that differs."""
    labels: dict[str | None, str] = {}
    for record in finished(study.records):
        if record.experiment == experiment:
            labels.setdefault(published.paper_model(record), record.trial.model)

    def compare(question: str, names: tuple[str, str], cases: Sequence[tuple[str, str, str]]) -> Comparison:
        pairs = [(draws[dataset][labels[a], "acc"], draws[dataset][labels[b], "acc"]) for dataset, a, b in cases]
        theirs = [
            first - second
            for dataset, a, b in cases
            if (first := published.figure(a, paper := published.paper_data(study, dataset), "acc"))
            and (second := published.figure(b, paper, "acc"))
        ]
        beside = Number(fmean(theirs), 2, signed=True) if len(theirs) == len(cases) else ""
        over = ", ".join(dict.fromkeys(dataset for dataset, _, _ in cases))
        return Comparison((question, over), *names, difference(pairs), 2, (beside,))

    answers = []
    for sides, pairs in _QUESTIONS.items():
        question = " or ".join(sides)
        cases = {
            pair: own
            for pair in pairs
            if (own := [(name, *pair) for name in draws if all((labels.get(m), "acc") in draws[name] for m in pair)])
        }
        answers += [compare(question, pair, own) for pair, own in cases.items()]
        if len(cases) > 1:
            answers.append(compare(question, sides, [case for own in cases.values() for case in own]))
    return answers
