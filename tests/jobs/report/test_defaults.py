"""A task with no reporter gets the main table, tests of differences, the summary, DataFrames and MLflow's metrics."""

import math
import random
from dataclasses import dataclass, replace
from statistics import fmean

import pyarrow.parquet as pq
import pytest
from scipy import stats

from jobs import registry
from jobs.api.results import trial_table
from jobs.report.page import report_files
from jobs.results.files import save_results
from jobs.run.summary import summary_text
from jobs.store.job_files import JobFiles
from jobs.store.location import Location
from jobs.store.tables import Splits, share_splits, write_predictions
from jobs.store.trials import PrimaryMetric, Trial
from jobs.task import Task
from jobs.tracking.contents import metrics_of
from tests.jobs.made_up import finish, made_up_experiment
from tests.jobs.report.papers import rows

TOPICS = ("sport", "trade", "travel")
SHARE_RIGHT = {"strong": 0.9, "weak": 0.5}


@dataclass(frozen=True)
class Text:
    id: str
    text: str
    topic: str


def score(predictions):
    def f1(topic):
        found = sum(row["label"] == row["gold"] == topic for row in predictions)
        return 2 * found / sum((row["label"] == topic) + (row["gold"] == topic) for row in predictions)

    return {"accuracy": fmean(row["label"] == row["gold"] for row in predictions), "macro_f1": fmean(map(f1, TOPICS))}


class Topics(Task):
    name = "topics"
    primary_metric = PrimaryMetric("accuracy", ("dev",), heading="Accuracy", noun="accuracy", digits=3)
    score_predictions = staticmethod(score)


@pytest.fixture
def task(monkeypatch):
    monkeypatch.setitem(registry.tasks(), "topics", Topics())
    return registry.task_named("topics")


def classified(folder, seeds=1, left_out=0):
    """The last `left_out` items get no prediction."""
    storage, trials = Location(str(folder)), []
    items = {
        split: tuple(Text(str(i), f"{split} {i}", TOPICS[i % 3]) for i in range(size))
        for split, size in {"train": 3, "dev": 30, "test": 120}.items()
    }
    splits = Splits(items, {split: split * 8 for split in items}, (), {"test": {"a.txt": 30, "b.txt": 90}})
    share_splits(splits, storage)
    for model, share in SHARE_RIGHT.items():
        for seed in range(seeds):
            trials.append(Trial(f"{model}{seed}", model, "news", seed, {}, 1, 1))
            files, rng, result = JobFiles(storage, trials[-1].id), random.Random(trials[-1].id), {}
            with (files.folder / "outputs").filling() as outputs:
                for split in ("dev", "test"):
                    predictions = [
                        {"gold": item.topic, "label": item.topic if rng.random() < share else rng.choice(TOPICS)}
                        for item in items[split][: len(items[split]) - left_out]
                    ]
                    write_predictions(outputs, split, predictions)
                    result[split] = score(predictions)
            finish(files, {**result, "curve": [{"epoch": 1, "metrics": {"dev_accuracy": result["dev"]["accuracy"]}}]})
    spec = {"task": "topics", "keep_models": "best", "reference": "strong", "seeds": list(range(seeds))}
    experiment = made_up_experiment(storage, "news", spec, {"news": splits.record}, trials)
    return experiment, experiment.records()


def right_answers(record):
    return [float(row["label"] == row["gold"]) for row in pq.read_table(record.predictions("test").path).to_pylist()]


def test_every_metric_is_tabled_tested_and_logged(task, tmp_path):
    experiment, records = classified(tmp_path, seeds=3)
    files = report_files([(experiment, records)])
    strong, weak = (fmean(one.metrics_on("test")["macro_f1"] for one in seeds) for seeds in (records[:3], records[3:]))
    assert [float(row["news test macro_f1"]) for row in rows(files, "main")] == [strong, weak]
    accuracy, macro_f1 = rows(files, "news-test-comparisons")
    assert (accuracy["finding"], macro_f1["finding"]) == ("B is better", "B is higher")
    assert float(macro_f1["A − B"]) == pytest.approx(weak - strong)
    assert files["tables/main.tex"].count(b"\\rlap{$^\\dagger$}") == 2 and b"not tested" not in files["report.html"]
    assert "figures/learning-curves.svg" in files and "test macro_f1" in summary_text(experiment, records, "")

    by_source = save_results(experiment, records)["trials"][0]["sources"]["test"]
    assert by_source["a.txt"]["accuracy"] == fmean(right_answers(records[0])[:30])
    names = ["dev_accuracy", "dev_macro_f1", "test_accuracy", "test_macro_f1"]
    assert trial_table(experiment, records)[names].iloc[0].to_dict() == metrics_of(task, records[0])


def test_the_interval_is_that_of_a_paired_t_test(task, tmp_path):
    experiment, (strong, weak) = classified(tmp_path)
    row = rows(report_files([(experiment, [strong, weak])]), "news-test-comparisons")[0]
    expected = stats.ttest_rel(right_answers(weak), right_answers(strong)).confidence_interval()
    assert (float(row["95% low"]), float(row["95% high"])) == pytest.approx(expected, abs=0.015)


def test_a_searchs_points_are_tested_too(task, tmp_path):
    experiment, records = classified(tmp_path)
    points = [replace(one, trial=replace(one.trial, model="m", point={"rate": n})) for n, one in enumerate(records)]
    search = replace(experiment, spec={**experiment.spec, "search": {"rate": [0, 1], "points": None}})
    (row,) = rows(report_files([(search, points)]), "search-m-comparisons")
    assert float(row["A − B"]) == pytest.approx(fmean(right_answers(records[0])) - fmean(right_answers(records[1])))


@pytest.mark.parametrize(
    ("function", "left_out", "cause"),
    [
        (lambda _: {}, 0, "does not give it"),
        (lambda _: {"accuracy": 90.0}, 0, "gives another value"),
        (score, 2, "do not have one row for each item"),
    ],
)
def test_what_cannot_be_resampled_is_not_tested_and_the_report_says_why(task, tmp_path, function, left_out, cause):
    task.score_predictions = function
    files = report_files([classified(tmp_path, left_out=left_out)])
    assert cause.encode() in files["report.html"] and "tables/news-test-comparisons.csv" not in files
    assert "†" not in files["tables/main.md"].decode()


def test_a_metric_may_have_any_name_and_no_finite_value(task, tmp_path):
    experiment, records = classified(tmp_path, seeds=2)
    for record, value in zip(records, (0.5, 0.7, 0.1, math.nan), strict=True):
        record.metrics["test"]["hits@1"] = value
    assert [row["news test hits@1"] for row in rows(report_files([(experiment, records)]), "main")] == ["0.6", ""]
    assert metrics_of(task, records[0])["test_hits-1"] == 0.5
