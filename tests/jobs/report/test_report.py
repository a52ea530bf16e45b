"""Reports on made-up predictions, whose figures are worked out here in other ways."""

import html
import random
import re
import shutil
import subprocess
from dataclasses import asdict, replace
from itertools import permutations
from pathlib import Path
from statistics import fmean, stdev
from xml.etree import ElementTree

import pyarrow.parquet as pq
import pytest
from sklearn.metrics import f1_score

from coherence import metrics
from coherence.settings import ENCODERS
from corpora import Document, Pair
from corpora.splits import fingerprint
from jobs.report import provenance
from jobs.report.comparisons import Differences
from jobs.report.page import report_files
from jobs.report.remarks import remarks
from jobs.report.table import table_files
from jobs.results.results import Results
from jobs.run.summary import summary_text
from jobs.store.job_files import JobFiles
from jobs.store.location import Location
from jobs.store.tables import Splits, share_splits, write_predictions
from jobs.store.trials import Trial
from jobs.tasks.ordering.paper_tables import chance, paper_tables, question_tables
from jobs.tasks.paraphrase.paper_tables import paper_tables as paraphrase_tables
from tests.jobs.made_up import finish, made_up_experiment
from tests.jobs.report.papers import rows

NASTY = "=1+1 <script>a_b</script> 5% | $x$ & \\y {z} #~^"
NOISE = {"roberta": 0.4, "bert": 1.2, "xlm-r": 0.7, "mbert": 1.2, NASTY.replace("/", ""): 3}


def stored(storage, name, task, dataset, items, trials):
    """`trials` maps a model and seed to its result and its predictions by split, or to None if it is unfinished."""
    splits = Splits(items, {split: fingerprint(own) for split, own in items.items()}, ())
    share_splits(splits, storage)
    planned = []
    for (model, seed), outcome in trials.items():
        pretrained = {"encoder": {"name": ENCODERS.get(model, model), "revision": "abc123"}}
        settings = {"pretrained": pretrained, "evaluate": {"long_document": 12}}
        planned.append(Trial(f"{name}{len(planned)}", model, dataset, seed, settings, 1, 1))
        if outcome:
            files = JobFiles(storage, planned[-1].id)
            with (files.folder / "outputs").filling() as folder:
                for split, answers in outcome[1].items():
                    write_predictions(folder, split, answers)
            finish(files, outcome[0])
    spec = {"task": task, "keep_models": "best", "published": {"nips": "nips", "parmex": "parmex"}}
    experiment = made_up_experiment(storage, name, spec, {dataset: splits.record}, planned)
    return experiment, experiment.records()


def ordering(storage, name, models, seeds, dataset="nips", unfinished=()):
    lengths = [2, 3, 5, 9, 10, 12] * 25
    documents = tuple(Document(f"d{i}", tuple(f"{NASTY} {i} {j}" for j in range(n))) for i, n in enumerate(lengths))

    def trial(model, seed):
        rng = random.Random(f"{name} {model} {seed}")
        orders = [sorted(range(n), key=lambda gold: rng.gauss(gold, NOISE[model])) for n in lengths]
        scores = metrics.summarize(orders) | metrics.summarize_long(orders, 12)
        rows = [
            {"order": o, "acc": metrics.accuracy(o), "tau": metrics.kendall_tau(o), "exact": metrics.is_exact(o)}
            for o in orders
        ]
        curve = [{"epoch": 1, "metrics": {"dev_acc": scores["acc"]}}]
        return {"dev": scores, "test": scores, "curve": curve, "train_seconds": 60}, {"dev": rows, "test": rows}

    trials = {(m, s): None if (m, s) in unfinished else trial(m, s) for m in models for s in seeds}
    return stored(storage, name, "ordering", dataset, dict.fromkeys(("train", "dev", "test"), documents), trials)


def paraphrase(storage):
    pairs = tuple(Pair(f"p{i}", f"{NASTY} {i // 5}", f"«Wałęsa» ≥ λ\u200b {i}", int(i % 3 == 0)) for i in range(600))

    def trial(noise):
        rng = random.Random(noise)
        chances = [min(1, max(0, rng.gauss(pair.label, noise))) for pair in pairs]
        rows = [
            {**asdict(p), "gold": p.label, "label": int(c > 0.5), "probability": c}
            for p, c in zip(pairs, chances, strict=True)
        ]
        f1 = f1_score([row["gold"] for row in rows], [row["label"] for row in rows])
        cv = dict.fromkeys(("f1", "accuracy", "precision", "recall"), f1)
        curve = {"sizes": [100, 200], "f1": [0.5, f1]}
        return {"cv": cv, "cv_grouped": None, "densities": {}, "learning_curve": curve}, {"cv": rows}

    trials = {("es-cosine", 0): trial(0.6), ("ensemble-logreg", 0): trial(0.3)}
    return stored(storage, "pairs", "paraphrase", "parmex", {"train": pairs}, trials)


