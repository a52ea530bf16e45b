"""The estimate before a run, the budget during it, and the cost in its results."""

import io
import json
import pickle
import sys
from dataclasses import replace

import pytest
import torch

from encoder_kit.checkpoint import TrainingState
from encoder_kit.training.checkpoint_step import checkpoint_step
from jobs.cluster.job import StepMeter
from jobs.cluster.resources import Allocation, Budget, BudgetSpent
from jobs.results.status import status_of
from jobs.run.driver import MeteredDisplay
from jobs.run.estimate import remaining, wall_seconds
from jobs.spec.schema import Resources
from jobs.store.job_files import Cost, JobFiles
from jobs.store.location import Location
from tests.jobs.lab import Process, figures
from tests.jobs.made_up import Planned
from tests.jobs.test_toy_task import write_toy


def left_of(lab, spec, *overrides):
    planned = Planned(lab.folder / spec, f"storage={lab.storage}", *overrides)
    return remaining(planned.grid, planned.experiment)


def test_a_budget_halts_at_a_checkpoint_and_the_run_goes_on_to_the_same_results(lab, first_run, shared_ray):
    arguments = ("run", "ordering.yaml", "resources.price=2")
    # Two run at a time, so the third never starts.
    stopped = lab.sentlab(*arguments, "resources.max_cost=1e-9", "seeds=[0, 1, 2]", status=3, environment=shared_ray)
    assert "resources.max_cost=1e-09 is reached" in stopped.stderr and "same command to go on" in stopped.stderr
    assert len(lab.results()["unfinished"]) == 3 and "seed 2: started" not in stopped.stderr
    steps = {file.parent.name: TrainingState.read(file).progress.step for file in lab.checkpoints()}
    assert steps and all(f"saved at step {step}" in stopped.stderr for step in steps.values())
    shown = status_of(Location(str(lab.storage)), "tiny")
    assert shown.state == "stopped" and {own.trial.id: own.step for own in shown.trials if own.step} == steps
    earlier = {key: JobFiles(Location(str(lab.storage)), key).cost_so_far() for key in steps}
    assert all(0 < cost.money == pytest.approx(2 * cost.seconds / 3600) for cost in earlier.values())

    whole = figures(first_run[0].results())
    ((_, forecast),) = left_of(lab, "ordering.yaml").forecasts
    assert {key: job.steps for key, job in forecast.trials.items()} == {
        key: trial["steps"] - steps.get(key, 0) for key, trial in whole.items()
    }

    lab.sentlab(*arguments, "resources.max_hours=1", environment=shared_ray)
    assert figures(lab.results()) == whole
    for trial in lab.results()["trials"]:
        last = trial["environment"]["ended"] - trial["environment"]["started"]
        before = earlier.get(trial["id"], Cost())
        assert trial["cost"]["seconds"] == pytest.approx(before.seconds + last, abs=0.5)
        assert trial["cost"]["money"] == pytest.approx(2 * trial["cost"]["cpu_hours"])
    assert "resources.price" in (lab.storage / "experiments/tiny/figures/accuracy-by-cost.svg").read_text()
    assert not list(lab.storage.glob("trials/*/cost.json"))


def test_an_estimate_adds_up_the_probes_rates_over_the_workers(lab, shared_ray):
    write_toy(lab.folder)
    command = [sys.executable, "-m", "tests.jobs.toy_task", "run", "toy.yaml", "resources.price=0.5", "--estimate"]
    with Process(command, lab.folder, shared_ray) as process:
        answer = json.loads(process.finish().stdout)
    # Four trials of eight hours, two at a time; and MLflow's copy of the best.
    assert (answer["trials"], answer["steps"]) == (4, 32)
    assert answer["seconds"] == pytest.approx(16 * 3600, rel=0.01) and answer["cost"] == pytest.approx(16, rel=0.01)
    assert answer["disk_bytes"] == pytest.approx(5e6, rel=0.01)
    assert answer["upper_bound"] and "upper bounds: pruning" in process.stderr
    assert not (lab.storage / "trials").exists() and not (lab.storage / "experiments" / "toy").exists()


