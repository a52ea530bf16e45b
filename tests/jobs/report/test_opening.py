"""A report opens on sentences that agree with its tables, and that flatter no row."""

import html
import re
import shlex
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import pyarrow.parquet as pq
import pytest
from scipy import stats
from sklearn.metrics import f1_score

from jobs.api.results import data_frame
from jobs.report.comparisons import Differences
from jobs.report.findings import findings
from jobs.report.page import report_files, report_tables
from jobs.report.search_findings import next_step, search_findings
from jobs.results.results import Results
from jobs.store.job_files import Failure
from jobs.store.location import Location
from jobs.store.tables import split_file
from tests.jobs.report.papers import as_answers, ordering_paper, paraphrase_paper, rows
from tests.jobs.report.test_defaults import classified
from tests.jobs.report.test_report import paraphrase


@pytest.fixture(scope="module")
def grid(tmp_path_factory):
    storage = Location(str(tmp_path_factory.mktemp("a grid")))
    return ordering_paper(storage, variants={"ours": 0.5, "<close>": 0.51, "weak": 1.5}, reference=None)


def said(experiment, records):
    return " ".join(findings(Differences(Results([(experiment, records)]))))


def with_dev(records, scores):
    def changed(record):
        if record.trial.variant not in scores:
            return record
        dev = {**record.metrics["dev"], "acc": scores[record.trial.variant]}
        return replace(record, result=replace(record.result, metrics={**record.metrics, "dev": dev}))

    return list(map(changed, records))


def test_the_page_opens_on_the_tables_own_verdicts_and_folds_the_rest(grid):
    files = report_files([(grid[0], with_dev(grid[1], {"ours": 99}))])
    page = files["report.html"].decode()
    opening = html.unescape(page[: page.index("</details>")])
    close, weak = rows(files, "near-comparisons")[:2]
    assert "the best of 3 rows by validation is ours." in opening
    assert f"better than weak ({float(weak['A − B']):+.2f}, p " in opening and weak["finding"] == "A is better"
    assert f"can't tell it from <close> ({float(close['A − B']):+.2f}, p = {float(close['Holm p']):.3f})" in opening
    assert opening.count("<table>") == 1 and "<close>" not in page and "<script" not in page
    assert set(re.findall(r" open>\n<summary><h2>(\w+)", page)) <= {"Findings", "Notes"}


def test_test_data_never_choose_the_best_row(grid):
    text = said(grid[0], with_dev(grid[1], {"weak": 99}))
    assert "by validation is weak." in text and "it is worse than ours (-" in text and "better than" not in text
    assert "but picking a row by that flatters it" in text


def test_with_a_reference_the_other_rows_are_called_untested(grid):
    experiment = replace(grid[0], spec={**grid[0].spec, "reference": "weak"})
    text = said(experiment, with_dev(grid[1], {"ours": 99}))
    assert "better than weak" in text and "not tested against <close>, as rows meet only the reference" in text


def test_extra_data_missing_seeds_and_failed_rows_are_named(grid):
    def changed(record):
        trial = record.trial
        if trial.variant == "weak" or (trial.variant == "ours" and trial.seed):
            record = replace(record, result=None, tests={}, failure=Failure("out of memory", ""))
        if trial.variant == "ours":
            record = replace(record, trial=replace(trial, settings={**trial.settings, "extra_train": True}))
        return record

    text = said(grid[0], list(map(changed, with_dev(grid[1], {"ours": 99}))))
    assert "(1 of 3 seeds)" in text and "With one seed" in text and "weak (failed, 0 of 3)" in text
    assert "head start (extra data) is not shared by <close>" in text


def test_data_that_chose_the_settings_support_nothing(grid):
    tuned = replace(grid[0], spec={**grid[0].spec, "tuned_on": [grid[0].datasets["near"].fingerprints["test"]]})
    text = said(tuned, grid[1])
    assert "That flatters it" in text and "not tested against" in text and "supports" not in text


def test_a_tie_on_validation_is_said(grid):
    assert "is ours. It ties on validation with weak," in said(grid[0], with_dev(grid[1], {"ours": 99, "weak": 99}))
    experiment, records = as_search(grid, [0, 50], {"ours": 50, "weak": 0})
    records = [replace(record, result=records[0].result) for record in records]
    (text,) = search_findings(experiment, records, Differences(Results([(experiment, records)])))
    assert "It ties on validation with 1 more" in text


def test_answers_are_tested_against_and_never_ranked_by_validation(grid):
    experiment = replace(grid[0], spec={**grid[0].spec, "reference": "llm"})
    answers, weak = as_answers(grid[1][0]), grid[1][-3:]
    text = said(experiment, [*weak, answers])
    assert "the only trained row with a result is weak." in text and "worse than llm (answers) (-" in text
    assert "is that of llm (answers)." in text and "another set of answers" in text and "one seed" not in text
    assert said(experiment, [answers]) == "On near, no trained row has a result, so none is called the best."


