"""The ordering paper's three questions about encoders."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from statistics import fmean

from coherence.settings import OURS
from jobs.report.comparisons import Comparison, comparison_table
from jobs.report.differences import Differences, Draws
from jobs.report.table import Number, Table
from jobs.results.bootstrap import difference
from jobs.results.results import Results
from jobs.store.records import TrialRecord, finished
from jobs.store.trials import head_start
from jobs.tasks.ordering.report import published
from jobs.tasks.ordering.report.methods import method_of

_QUESTIONS = {
    ("RoBERTa family", "BERT family"): (("RoBERTa", "BERT"), ("XLM-R", "mBERT")),
    ("monolingual", "multilingual"): (("RoBERTa", "XLM-R"), ("BERT", "mBERT"), ("DistilBERT", "mDistilBERT")),
    ("full", "distilled"): (("BERT", "DistilBERT"), ("mBERT", "mDistilBERT")),
}


def question_tables(differences: Differences) -> Iterator[Table]:
    results = differences.results
    draws = {dataset: differences.draws(dataset, results.split(dataset)) for dataset in results.scored}
    left_out = [note for dataset in results.scored for note in results.left_out(dataset, [results.split(dataset)])]
    several = len(results.experiments) > 1
    for number, experiment in enumerate(results.experiments, 1):
        by_variant: dict[str | None, list[TrialRecord]] = {}
        for record in finished(results.records):
            if record.experiment == experiment and not record.trial.members:
                by_variant.setdefault(results.variants[record.trial.model], []).append(record)
        answers = [
            replace(answer, labels=(variant, *answer.labels), family=variant) if variant else answer
            for variant, records in by_variant.items()
            for answer in _answers(results, records, draws)
        ]
        if answers:
            has_variants = any(by_variant)
            yield comparison_table(
                f"questions-{number}" if several else "questions",
                "The paper's three questions, by Acc" + (f", in {experiment}" if several else ""),
                answers,
                items=differences.reporter.drawn,
                labels=("variant", "question", "mean over") if has_variants else ("question", "mean over"),
                extra=("published A − B",),
                notes=("A family's row is the mean over the pairs above it.", *left_out),
                covers="within each variant" if has_variants else "",
            )


def _answers(results: Results, records: Sequence[TrialRecord], draws: Mapping[str, Draws]) -> list[Comparison]:
    """`records` are of one experiment and one variant, so that the encoders are all that differs."""
    labels: dict[str | None, str] = {}
    for record in records:
        labels.setdefault(published.paper_model(record), record.trial.model)
    is_the_papers_method = all(method_of(record) == OURS for record in records)

    def compare(question: str, names: tuple[str, str], cases: Sequence[tuple[str, str, str]]) -> Comparison:
        pairs = [(draws[dataset][labels[a], "acc"], draws[dataset][labels[b], "acc"]) for dataset, a, b in cases]
        theirs = [
            first - second
            for dataset, a, b in cases
            if (first := published.figure(a, paper := published.paper_data(results, dataset), "acc"))
            and (second := published.figure(b, paper, "acc"))
        ]
        beside = Number(fmean(theirs), 2, signed=True) if is_the_papers_method and len(theirs) == len(cases) else ""
        over = ", ".join(dict.fromkeys(dataset for dataset, _, _ in cases))
        first_name, second_name = (
            name + head_start([results.seeds(dataset)[labels[both[side]]][0].trial for dataset, *both in cases])
            for side, name in enumerate(names)
        )
        chosen = any(
            labels[model] in results.chosen_on(dataset, results.split(dataset))
            for dataset, *both in cases
            for model in both
        )
        found = difference(pairs)
        return Comparison((question, over), first_name, second_name, found, 2, (beside,), chosen_here=chosen)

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
