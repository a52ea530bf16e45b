"""What a report adds for a paper: the main table, transfer, baselines, sources and error analysis."""

import shutil
import subprocess
from dataclasses import replace
from statistics import fmean, stdev

import numpy as np
import pyarrow.parquet as pq
import pytest
from scipy import stats
from sklearn import metrics

from coherence.metrics import summarize
from jobs.report.comparisons import Differences
from jobs.report.metric_tables import main_tables
from jobs.report.page import report_files
from jobs.report.remarks import remarks
from jobs.report.table import markdown, table_files
from jobs.results.custom_metrics import CustomMetrics
from jobs.results.files import save_results
from jobs.results.results import Results
from jobs.store.location import Location
from jobs.tasks.ordering.paper_tables import question_tables
from jobs.tasks.ordering.task import TASK as ORDERING
from tests.jobs.report.papers import FAR, ordering_paper, paraphrase_paper, rows


@pytest.fixture(scope="module")
def ordering(tmp_path_factory):
    outcome = ordering_paper(Location(str(tmp_path_factory.mktemp("ordering"))))
    return *outcome, report_files([outcome])


@pytest.fixture(scope="module")
def paraphrase(tmp_path_factory):
    outcome = paraphrase_paper(Location(str(tmp_path_factory.mktemp("paraphrase"))))
    return *outcome, report_files([outcome])


@pytest.fixture
def storage(tmp_path):
    return Location(str(tmp_path))


def seeds_of(records, row):
    return [record for record in records if row == (record.trial.variant or record.trial.model)]


def answers(record, split):
    return pq.read_table(record.predictions(split).path).to_pydict()


def by_model(files, name):
    return {row["model"]: row for row in rows(files, name)}


def test_the_main_table_has_each_variant_on_each_test_set_above_the_baselines(ordering):
    _, records, files = ordering
    table = by_model(files, "main")
    assert list(table) == ["ours", "close", "weak", "untrained", "order as shown", "chance"]
    taus = [record.metrics_on(f"tests.{FAR}")["tau"] for record in seeds_of(records, "weak")]
    assert float(table["weak"][f"near → {FAR} Tau"]) == fmean(taus)
    assert float(table["weak"][f"near → {FAR} Tau sd"]) == stdev(taus)
    # Shown as 021, 0321, 04321 and 054321, which have 1, 2, 1 and 2 of their 18 sentences in place.
    assert float(table["order as shown"][f"near → {FAR} Acc"]) == pytest.approx(100 * 6 / 18)
    assert float(table["chance"]["near test Acc"]) == pytest.approx(100 * 4 / 18)
    assert table["chance"]["near test my_metric"] == "" and float(table["ours"]["near test my_metric"]) > 0.5
    assert by_model(files, "table2-results")["order as shown"]["source"] == "baseline"
    assert b"\\midrule\norder as shown" in files["tables/main.tex"]


def test_marks_are_the_supported_comparisons_and_stay_out_of_csv(ordering):
    files = ordering[2]
    cells = {line.split(" | ")[0][2:]: line.split(" | ") for line in files["tables/main.md"].decode().splitlines()}
    findings = {row["A"]: row["finding"] for row in rows(files, "near-comparisons") if row["metric"] == "Acc"}
    assert findings == {"close": "not supported", "weak": "B is better", "untrained": "B is better"}
    assert [name for name in ("ours", *findings) if cells[name][2].endswith("†")] == ["weak", "untrained"]
    assert b"\\rlap{$^\\dagger$}" in files["tables/main.tex"] and b"\\textbf{" in files["tables/main.tex"]
    assert "<sup>†</sup>" in files["report.html"].decode() and b"far <b>" not in files["report.html"]
    assert not set("†*") & set(files["tables/main.csv"].decode())


def test_figures_that_read_the_same_are_all_bold(storage):
    outcome = ordering_paper(storage, seeds=1)
    for record, acc in zip(outcome[1], (90.004, 89.996, 89.994, 20), strict=True):
        record.metrics["test"]["acc"] = acc
    (table,) = main_tables(Differences(Results([outcome])))
    assert [row[2].bold for row in table.rows] == [True, True, False, False, False, False]
    assert "| ours | 1 | **90.00** |" in markdown(table)


def test_no_value_of_a_users_metric_is_called_the_best(ordering):
    (table,) = main_tables(Differences(Results([ordering[:2]])))
    bold = {table.header[place] for row in table.rows for place, cell in enumerate(row) if getattr(cell, "bold", False)}
    assert "my_metric" in table.header and bold == {"Acc", "Tau", "PMR"}
    assert "Nothing is bold under my_metric" in table.notes[1]


def test_holm_covers_one_metric_on_one_test_set_against_the_reference(ordering):
    files = ordering[2]
    for name in ("near-comparisons", "near-on-1-comparisons"):
        assert [row["B"] for row in rows(files, name)] == ["ours"] * 9
        assert b"corrected for 3 comparisons with the reference, for each metric" in files[f"tables/{name}.md"]
        assert all(bool(row["seeds needed"]) == (row["finding"] == "not supported") for row in rows(files, name))