@pytest.mark.parametrize("trained", [0, 6])
def test_every_table_beside_answers_to_pairs_becomes_a_data_frame(tmp_path, trained):
    experiment, records = paraphrase_paper(Location(str(tmp_path)))
    records = [*records[:trained], as_answers(records[-1])]
    tables = {table.name: data_frame(table) for table in report_tables([(experiment, records)])}
    assert list(tables["main"]["model"])[trained // 3] == "llm (answers)"
    assert "rank last" not in said(experiment, records)


def test_a_plugin_has_findings_from_the_defaults(tmp_path):
    text = said(*classified(tmp_path))
    assert "Its accuracy on news test is 0." in text and "better than weak" in text and "With one seed" in text


def expected(text):
    (found,) = re.findall(r"expect an F1 of (\S+) \(95% interval (\S+) to (\S+)\)", text)
    return tuple(map(float, found))


def test_the_f1_to_expect_has_the_interval_of_a_plain_bootstrap(tmp_path):
    experiment, records = paraphrase_paper(Location(str(tmp_path)))
    table = pq.read_table(records[0].predictions("test").path)
    gold, label = (table[name].to_numpy().reshape(-1, 2) for name in ("gold", "label"))  # two pairs to a group

    def f1(groups):
        return 2 * (gold * label)[groups].sum() / (gold + label)[groups].sum()

    interval = stats.bootstrap((range(len(gold)),), f1, n_resamples=999, method="basic", rng=0).confidence_interval
    text = said(experiment, records[:1])
    assert expected(text) == pytest.approx((f1_score(gold.ravel(), label.ravel()), *interval), abs=0.012)
    assert "from near test (one seed)" in text and "always yes" in text and "flatters" not in text


def test_without_new_test_pairs_the_f1_is_from_grouped_folds(tmp_path):
    experiment, records = paraphrase_paper(Location(str(tmp_path)), grouped=True)
    results = Results([(experiment, records)])
    for split in ("test", "dev"):
        results.datasets["near"].fingerprints[split] = results.fingerprint("near", "train")
    text = " ".join(results.reporter.expectation(results, "near", "es-cosine"))
    tables = [pq.read_table(record.predictions("cv_grouped").path) for record in records[:3]]
    assert expected(text)[0] == pytest.approx(fmean(f1_score(one["gold"], one["label"]) for one in tables), abs=5e-4)
    assert "100% of the pairs of near test" in text and "these data also chose it among the rows" in text


def test_pairs_are_not_called_new_if_the_training_pairs_are_lost(tmp_path):
    experiment, records = paraphrase_paper(Location(str(tmp_path)))
    Path(split_file(experiment.storage, experiment.datasets["near"].fingerprints["train"]).path).unlink()
    assert "No F1 can be given for new sentences" in said(experiment, records)


def test_a_row_that_validation_cannot_rank_is_named(tmp_path):
    text = said(*paraphrase_paper(Location(str(tmp_path))))
    assert "rank last, whatever their figures: fine-tuned." in text and "it is worse than fine-tuned" in text


def test_stratified_folds_give_no_f1_to_expect(tmp_path):
    assert "No F1 can be given for new sentences" in said(*paraphrase(Location(str(tmp_path))))


def as_search(grid, space, points, reshuffle=0):
    """`points` has the value of `remove` that each variant's trials stand for."""
    experiment, records = grid[0], with_dev(grid[1], {"ours": 99})
    spec = {"search": {"remove": space, "points": None}, "augment": {"reshuffle": reshuffle}, "per_model": {}}
    records = [
        replace(own, trial=replace(own.trial, variant=None, point={"remove": points[own.trial.variant]}))
        for own in records
        if own.trial.variant in points
    ]
    return replace(experiment, spec={**experiment.spec, **spec, "limit": {"train": 4}}), records


@pytest.mark.parametrize(
    ("space", "points", "reshuffle", "phrases"),
    [
        ([0, 50], {"ours": 50, "weak": 0}, 0, ["helped: remove 50 against none (remove 0)", "try remove above 50"]),
        ([0, 50], {"ours": 0, "weak": 50}, 0, ["did harm: remove 50 against none", "Acc is -", "at no edge"]),
        ([0, 25, 50], {"ours": 25, "<close>": 0, "weak": 50}, 0, ["made no difference that the test", "at no edge"]),
        ([0, 50], {"ours": 0, "weak": 50}, 100, ["no point without it was tried", "with no reshuffle."]),
        ({"low": 10, "high": 90}, {"ours": 12, "weak": 50}, 0, ["is not known", "try remove below 10"]),
    ],
)
def test_a_search_says_whether_augmentation_helped_and_where_its_best_point_is(grid, space, points, reshuffle, phrases):
    experiment, records = as_search(grid, space, points, reshuffle)
    (text,) = search_findings(experiment, records, Differences(Results([(experiment, records)])))
    assert [phrase for phrase in phrases if phrase not in text] == [], text


def test_a_search_gives_a_command_that_a_shell_reads_whole_once_it_has_ended(grid):
    experiment, records = as_search(grid, [0, 50], {"ours": 50, "weak": 0})
    final = str(experiment.folder / "final.yaml")
    assert shlex.split(next_step(experiment, records)[1]) == [
        *("sentlab", "run", final),
        *("seeds=[0, 1, 2, 3, 4]", "limit={}"),
    ]
    assert next_step(experiment, [*records[1:], replace(records[0], result=None)])[1] == ""


def test_the_next_command_keeps_the_test_items_that_answers_were_made_for(grid):
    experiment, records = as_search(grid, [0, 50], {"ours": 50, "weak": 0})
    spec = {**experiment.spec, "limit": {"train": 4, "test": 80}, "answers": {"llm": {"near": "answers.csv"}}}
    _, command = next_step(replace(experiment, spec=spec), [*records, as_answers(records[0])])
    assert shlex.split(command)[-1] == "limit={test: 80}"


def test_the_next_step_says_that_variants_keep_their_limits(grid):
    experiment, records = as_search(grid, [0, 50], {"ours": 50, "weak": 0})
    sentence, command = next_step(replace(experiment, variants={"ours": experiment.spec}), records)
    assert "still on the part of the data" in sentence and "limit=" not in command