@pytest.fixture
def storage(tmp_path):
    return Location(str(tmp_path))


@pytest.fixture(scope="module")
def grid(tmp_path_factory):
    outcome = ordering(Location(str(tmp_path_factory.mktemp("grid"))), "grid", NOISE, range(3))
    return outcome[1], report_files([outcome])


def test_our_rows_are_means_over_seeds_above_the_published_ones(grid):
    records, files = grid
    table = {(row["model"], row["source"]): row for row in rows(files, "table6-baselines")}
    accuracies = [record.metrics_on("test")["acc"] for record in records if record.trial.model == "bert"]
    ours = table["bert", "ours, 3 seeds"]
    assert (float(ours["nips test Acc"]), float(ours["nips test Acc sd"])) == (fmean(accuracies), stdev(accuracies))
    assert table["BERSON", "published"]["nips test PMR"] == "48.01"
    assert table["RankTxNet", "published"]["nips test Acc"] == ""
    assert [source for _, source in table].count("published") == 11
    assert b"nips is not the paper's split" in files["tables/table2-results.md"]


def test_table_5_is_over_ten_sentences_or_more_and_another_limit_has_a_table_without_published_rows(grid):
    records, files = grid
    expected = []
    for record in (record for record in records if record.trial.model == "bert"):
        orders = pq.read_table(Path(record.predictions("test").path))["order"].to_pylist()
        placed = [gold == place for order in orders[4::6] + orders[5::6] for place, gold in enumerate(order)]
        expected.append(100 * fmean(placed))
    table = {row["model"]: float(row["nips test Acc"]) for row in rows(files, "table5-long-documents")}
    assert (table["bert"], table["BERT"], table["chance"]) == pytest.approx((fmean(expected), 26.0, 100 / 11))
    assert b"50 documents of 10 sentences or more" in files["tables/table5-long-documents.md"]
    assert b"25 documents of 12 sentences or more" in files["tables/long-documents.md"]
    own = {row["model"]: row for row in rows(files, "long-documents")}
    assert "BERT" not in own and float(own["chance"]["nips test Acc"]) == pytest.approx(100 / 12)


@pytest.mark.parametrize(
    ("name", "said", "recognised", "acc"),
    [
        ("roc-to-nips", True, "nips", 62.62),
        ("roc", True, None, None),
        ("aan", True, "acl", None),
        ("nips", False, "nips", None),
        ("nips", {"nips": False}, "nips", None),
        ("mine", {"mine": "aan"}, None, 72.56),
        ("mine", None, "sind", 55.98),  # a spec from before the key
    ],
)
def test_published_rows_follow_the_content_or_the_spec_and_never_the_name(
    storage, monkeypatch, name, said, recognised, acc
):
    experiment, records = ordering(storage, "one", ["bert"], [0], dataset=name)
    experiment.spec["published"] = said
    if said is None:
        del experiment.spec["published"]
    results = Results([(experiment, records)])
    if recognised:
        monkeypatch.setattr(provenance, "_known_marks", lambda _: {recognised: set(marks)})
        marks = provenance.marks_of(results.texts(name, "test"))
    theirs = {row[0]: row[2].value for row in next(paper_tables(results)).rows if row[1] == "published"}
    assert theirs.get("RoBERTa") == acc
    for notes in (next(paper_tables(results)).notes, results.reporter.split_notes(results, [(name, "test")])):
        assert any("stand-in for the paper's AAN" in note for note in notes) == (recognised == "acl")


