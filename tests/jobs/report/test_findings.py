"""A report leads with the figure to trust, hides no row or head start, and tests only what the data can."""

import json
from dataclasses import replace
from statistics import fmean

import pyarrow.parquet as pq
import pytest
from sklearn.metrics import accuracy_score, f1_score

from jobs.api.results import trial_table
from jobs.report.comparisons import Differences
from jobs.report.metric_tables import main_tables, summary_tables
from jobs.report.search import search_parts
from jobs.report.table import Table, markdown, table_files
from jobs.results.bootstrap import difference
from jobs.results.files import save_results
from jobs.results.results import Results
from jobs.run.summary import summary_text
from jobs.store.job_files import Failure
from jobs.store.location import Location
from jobs.tasks.ordering.paper_tables import paper_tables, question_tables
from jobs.tasks.paraphrase.paper_tables import paper_tables as paraphrase_tables
from jobs.tasks.paraphrase.task import TASK
from jobs.tracking.contents import rows_of, view_tags
from tests.jobs.report.papers import FAR, ordering_paper, paraphrase_paper, rows


@pytest.fixture(scope="module")
def pairs(tmp_path_factory):
    return paraphrase_paper(Location(str(tmp_path_factory.mktemp("pairs"))), has_test=False, grouped=True)


@pytest.fixture(scope="module")
def documents(tmp_path_factory):
    storage = Location(str(tmp_path_factory.mktemp("documents")))
    return ordering_paper(storage, models=("roberta", "bert"), variants={"ours": 0.5, "weak": 3}, seeds=2)


def listed(table):
    return rows(table_files(table), table.name)


def differences_of(experiment, records):
    return Differences(Results([(experiment, records)]))


def section(differences, heading):
    """Returns the tables that the task puts under a heading, by name."""
    return {
        part.name: part
        for part in differences.results.reporter.sections(differences)[heading]
        if isinstance(part, Table)
    }


def changed(records, row, **changes):
    return [replace(own, trial=replace(own.trial, **changes)) if own.trial.row == row else own for own in records]


def failing(records, row):
    failed = {"result": None, "tests": {}, "failure": Failure("it broke", "")}
    return [replace(own, **failed) if own.trial.row == row else own for own in records]


def as_a_search(records, first, second, **row):
    return changed(changed(records, first, point={"clip": 1}, **row), second, point={"clip": 2}, **row)


def answers(records, model, split):
    return [pq.read_table(own.predictions(split).path).to_pydict() for own in records if own.trial.model == model]


def test_grouped_folds_lead_everywhere_and_stratified_ones_are_the_papers_table_1(pairs):
    experiment, records = pairs
    grouped = fmean(own.metrics_on("cv_grouped")["f1"] for own in records[:3])
    summary = next(summary_tables(Results([pairs])))
    assert "grouped folds" in summary.title and summary.rows[0][3].value == grouped
    (main,) = main_tables(differences_of(*pairs))
    assert main.rows[0][2].value == grouped and "near cv" not in main.groups
    first, second, *_ = paraphrase_tables(Results([pairs]))
    assert first.name == "grouped-folds" and second.title.startswith("The paper's Table 1")
    assert trial_table(experiment, records).columns[6] == "cv_grouped_f1"
    for view in view_tags(TASK, experiment, records, 0).values():
        assert json.loads(json.loads(view)["state"])["selectedColumns"][0] == "metrics.`cv_grouped_f1`"


def test_folds_that_leave_out_pairs_are_joined_to_the_texts_by_row(pairs):
    experiment, records = pairs
    own = answers(records, "es-cosine", "cv_grouped")[0]
    count = sum(row < 50 for row in own["row"])
    found = save_results(experiment, records)["trials"][0]["sources"]["cv_grouped"]["a.csv"]
    assert (found["items"], found["f1"]) == (37, pytest.approx(f1_score(own["gold"][:count], own["label"][:count])))
    tables = section(differences_of(*pairs), "Mistakes")
    for row in (*listed(tables["near-mistakes"]), *listed(tables["near-cv_grouped-worst-cases"])):
        assert (int(row["pair"].removeprefix("train")) % 3 == 0) == (row["labelled"] == "paraphrase")


def test_systems_on_the_same_folds_are_compared_seed_by_seed(pairs):
    draws = differences_of(*pairs).draws("near", "cv_grouped")
    found = difference([(draws["es-cosine", "accuracy"], draws["en-cosine", "accuracy"])])
    first, second = (
        [accuracy_score(own["gold"], own["label"]) for own in answers(pairs[1], model, "cv_grouped")]
        for model in ("es-cosine", "en-cosine")
    )
    gaps = [a - b for a, b in zip(first, second, strict=True)]
    assert found.value == pytest.approx(fmean(gaps))
    assert found.spread.between_seeds == pytest.approx([sum((gap - fmean(gaps)) ** 2 for gap in gaps) / 2])


