"""A task that `jobs` has never heard of runs, searches, resumes, reports and logs."""

import csv
import sys

import pytest
import yaml

from jobs import registry
from tests.jobs.lab import Process
from tests.jobs.toy_task import STEPS, Toy

SPEC = {
    "task": "toy",
    "models": ["guess"],
    "datasets": {"day": {"train": "three.txt", "dev": "other.txt", "test": "two.txt"}},
    "search": {"rate": [0.1, 0.2, 0.5, 0.3], "prune": {"steps": [2]}},
    "resources": {"cpu": 1},
}


def write_toy(folder):
    (folder / "three.txt").write_text('["One.", "Two.", "Three."]\n')
    (folder / "other.txt").write_text('["Four.", "Five.", "Six."]\n')
    (folder / "two.txt").write_text('["Seven.", "Eight."]\n')
    (folder / "toy.yaml").write_text(yaml.safe_dump(SPEC))


def guess(rate):
    return 3 * (1 - (1 - rate) ** STEPS)


def test_a_third_task_needs_no_change_under_jobs(lab, shared_ray, monkeypatch):
    import mlflow.pyfunc

    def sentlab(*arguments):
        with Process([sys.executable, "-m", "tests.jobs.toy_task", *arguments], lab.folder, shared_ray) as process:
            return process.finish()

    write_toy(lab.folder)
    first = sentlab("run", "toy.yaml")
    assert first.stderr.count("going on from step 2") == 2
    assert "best point for guess is rate 0.5, with dev fit" in first.stdout
    results = lab.results("toy")
    assert [trial["status"] for trial in results["trials"]] == ["pruned", "pruned", "finished", "finished"]
    assert results["best"]["day"]["score"] == pytest.approx(1 / (1 + 3 - guess(0.5)))

    folder = lab.storage / "experiments" / "toy"
    assert "1 to run, 1 done" in sentlab("run", folder / "final.yaml", "seeds=[0, 1]", "--dry-run").stdout
    assert (folder / "figures" / "search-guess-heat-map.svg").exists()
    (row,) = csv.DictReader((folder / "tables" / "main.csv").read_text().splitlines())
    assert float(row["day test Fit"]) == pytest.approx(1 / (1 + guess(0.5) - 2))

    _, runs = lab.runs("toy")
    winner = runs["guess / day / rate 0.5 / seed 0"].data
    assert len(runs) == 4 and winner.params["descent.rate"] == "0.5"
    assert winner.metrics["dev_fit"] == winner.metrics["point_dev_fit"] == results["best"]["day"]["score"]
    monkeypatch.setitem(registry.tasks(), "toy", Toy())
    (logged,) = lab.storage.glob("mlflow-artifacts/toy/models/*/artifacts")
    assert mlflow.pyfunc.load_model(str(logged)).predict([{"text": "Any."}])["length"][0] == pytest.approx(guess(0.5))