def test_with_nothing_missing_an_estimate_starts_no_ray(stored, command_line, monkeypatch):
    stored("format-3")
    monkeypatch.delattr("jobs.cluster.runtime.ray_session")
    status, out, _ = command_line("run", "ordering.yaml", "--estimate")
    answer = json.loads(out)
    assert status == 0 and answer["cost"] is None
    assert [answer[key] for key in ("trials", "steps", "seconds", "disk_bytes")] == [0, 0, 0, 0]


@pytest.mark.parametrize(
    ("spec", "overrides"),
    [
        ("ordering.yaml", ["datasets.day.tests={other: dev.jsonl}"]),
        (
            "paraphrase.yaml",
            [
                "recipe=fast",
                "models=[es-cosine, stack-cascade, fine-tuned]",
                "fine_tuning={encoder: models/source, stack_below: 1}",
            ],
        ),
    ],
)
def test_a_tasks_probes_time_every_part_of_its_jobs_and_store_nothing(lab, monkeypatch, spec, overrides):
    monkeypatch.setattr(Allocation, "claim", lambda allocation: "cpu")  # it would change this process for good
    forecasts = left_of(lab, spec, "seeds=[0]", *overrides).forecasts
    assert any(forecast.scorings or forecast.stages for _, forecast in forecasts)
    for allocation, forecast in forecasts:
        for job in [*forecast.trials.values(), *forecast.scorings, *(stage.job for stage in forecast.stages.values())]:
            rates = pickle.loads(pickle.dumps(job.probe)).time(job.parts, allocation, Location(str(lab.storage)), 0.05)
            assert job.seconds(rates) > 0 and rates["bytes"] > 0
    assert not lab.storage.exists()


def test_a_search_counts_the_points_that_it_has_yet_to_propose_as_its_longest(lab):
    search = "search={max_steps: {low: 5, high: 40}, points: 5, batch: 2}"
    left = left_of(lab, "ordering.yaml", search, "train.patience=1", "datasets.day.tests={other: dev.jsonl}")
    assert [len(wave) for wave in left.waves] == [4, 4, 2]
    assert {trial.steps for wave in left.waves[1:] for trial in wave} == {40}
    ((_, forecast),) = left.forecasts
    assert len(forecast.trials) == 10 and len(forecast.scorings) == 2 and left.bounds


def test_a_job_goes_to_the_first_free_worker():
    assert wall_seconds([5, 3, 3, 1], 2) == 6


def test_a_damaged_checkpoint_counts_as_no_steps():
    assert checkpoint_step(io.BytesIO(b"PK, and no more")) == 0


def test_a_price_is_a_gpu_hours_or_else_a_cpu_hours():
    assert Allocation(4, 0.5, "cuda").cost(7200, 3) == Cost(7200, 1, 8, 3)
    assert Allocation(4, 0, "cpu").cost(1800, 3) == Cost(1800, 0, 2, 6)
    assert (Cost(1, 0, 1, None) + Cost(1, 0, 1, 5)) == replace(Cost(2, 0, 2), money=None)


def test_a_spent_budget_ends_features_between_batches_but_not_after_the_last():
    display = MeteredDisplay(Budget(Resources(max_hours=1e-15)))
    display.count("scoring", 1, 2)
    with display.metering(Allocation(1, 0, "cpu")):
        display.count("features", 2, 2)
        with pytest.raises(BudgetSpent):
            display.count("features", 1, 2)


def test_max_cost_needs_a_price(sentlab_here):
    status, _, error = sentlab_here("run", "ordering.yaml", "resources.max_cost=5")
    assert status == 2 and "resources.max_cost needs a resources.price" in error


def test_a_message_has_the_mean_loss_of_an_item_since_the_last():
    meter = StepMeter()
    meter.add(torch.tensor(9.0), 1, 0.3)
    assert meter.read() == {"loss": 9, "learning_rate": 0.3}
    meter.add(torch.tensor(4.0), 4, 0.2)
    meter.add(torch.tensor(5.0), 2, 0.1)
    read = meter.read()
    assert read.pop("items_a_second") > 0 and read == {"loss": 1.5, "learning_rate": 0.1} and meter.read() == {}