def test_each_metric_is_set_against_the_better_constant_answer(pairs):
    differences = differences_of(*pairs)
    main = {row["model"]: row for row in listed(*main_tables(differences))}
    assert float(main["always yes"][f"near → {FAR} F1"]) == pytest.approx(0.8)  # two thirds are paraphrases
    table = section(differences, "Comparisons")["near-cv_grouped-baseline-comparisons"]
    f1, accuracy = (row for row in listed(table) if row["A"] == "es-cosine")
    assert (f1["B"], accuracy["B"]) == ("always yes", "always no")
    assert float(f1["A − B"]) == pytest.approx(float(main["es-cosine"]["near cv_grouped F1"]) - 0.5)


def test_a_row_with_extra_data_says_so_in_its_label(pairs):
    experiment, records = pairs[0], changed(pairs[1], "fine-tuned", settings={"pretrain": {"items": 9}})
    label, differences = "fine-tuned (extra data)", differences_of(experiment, records)
    (main,) = main_tables(differences)
    assert all(label.encode() in content for content in table_files(main).values())
    assert label in differences.results.models and label in summary_text(experiment, records, "")
    assert f"pairs: {label} / near" in [row.name for row in rows_of(experiment, records).values()]


def test_a_row_whose_seeds_all_failed_stays(pairs, documents):
    experiment, records = pairs[0], failing(pairs[1], "en-cosine")
    differences = differences_of(experiment, records)
    for table in (*main_tables(differences), *paraphrase_tables(differences.results)):
        assert "| en-cosine | failed, 0 of 3 |" in markdown(table)
    assert summary_text(experiment, records, "").count("failed, 0 of 3") == 3  # with transfer and the user's metric

    experiment, records = documents[0], failing(documents[1], "bert / weak")
    assert "| bert / weak | ours, failed, 0 of 2 seeds |" in markdown(
        next(paper_tables(Results([(experiment, records)])))
    )
    search = as_a_search(failing(records, "bert / ours"), "bert / ours", "bert / weak", variant="ours")[4:]
    assert "| ours | failed, 0 of 2 points |" in markdown(*main_tables(differences_of(experiment, search)))


def test_folds_that_chose_a_point_do_not_test_it(pairs):
    experiment = replace(pairs[0], spec={**pairs[0].spec, "reference": "searched"})
    twins = changed(pairs[1][3:6], "en-cosine", model="plain")
    records = [*as_a_search(pairs[1][:6], "es-cosine", "en-cosine", model="searched"), *twins]
    tables = {name: listed(one) for name, one in section(differences_of(experiment, records), "Comparisons").items()}
    on_folds = [*tables["near-f1-comparisons"], *tables["near-cv_grouped-baseline-comparisons"][::2]]
    assert {(row["Holm p"], row["95% low"], row["finding"][:10]) for row in on_folds} == {("", "", "not tested")}
    assert all(row["Holm p"] for row in tables["near-on-1-comparisons"])


def test_nor_do_they_test_it_under_the_final_spec(pairs):
    def p_values(tuned_on):
        experiment = replace(pairs[0], spec={**pairs[0].spec, "tuned_on": tuned_on})
        tables = section(differences_of(experiment, pairs[1]), "Comparisons")
        return [row["Holm p"] for row in listed(tables["near-f1-comparisons"])]

    assert all(p_values([])) and not any(p_values([pairs[0].datasets["near"].fingerprints["train"]]))


@pytest.mark.parametrize("chose", ["point", "epoch"])
def test_dev_that_chose_a_point_or_an_epoch_gives_no_mark(documents, chose):
    data = documents[0].datasets["near"]
    without_test = replace(data, sizes={"train": 4, "dev": 20})
    experiment, records = replace(documents[0], datasets={"near": without_test}, tests={}), documents[1]
    records = [replace(own, tests={}) for own in records]
    assert all(row["Holm p"] for row in listed(*question_tables(differences_of(experiment, records))))
    if chose == "point":
        records = [*as_a_search(records, "bert / ours", "bert / weak", variant="ours"), *records[6:]]
    else:
        records = [
            replace(own, result=replace(own.result, metrics={**own.metrics, "curve": [1, 2]})) for own in records
        ]
    differences = differences_of(experiment, records)
    assert listed(*question_tables(differences))[0]["Holm p"] == ""
    tested = [row["A"] for row in listed(next(differences.tables("near", "dev"))) if row["Holm p"]]
    assert set(tested) == ({"roberta / weak"} if chose == "point" else set())
    assert ("†" in markdown(*main_tables(differences))) == (chose == "point")


def test_a_searchs_best_point_meets_the_others_on_test_data_or_not_at_all(documents, monkeypatch):
    monkeypatch.setattr("jobs.report.search.heat_map", lambda *_: None)
    records = as_a_search(documents[1][4:], "bert / ours", "bert / weak", variant=None)

    def tables(experiment):
        parts = search_parts(experiment, records, differences_of(experiment, records), "")
        return [part for part in parts if isinstance(part, Table)]

    accuracies = [own.metrics_on("test")["acc"] for own in records]
    (row,) = listed(tables(documents[0])[1])
    assert float(row["A − B"]) == pytest.approx(fmean(accuracies[:2]) - fmean(accuracies[2:]))
    data = documents[0].datasets["near"]
    same = replace(data, fingerprints={**data.fingerprints, "test": data.fingerprints["dev"]})
    assert [table.name for table in tables(replace(documents[0], datasets={"near": same}))] == ["search-bert"]
