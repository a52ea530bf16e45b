"""A plug-in gets the main table, tests of differences, the summary, DataFrames and MLflow's metrics."""

import json
import math
from dataclasses import replace
from statistics import fmean

import pyarrow.parquet as pq
import pytest
from scipy import stats

from jobs.api.results import trial_table
from jobs.registry import task_of
from jobs.report.page import report_files
from jobs.results.files import save_results
from jobs.run.summary import summary_text
from jobs.tracking.contents import metrics_of
from tests.jobs.report.papers import rows
from tests.jobs.tasks.plugin.plugins import ran

TOPICS = ("sport", "trade", "travel")
PLUGIN = """
import random
from dataclasses import make_dataclass
from statistics import fmean

import sentlab

TOPICS = ("sport", "trade", "travel")


def train(trial):
    (trial.folder / "share").write_text({"strong": "0.9", "weak": "0.5"}[trial.model])


def predict(share, texts):
    return [text.split()[0] if random.random() < share else random.choice(TOPICS) for text in texts]


def accuracy(predictions, gold):
    return fmean(one == other for one, other in zip(predictions, gold))


def macro_f1(predictions, gold):
    def f1(topic):
        found = sum(one == other == topic for one, other in zip(predictions, gold))
        return 2 * found / (predictions.count(topic) + gold.count(topic))

    return fmean(map(f1, TOPICS))


TASK = sentlab.Task(
    name="topics",
    settings=make_dataclass("Settings", []),
    pretrained=False,
    train=train,
    load=lambda folder, device: float((folder / "share").read_text()),
    predict=predict,
    metrics={"accuracy": accuracy, "macro_f1": macro_f1},
    primary_metric="accuracy",
)
"""


def classified(folder, seeds=1, plugin=PLUGIN):
    (folder / "topics.py").write_text(plugin)
    for name, size in {"train": 3, "dev": 30, "a": 30, "b": 90}.items():
        lines = [f"{TOPICS[i % 3]} {name}{i},{TOPICS[i % 3]}\n" for i in range(size)]
        (folder / f"{name}.csv").write_text("text,label\n" + "".join(lines))
    data = {"news": {"train": "train.csv", "dev": "dev.csv", "test": ["a.csv", "b.csv"]}}
    spec = {"task": "topics:TASK", "models": ["strong", "weak"], "reference": "strong", "datasets": data}
    (folder / "news.yaml").write_text(
        json.dumps({**spec, "seeds": list(range(seeds)), "storage": str(folder / "runs")})
    )
    experiment = ran(folder / "news.yaml")
    return experiment, experiment.records()


def right_answers(record):
    return [
        float(row["label"] == row["prediction"]) for row in pq.read_table(record.predictions("test").path).to_pylist()
    ]


def test_every_metric_is_tabled_tested_and_logged(tmp_path):
    experiment, records = classified(tmp_path, seeds=3)
    files = report_files([(experiment, records)])
    strong, weak = (fmean(one.metrics_on("test")["macro_f1"] for one in seeds) for seeds in (records[:3], records[3:]))
    assert [float(row["news test macro_f1"]) for row in rows(files, "main")] == [strong, weak]
    accuracy, macro_f1 = rows(files, "news-test-comparisons")
    assert (accuracy["finding"], macro_f1["finding"]) == ("B is better", "B is higher")
    assert float(macro_f1["A − B"]) == pytest.approx(weak - strong)
    assert files["tables/main.tex"].count(b"\\rlap{$^\\dagger$}") == 2 and b"not tested" not in files["report.html"]
    assert "test macro_f1" in summary_text(experiment, records, "")

    by_source = save_results(experiment, records)["trials"][0]["sources"]["test"]
    assert by_source["a.csv"]["accuracy"] == fmean(right_answers(records[0])[:30])
    names = ["dev_accuracy", "dev_macro_f1", "test_accuracy", "test_macro_f1"]
    logged = metrics_of(task_of(experiment), records[0])
    assert trial_table(experiment, records)[names].iloc[0].to_dict() == {name: logged[name] for name in names}


def test_the_interval_is_that_of_a_paired_t_test(tmp_path):
    experiment, (strong, weak) = classified(tmp_path)
    row = rows(report_files([(experiment, [strong, weak])]), "news-test-comparisons")[0]
    expected = stats.ttest_rel(right_answers(weak), right_answers(strong)).confidence_interval()
    assert (float(row["95% low"]), float(row["95% high"])) == pytest.approx(expected, abs=0.015)


def test_a_searchs_points_are_tested_too(tmp_path):
    experiment, records = classified(tmp_path)
    points = [replace(one, trial=replace(one.trial, model="m", point={"rate": n})) for n, one in enumerate(records, -1)]
    search = replace(experiment, spec={**experiment.spec, "search": {"rate": [-1, 0, 1], "points": None}})
    search.spec["train"] = {"rate": 0, "other": 0}
    files = report_files([(search, points)])
    (row,) = rows(files, "search-m-comparisons")
    assert b"try rate below -1" in files["report.html"]
    assert float(row["A − B"]) == pytest.approx(fmean(right_answers(records[0])) - fmean(right_answers(records[1])))


def test_what_cannot_be_resampled_is_not_tested_and_the_report_says_why(tmp_path):
    only_whole = "def macro_f1(predictions, gold):\n    assert len(set(map(gold.count, TOPICS))) == 1\n"
    files = report_files(
        [classified(tmp_path, plugin=PLUGIN.replace("def macro_f1(predictions, gold):\n", only_whole))]
    )
    assert b"Differences in macro_f1 are not tested" in files["report.html"]
    assert len(rows(files, "news-test-comparisons")) == 1


def test_a_metric_may_have_any_name_and_no_finite_value(tmp_path):
    experiment, records = classified(tmp_path, seeds=2)
    for record, value in zip(records, (0.5, 0.7, 0.1, math.nan), strict=True):
        record.metrics["test"]["hits@1"] = value
    assert [row["news test hits@1"] for row in rows(report_files([(experiment, records)]), "main")] == ["0.6", ""]
    assert metrics_of(task_of(experiment), records[0])["test_hits-1"] == 0.5