def test_a_row_with_the_references_own_trials_is_not_tested(storage):
    experiment, records = ordering_paper(storage, variants={"ours": 0.5, "weak": 2})
    twins = [replace(record, trial=replace(record.trial, variant="twin")) for record in seeds_of(records, "ours")]
    table = next(Differences(Results([(experiment, records + twins)])).tables("near", "test"))
    assert [row[7] for row in table.rows[:2]] == ["B is better", "the same trials"]
    assert "corrected for 1 comparison with" in table.notes[-1]


def test_a_users_metric_has_the_interval_of_a_paired_t_test_once_a_run_has_resampled_it(storage, tmp_path):
    experiment, records = ordering_paper(storage, variants={"ours": 0.5, "weak": 2}, seeds=1)
    assert not list(Differences(Results([(experiment, records)])).custom_tables("near", "test"))
    assert "my_metric is yet to be resampled" in " ".join(remarks(experiment, records))

    (tmp_path / "mine.py").write_text("def opens(orders, gold): return sum(o[0] == 0 for o in orders) / len(gold)")
    metrics = CustomMetrics(["mine:opens"], tmp_path, ORDERING, {})
    experiment = replace(experiment, metrics_digest=metrics.digest)
    metrics.compute_missing(experiment, experiment.records(), pytest.fail)
    (table,) = Differences(Results([(experiment, experiment.records())])).custom_tables("near", "test")
    (row,) = rows(table_files(table), "near-test-own-comparisons")
    ours, weak = ([float(order[0] == 0) for order in answers(record, "test")["order"]] for record in records)
    expected = stats.ttest_rel(weak, ours).confidence_interval()
    assert (float(row["95% low"]), float(row["95% high"])) == pytest.approx(expected, abs=0.015)
    assert row["finding"] == "B is higher (one seed)"


def test_models_meet_their_own_reference_and_the_questions_keep_variants_apart(storage):
    outcome = ordering_paper(storage, models=("roberta", "bert"), variants={"ours": 0.5, "weak": 2}, seeds=2)
    results = Results([outcome])
    assert results.pairs(results.models) == [("roberta / weak", "roberta / ours"), ("bert / weak", "bert / ours")]
    assert results.pairs(["roberta / weak", "bert / ours"]) == []
    (table,) = question_tables(Differences(results))
    found = {row["variant"]: float(row["A − B"]) for row in rows(table_files(table), "questions")}
    for variant in ("ours", "weak"):
        accuracies = [record.metrics_on("test")["acc"] for record in seeds_of(outcome[1], variant)]
        assert found[variant] == pytest.approx(fmean(accuracies[:2]) - fmean(accuracies[2:]))


def test_two_experiments_test_sets_of_one_name_stay_apart(storage):
    first = ordering_paper(storage, "first", variants={"ours": 0.5}, seeds=1)
    second = ordering_paper(storage, "second", variants={"weak": 2}, seeds=1, reference=None, far_size=12)
    (table,) = main_tables(Differences(Results([first, second])))
    found = by_model(table_files(table), "main")["second: weak"]
    assert found[f"near → {FAR} Acc"] == ""
    assert float(found[f"near → {FAR} (second) Acc"]) == second[1][0].metrics_on(f"tests.{FAR}")["acc"]


def test_the_transfer_matrix_is_tabled_and_drawn(ordering):
    _, records, files = ordering
    for metric in ("acc", "tau", "pmr"):
        expected = fmean(record.metrics_on(f"tests.{FAR}")[metric] for record in seeds_of(records, "ours"))
        assert float(by_model(files, f"transfer-{metric}")["ours"][f"tested on {FAR}"]) == expected
    cell = float(by_model(files, "transfer-acc")["weak"][f"tested on {FAR}"])
    assert f">{cell:.2f}<".encode() in files["figures/transfer-acc.svg"]


def test_each_source_has_the_figures_of_its_own_items(ordering, paraphrase):
    experiment, records, files = ordering
    expected = [100 * fmean(answers(record, "test")["exact"][30:]) for record in seeds_of(records, "ours")]
    found = save_results(experiment, records)["trials"][0]["sources"]
    assert list(found) == ["test"] and found["test"]["b.txt"]["items"] == 50
    whole = summarize(answers(records[0], "test")["order"][:30])
    assert found["test"]["a.txt"] == pytest.approx({"items": 30, **{key: whole[key] for key in ("acc", "tau", "pmr")}})
    table = {(row["source"], row["model"]): row for row in rows(files, "near-sources")}
    assert float(table["b.txt", "ours"]["PMR"]) == pytest.approx(fmean(expected))

    experiment, records, _ = paraphrase
    found = save_results(experiment, records)["trials"][0]["sources"]
    own = answers(records[0], "cv")
    assert found["cv"]["a.csv"]["f1"] == pytest.approx(metrics.f1_score(own["gold"][:50], own["label"][:50]))