def test_chance_is_the_mean_over_all_orders():
    lengths = (2, 3, 5)
    # As many orders of each length, so that sentences and documents weigh what they do in one data set.
    orders = [
        order for n in lengths for every in [list(permutations(range(n)))] for order in every * (120 // len(every))
    ]
    expected = metrics.summarize(orders)
    assert chance(lengths) == pytest.approx({name: expected[name] for name in expected if name != "lcs"})


def test_differences_equal_those_of_the_reported_figures_and_are_judged(grid):
    records, files = grid
    table = {(row["metric"], row["A"], row["B"]): row for row in rows(files, "nips-comparisons")}
    assert len(table) == 3 * 10
    for metric in ("Acc", "Tau", "PMR"):
        first, second = (
            fmean(e.metrics_on("test")[metric.lower()] for e in records if e.trial.model == m)
            for m in ("roberta", "bert")
        )
        assert float(table[metric, "roberta", "bert"]["A − B"]) == pytest.approx(first - second)
    assert table["Acc", "roberta", "bert"]["finding"] == "A is better"
    assert table["Acc", "bert", "mbert"]["finding"] == "not supported"


def test_the_papers_questions_are_answered_where_the_models_are_present(grid):
    table = {(row["A"], row["B"]): row for row in rows(grid[1], "questions")}
    assert list(table) == [
        ("RoBERTa", "BERT"),
        ("XLM-R", "mBERT"),
        ("RoBERTa family", "BERT family"),
        ("RoBERTa", "XLM-R"),
        ("BERT", "mBERT"),
        ("monolingual", "multilingual"),
    ]
    first, second, family = (float(row["A − B"]) for row in list(table.values())[:3])
    assert family == pytest.approx((first + second) / 2)
    assert float(table["RoBERTa", "BERT"]["published A − B"]) == pytest.approx(62.62 - 57.32)


def test_the_papers_differences_do_not_stand_beside_a_rivals(tmp_path):
    outcome = ordering(Location(str(tmp_path)), "rival", NOISE, range(2))
    for record in outcome[1]:
        record.trial.settings["method"] = "berson"
    (table,) = question_tables(Differences(Results([outcome])))
    assert {row["published A − B"] for row in rows(table_files(table), "questions")} == {""}


def test_users_text_stays_text_in_every_form(grid):
    files = grid[1]
    page = files["report.html"].decode()
    assert html.escape(NASTY) in page and "<script" not in page
    assert not re.search(r'(src|href)="(?!data:|#)', page)
    assert rows(files, "table2-results")[4]["model"] == "'" + NASTY.replace("/", "")
    assert r"=1+1 \<script\>a\_b\</script\> 5% \| \$x\$ \& \\y" in files["tables/nips-worst-documents.md"].decode()
    latex = files["tables/nips-worst-documents.tex"].decode()
    assert r"a\_b\textless{}/script\textgreater{} 5\% \textbar{} \$x\$ \& \textbackslash{}y \{z\} \#" in latex
    assert "$x$" in files["figures/learning-curves.svg"].decode()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex, with booktabs and adjustbox")
def test_the_latex_tables_compile(grid, storage, tmp_path):
    files = grid[1] | report_files([paraphrase(storage)])
    body = "\\clearpage\n".join(content.decode() for name, content in files.items() if name.endswith(".tex"))
    preamble = r"\documentclass{article}\usepackage[T1]{fontenc}\usepackage{booktabs,adjustbox}\begin{document}"
    (tmp_path / "all.tex").write_text(f"{preamble}\n{body}\\end{{document}}")
    done = subprocess.run(["pdflatex", "-halt-on-error", "all"], cwd=tmp_path, capture_output=True, input=b"")
    assert done.returncode == 0, done.stdout[-2000:]


def test_paraphrase_comparisons_use_scikit_learns_f1_and_flag_a_single_seed(storage):
    outcome = paraphrase(storage)
    files, (weak, strong) = report_files([outcome]), outcome[1]
    (row,) = rows(files, "parmex-f1-comparisons")
    assert float(row["A − B"]) == pytest.approx(weak.score - strong.score)
    assert row["finding"] == "B is better (one seed)"
    for mistake in rows(files, "parmex-mistakes"):
        assert (int(mistake["pair"][1:]) % 3 == 0) == (float(mistake["probability"]) <= 0.5)
    assert [row["seeds"] for row in rows(files, "table1-cross-validation")].count("published") == 6
    assert files["figures/parmex-precision-recall.pdf"].startswith(b"%PDF")


def test_a_joint_report_compares_across_experiments_unfinished_ones_too(storage):
    first = ordering(storage, "first", ["bert"], range(3), dataset="mine", unfinished=[("bert", 2)])
    second = ordering(storage, "second", ["bert"], range(2), dataset="the same by another name")
    files = report_files([first, second, paraphrase(storage)])
    assert [(row["model"], row["source"]) for row in rows(files, "table2-results")] == [
        ("first: bert", "ours, 2 of 3 seeds"),
        ("second: bert", "ours, 2 seeds"),
        ("chance", "expected"),
    ]
    assert {(row["A"], row["B"]) for row in rows(files, "mine-comparisons")} == {("first: bert", "second: bert")}
    assert b"first: 1 of 3 trials are unfinished" in files["report.html"] and "tables/parmex-mistakes.md" in files


def test_published_test_figures_never_stand_under_a_dev_heading(storage):
    experiment, records = ordering(storage, "untested", ["bert"], [0])
    del experiment.datasets["nips"].sizes["test"]
    records[0].metrics["test"] = None
    table = rows(report_files([(experiment, records)]), "table2-results")
    assert [row["source"] for row in table] == ["ours, 1 seed", "expected"] and "nips dev Acc" in table[0]


def test_a_report_stands_with_no_finished_trial_and_names_a_file_that_is_gone(storage):
    nothing = ordering(storage, "nothing", ["bert"], [0], unfinished=[("bert", 0)])
    assert b"1 of 1 trials are unfinished" in report_files([nothing])["report.html"]
    outcome = ordering(storage, "damaged", ["bert", "mbert", "roberta"], [0])
    gone, cut = (Path(record.predictions("test").path) for record in outcome[1][:2])
    gone.unlink()
    cut.write_bytes(cut.read_bytes()[:200])
    files = report_files([outcome])
    assert str(gone).encode() in files["report.html"] and len(rows(files, "table2-results")) > 2
    assert f"{cut} is damaged".encode() in files["report.html"] and b"report is incomplete" in files["report.html"]
    assert "tables/nips-comparisons.csv" not in files
    assert b"are left out, for bert, mbert." in files["tables/table5-long-documents.md"]


def test_control_characters_in_a_name_are_spelled_out_everywhere(storage):
    experiment, records = ordering(storage, "odd", ["bert"], [0], dataset="a\x1b[2J\x00\ufffe\nb")
    records = [replace(record, trial=replace(record.trial, model="m\x07\x9b\ud800")) for record in records]
    files = report_files([(experiment, records)])
    summary = summary_text(experiment, records, "")
    for text in [summary, *(content.decode() for name, content in files.items() if not name.endswith(".pdf"))]:
        assert not set(text) & set("\x1b\x00\ufffe\x07\x9b")
    assert r"a\u001b[2J\u0000\ufffe\nb  m\u0007\u009b\ud800" in summary
    assert r"m\u0007" in "".join(ElementTree.fromstring(files["figures/learning-curves.svg"]).itertext())


@pytest.mark.parametrize(
    ("gold", "answers", "flags"),
    [
        ("1110", "1111", ['answers "paraphrase" for every pair', '"paraphrase" has F1 0.857, and']),
        ("1000", "0000", ['answers "not a paraphrase" for every pair', '"paraphrase" has F1 0.400']),
        ("11000", "10000", []),
        ("1110000", "1000000", ['always answering "paraphrase" has F1 0.600.']),
        ("1000", "1100", ['"not a paraphrase" has accuracy 0.750']),
        ("11100", "11110", []),
        ("1111", "1111", []),
        ("????", "1111", ["one class only"]),
        ("????", "1011", []),
    ],
)
def test_one_class_and_no_better_than_the_majority_are_flagged(storage, gold, answers, flags):
    labels = [None if label == "?" else int(label) for label in gold]
    pairs = tuple(Pair(f"p{i}", "a", "b", label) for i, label in enumerate(labels))
    answered = [{"gold": label, "label": int(answer)} for label, answer in zip(labels, answers, strict=True)]
    cv = dict.fromkeys(("f1", "accuracy", "precision", "recall"), 0.5)
    trials = {("es-cosine", 0): ({"cv": cv}, {"cv": answered})}
    experiment, records = stored(storage, "flags", "paraphrase", "mine", {"train": pairs}, trials)
    lines = summary_text(experiment, records, "").splitlines()
    notes = next(paraphrase_tables(Results([(experiment, records)]))).notes
    for said in (lines, notes):
        warnings = [text for text in said if text.lower().startswith("warning")]
        assert len(warnings) == len(flags) and all(flag in text for flag, text in zip(flags, warnings, strict=True))


def test_a_system_that_fails_on_grouped_folds_is_named(storage):
    experiment, records = paraphrase(storage)
    for record, drop in zip(records, (0.3, 0.02), strict=True):
        record.metrics["cv_grouped"] = {"f1": record.score - drop}
    (remark,) = (text for text in remarks(experiment, records) if "can't be read" not in text)
    assert remark.startswith("F1 falls steeply") and remark.endswith("[es-cosine / parmex / seed 0]")
