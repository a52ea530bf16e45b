"""A search through `sentlab run`, with real Ray, MLflow and transformers."""

import json
import re
from dataclasses import replace

import pytest
import yaml

from jobs.results.files import final_spec
from jobs.store.job_files import Result
from jobs.tasks.ordering.spec import TUNABLE
from tests.jobs.lab import figures
from tests.jobs.made_up import Planned
from tests.tiny_encoders import tiny_encoder

# The spec's own rate learns, and the other is far too small to. Step 70 is in the middle of the second epoch.
SEARCH = "search={learning_rate: [1e-7, 3e-3], remove: [0], points: 2, prune: {steps: [70]}}"


def test_a_killed_search_resumes_prunes_and_hands_its_winner_on(lab, first_run, shared_ray, tmp_path):
    with lab.start("run", "ordering.yaml", SEARCH, "seeds=[0]", environment=shared_ray) as process:
        process.wait_for(lambda: list(lab.storage.glob("trials/*/step-70.json")), "the first pause")
    paused = len(list(lab.storage.glob("trials/*/step-70.json")))
    process = lab.sentlab("run", "ordering.yaml", SEARCH, "seeds=[0]", environment=shared_ray)
    assert process.stderr.count("paused at step 70") == 2 - paused

    results = lab.results()
    winners = [trial for trial in results["trials"] if trial["point"]["learning_rate"] == 3e-3]
    losers = [trial for trial in results["trials"] if trial not in winners]
    assert figures({"trials": winners}).items() < figures(first_run[0].results()).items()  # the pause changed nothing
    assert len(winners) == 1
    assert [(trial["status"], trial["steps"]) for trial in losers] == [("pruned", 70)]
    assert results["best"]["day"]["points"] == {"encoder": {"remove": 0, "learning_rate": 3e-3}}
    assert "Pruning cut 130 of 400 optimiser steps" in process.stdout and not lab.checkpoints()

    parent, children = lab.runs()
    assert parent.info.status == "FINISHED" and len(children) == 2
    lost, won = (children[f"encoder / day / remove 0, learning_rate {rate} / seed 0"] for rate in (1e-7, 3e-3))
    assert (lost.info.status, lost.data.tags["status"], won.info.status) == ("KILLED", "pruned", "FINISHED")
    assert "dev_acc" not in lost.data.metrics and float(won.data.params["augment.reshuffle"]) == 100
    assert won.data.metrics["point_dev_acc"] == results["search"]["models"]["encoder"]["score"]
    attached = {
        file.path
        for folder in ("", "tables", "figures")
        for file in lab.mlflow().list_artifacts(parent.info.run_id, folder)
    }
    assert {"final.yaml", "tables/search-encoder.tex", "figures/search-encoder-heat-map.pdf"} <= attached

    final = re.search(r"Final sweep: (.*)", process.stdout)[1]
    lab.folder = tmp_path  # from another folder, where the spec's relative paths mean nothing
    assert (
        "2 to run, 1 done" in lab.sentlab("run", final, "seeds=[0, 1, 2]", "--dry-run", environment=shared_ray).stdout
    )


def test_the_final_spec_gives_each_model_its_own_point_and_the_same_trials(lab):
    tiny_encoder(lab.folder / "other", dropout=0.2)
    overrides = ("models=[encoder, other]", "search={remove: [0, 25]}", f"storage={lab.storage}")
    experiment = Planned(lab.folder / "ordering.yaml", *overrides).experiment
    best = [t for t in experiment.trials if (t.model, t.point["remove"]) in (("encoder", 0), ("other", 25))]
    records = [replace(record, result=Result({"dev": {"acc": 50}}, None, None)) for record in experiment.records(best)]
    final = lab.folder / "models" / "final.yaml"
    final.write_bytes(final_spec(experiment, records, TUNABLE))
    assert "search" not in yaml.safe_load(final.read_text())
    assert len(best) == 4 and [trial.id for trial in Planned(final).trials] == [trial.id for trial in best]


def test_a_dry_run_lists_the_points_and_writes_nothing(lab, sentlab_here):
    search = "search={reshuffle: {low: 0, high: 200}, batch_size: {low: 2, high: 16, log: true}, points: 10}"
    status, out, _ = sentlab_here("run", "ordering.yaml", search, "--dry-run")
    assert status == 0 and len(re.findall(r"reshuffle [\d.]+, batch_size \d+ ", out)) == 8
    assert "up to 20 trials in all" in out and not lab.storage.exists()


@pytest.mark.parametrize(
    ("search", "cause"),
    [
        ({}, "name a setting to vary"),
        ({"reshufle": [0, 1]}, "Did you mean reshuffle?"),
        ({"train.learning_rate": [1e-5]}, "Did you mean learning_rate?"),
        ({"train": {"learning_rate": [1e-5]}}, "without its section"),
        ({"remove": [0], "prun": True}, "Did you mean prune?"),
        ({"remove": 25}, "needs a list of values"),
        ({"remove": []}, "needs a list of values"),
        ({"remove": [0, -1]}, "greater than or equal to 0"),
        ({"remove": [25, 25.0]}, "twice"),
        ({"remove": ["25%"]}, "can't be 25%"),
        ({"batch_size": [2.5]}, "can't be 2.5"),
        ({"precision": ["fp32", "fp16"]}, "needs a GPU"),
        ({"remove": {"low": 0, "high": 50}}, "set search.points"),
        ({"remove": {"low": 50, "high": 0}, "points": 4}, "low below high"),
        ({"remove": {"low": 0, "high": 50, "log": True}, "points": 4}, "low above 0"),
        ({"remove": [0, 1], "prune": {"steps": [20, 10]}}, "must rise"),
        ({"remove": [0, 1], "prune": {"keep": 2}}, "search.prune.keep"),
        ({"max_epochs": [1, 2], "max_steps": [10]}, "would change nothing"),
    ],
)
def test_a_bad_search_is_refused_with_its_cause(lab, sentlab_here, search, cause):
    status, _, err = sentlab_here("run", "ordering.yaml", f"search={json.dumps(search)}")
    assert status == 2 and cause in err
    assert not lab.storage.exists()