def test_accuracy_by_length_is_tabled_for_both_tasks(ordering, paraphrase):
    row = rows(ordering[2], "near-test-by-length")[1]
    expected = fmean(fmean(answers(record, "test")["acc"][1::4]) for record in seeds_of(ordering[1], "weak"))
    assert (row["sentences"], row["documents"], float(row["order as shown"])) == ("4", "20", 50)
    assert float(row["weak"]) == pytest.approx(expected)

    row = rows(paraphrase[2], "near-test-by-length")[4]
    seeds = [answers(record, "test") for record in seeds_of(paraphrase[1], "es-cosine")]
    expected = fmean(metrics.accuracy_score(own["gold"][4::5], own["label"][4::5]) for own in seeds)
    assert (row["words in both texts"], float(row["pairs"])) == ("7", 30)
    assert float(row["es-cosine"]) == pytest.approx(expected)


def test_the_worst_cases_are_those_that_the_reference_gets_right(ordering, paraphrase):
    def best(records, row):
        return answers(max(seeds_of(records, row), key=lambda record: record.score), "test")

    ours, weak = best(ordering[1], "ours"), best(ordering[1], "weak")
    listed = [row for row in rows(ordering[2], "near-test-worst-cases") if row["wrong"] == "weak"]
    lowest = sorted(tau for tau, exact in zip(weak["tau"], ours["exact"], strict=True) if exact)[:3]
    assert [float(row["tau"]) for row in listed] == lowest
    assert all(row["sentences in gold order"].startswith(f"(1) test {row['document'][4:]} 0") for row in listed)

    for row in rows(paraphrase[2], "near-test-worst-cases"):
        index, right, wrong = int(row["pair"][4:]), best(paraphrase[1], "es-cosine"), best(paraphrase[1], row["wrong"])
        assert right["label"][index] == right["gold"][index] != wrong["label"][index]


def test_confusion_auc_and_mcc_are_scikit_learns(paraphrase):
    _, records, files = paraphrase
    row = next(row for row in rows(files, "near-confusion") if (row["split"], row["model"]) == (FAR, "en-cosine"))
    seeds = [answers(record, f"tests.{FAR}") for record in seeds_of(records, "en-cosine")]
    counts = np.mean([metrics.confusion_matrix(own["gold"], own["label"]).ravel() for own in seeds], axis=0)
    names = ("true negatives", "false positives", "false negatives", "true positives")
    assert [float(row[name]) for name in names] == pytest.approx(counts)
    assert float(row["AUC"]) == pytest.approx(fmean(metrics.roc_auc_score(o["gold"], o["probability"]) for o in seeds))
    assert float(row["MCC"]) == pytest.approx(fmean(metrics.matthews_corrcoef(o["gold"], o["label"]) for o in seeds))


def test_the_majority_class_is_chosen_on_the_training_labels(paraphrase):
    majority = by_model(paraphrase[2], "main")["majority class"]
    assert float(majority["near test Accuracy"]) == float(majority[f"near → {FAR} Accuracy"]) == pytest.approx(1 / 3)
    assert float(by_model(paraphrase[2], "table1-cross-validation")["majority class"]["accuracy"]) == 80 / 120


def test_fine_tuned_is_compared_on_dev_and_every_test_set(paraphrase):
    _, records, files = paraphrase
    for name, split in (("dev", "dev"), ("test", "test"), ("on-1", f"tests.{FAR}")):
        table = {(row["metric"], row["A"]): row for row in rows(files, f"near-{name}-comparisons")}
        for heading, score in (("F1", metrics.f1_score), ("Accuracy", metrics.accuracy_score)):
            both = ([answers(own, split) for own in seeds_of(records, row)] for row in ("fine-tuned", "es-cosine"))
            first, second = (fmean(score(own["gold"], own["label"]) for own in seeds) for seeds in both)
            assert float(table[heading, "fine-tuned"]["A − B"]) == pytest.approx(first - second)


def test_untrained_rows_and_pairs_with_no_test_set_make_one_report(storage):
    untrained = ordering_paper(storage, variants={"untrained": 50}, seeds=1, reference=None)
    files = report_files([untrained, paraphrase_paper(storage, has_test=False)])
    assert "untrained" in by_model(files, "ordering-main") and "figures/learning-curves.svg" in files
    fine_tuned = by_model(files, "paraphrase-main")["fine-tuned"]
    assert fine_tuned["near cv F1"] == "" and float(fine_tuned["near holdout F1"]) > 0.8


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex, with booktabs and adjustbox")
def test_the_latex_tables_compile(ordering, paraphrase, tmp_path):
    files = [*ordering[2].items(), *paraphrase[2].items()]
    body = "\\clearpage\n".join(content.decode() for name, content in files if name.endswith(".tex"))
    preamble = r"\documentclass{article}\usepackage[T1]{fontenc}\usepackage{booktabs,adjustbox}\begin{document}"
    (tmp_path / "all.tex").write_text(f"{preamble}\n{body}\\end{{document}}")
    done = subprocess.run(["pdflatex", "-halt-on-error", "all"], cwd=tmp_path, capture_output=True, input=b"")
    assert done.returncode == 0, done.stdout[-2000:]
