"""Plug-ins under the real command, whose workers can't import them."""

import csv

import pytest

from tests.jobs.tasks.plugin.plugins import write_example, write_toy


def table(lab, experiment, name):
    file = lab.storage / "experiments" / experiment / "tables" / f"{name}.csv"
    return list(csv.DictReader(file.read_text().splitlines()))


def test_a_plugin_is_searched_pruned_scored_on_more_data_and_logged(lab, shared_ray):
    spec = write_toy(lab.folder / "project", search={"rate": [0.1, 0.2, 0.5, 0.3], "prune": {"steps": [3]}})
    spec.with_name("ideas.py").write_text("def highest(predictions, gold):\n    return max(gold)\n")
    more = ("datasets.day.tests.more=more.csv", "evaluate.metrics=ideas:highest")
    first, guess = lab.sentlab("run", spec, *more, environment=shared_ray), 3 * (1 - 0.5**8)
    assert first.stderr.count("resuming from its checkpoint") == 2
    assert "best point for guess is rate 0.5, with dev fit" in first.stdout
    results = lab.results("toy")
    assert [trial["status"] for trial in results["trials"]] == ["pruned", "pruned", "finished", "finished"]
    assert results["best"]["day"]["score"] == pytest.approx(1 / (1 + 3 - guess))
    assert results["trials"][2]["tests"]["more"] == pytest.approx({"fit": 1 / guess, "mean": guess, "highest": 1})
    assert float(table(lab, "toy", "main")[0]["day test fit"]) == pytest.approx(1 / (1 + guess - 2))

    final = lab.storage / "experiments" / "toy" / "final.yaml"
    assert "1 to run, 1 done" in lab.sentlab("run", final, "seeds=[0, 1]", "--dry-run", environment=shared_ray).stdout
    _, runs = lab.runs("toy")
    winner = runs["guess / day / rate 0.5 / seed 0"].data
    assert len(runs) == 4 and winner.params["train.rate"] == "0.5"
    assert winner.metrics["dev_fit"] == winner.metrics["point_dev_fit"] == results["best"]["day"]["score"]
    assert list(lab.storage.glob("mlflow-artifacts/toy/models/*/artifacts/code/toy_task.py"))


def test_the_example_compares_its_variants(lab, shared_ray):
    lab.sentlab("run", *write_example(lab.folder), environment=shared_ray)
    assert lab.results("topics")["trials"][0]["test"]["accuracy"] > 0.9
    assert [row["A"] for row in table(lab, "topics", "messages-test-comparisons")] == ["few", "few"]
