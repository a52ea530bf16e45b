"""The estimate before a run, the budget during it, and the cost in its results."""

import io
import json
from dataclasses import dataclass, replace
from types import SimpleNamespace

import pytest
import torch

from encoder_kit.checkpoint import TrainingState
from jobs.cluster.job import Context, Evaluating, StepMeter, Timing
from jobs.cluster.resources import Allocation, Budget, BudgetSpent, Capacity, Nodes
from jobs.cluster.session import Runtime
from jobs.results.status import status_of
from jobs.run.estimate import checkpoint_step, remaining, wall_seconds
from jobs.run.timing import Timed, TimedRunner
from jobs.spec.schema import Resources
from jobs.store.job_files import Cost, CurvePoint, JobFiles
from jobs.store.location import Location
from paraphrase.features.extraction import load_model
from tests.jobs.lab import figures
from tests.jobs.made_up import Planned, preparation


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
    estimated = json.loads(lab.sentlab(*arguments, "--estimate", environment=shared_ray).stdout)
    assert estimated["steps"] == sum(trial["steps"] - steps.get(key, 0) for key, trial in whole.items())
    assert estimated["trials"] == 2 and estimated["cost"] == pytest.approx(2 * estimated["cpu_hours"], rel=0.01)
    assert not list(lab.storage.glob(".estimate-*")) and not list(lab.storage.glob("trials/*/result.json"))

    lab.sentlab(*arguments, "resources.max_hours=1", environment=shared_ray)
    assert figures(lab.results()) == whole
    for trial in lab.results()["trials"]:
        last = trial["environment"]["ended"] - trial["environment"]["started"]
        before = earlier.get(trial["id"], Cost())
        assert trial["cost"]["seconds"] == pytest.approx(before.seconds + last, abs=0.5)
        assert trial["cost"]["money"] == pytest.approx(2 * trial["cost"]["cpu_hours"])
    assert "resources.price" in (lab.storage / "experiments/tiny/figures/accuracy-by-cost.svg").read_text()
    assert not list(lab.storage.glob("trials/*/cost.json"))


class Clock:
    now = 0.0

    def work(self, seconds):
        self.now += seconds


@dataclass
class Training:
    """It loads for 7 s, takes 1,000 steps of 2 s, validates for 50 s after every fourth, and scores an item in 1 s."""

    clock: Clock

    def run(self, context):
        self.clock.work(7)
        score, save = lambda places: self.clock.work(len(places)), lambda file: file.write_bytes(bytes(300))
        context.will_evaluate(Evaluating(score, 50, 250 * 50, save))
        for step in range(1, 1001):
            self.clock.work(2)
            context.progress(step, 1000, in_steps=True)
            if step % 4 == 0:
                self.clock.work(50)
                context.send(CurvePoint(step // 4, {}))


def test_a_timing_scales_a_few_steps_and_scored_items_up_to_the_whole_job(tmp_path, monkeypatch):
    clock, events = Clock(), []
    monkeypatch.setattr("jobs.run.timing.time", SimpleNamespace(perf_counter=lambda: clock.now))
    context = Context(JobFiles(Location(str(tmp_path)), "job"), Allocation(1, 0, "cpu"), events.append)
    TimedRunner(Training(clock), 20).run(context)
    assert events == [Timing(loading=7 + 2, working=999 * 2 + 250 * 50, steps=1000, scoring=1, disk=300)]
    assert clock.now < 100


def test_an_estimate_adds_up_pretraining_trials_an_ensemble_and_scorings(lab, command_line, monkeypatch):
    def time_jobs(jobs, preparation):
        timing = Timing(loading=100, working=10_000, steps=0, scoring=10, disk=10**6)
        return {job.id: Timed(job, timing, scale=1, start=1000, side_by_side=2) for job in jobs}

    monkeypatch.chdir(lab.folder)
    monkeypatch.setattr("jobs.run.estimate.time_jobs", time_jobs)
    monkeypatch.setattr(Runtime, "start", lambda runtime: None)
    monkeypatch.setattr("jobs.cluster.session.machine_capacity", lambda _: Capacity((Nodes(2, 0),), "here"))
    more = ["seeds=[0, 1, 2]", "ensemble=true", "datasets.day.pretrain=train.jsonl", "datasets.day.tests.b=test.jsonl"]
    answer = json.loads(command_line("run", "ordering.yaml", *more, "resources={cpu: 1, price: 36}", "--estimate")[1])
    trained, ensemble, scored = 10_100, 3 * (100 + 10 * (30 + 40)), 100 + 10 * 40
    # Two run at a time: three pretrainings, three trials, the ensemble, and the scorings of those four.
    assert answer["seconds"] == pytest.approx(1000 + 4 * trained + ensemble + (scored + 3 * scored), abs=60)
    assert answer["cost"] == pytest.approx((2 * 1000 + 6 * trained + ensemble + 6 * scored) / 100, rel=0.001)
    assert answer["trials"] == 4 and answer["disk_bytes"] == pytest.approx((3 + 3 + 3 + 3) * 10**6, rel=0.01)
    assert not lab.storage.exists()


def test_with_nothing_missing_an_estimate_starts_no_ray(stored, command_line, monkeypatch):
    stored("format-8")
    monkeypatch.delattr("jobs.cluster.session.ray_session")
    status, out, _ = command_line("run", "ordering.yaml", "--estimate")
    answer = json.loads(out)
    assert status == 0 and answer["cost"] is None
    assert [answer[key] for key in ("trials", "steps", "seconds", "disk_bytes")] == [0, 0, 0, 0]


def test_paraphrase_jobs_are_timed_on_stand_in_features_that_never_reach_the_storage(lab, tmp_path, monkeypatch):
    def first_batch(step, shared, inputs, pool, shuffled):
        yield dict(zip(inputs[:20], load_model(step, "cpu")(inputs[:20]), strict=True))

    monkeypatch.setattr("jobs.tasks.paraphrase.features.run_pool", first_batch)
    monkeypatch.setattr(Allocation, "claim", lambda allocation: "cpu")  # it would change this process for good
    models = "models=[es-cosine, stack-cascade, fine-tuned]", "fine_tuning={encoder: models/source, stack_below: 1}"
    quick = "recipe=fast", "seeds=[0]", "evaluate={folds: 2, curve_step: null}", "augment.hard_negatives=20"
    planned = Planned(lab.folder / "paraphrase.yaml", f"storage={lab.storage}", *models, *quick)
    timings, undone = planned.timings(Location(str(tmp_path / "scratch")))
    assert [bool(timing.steps) for timing in timings] == [False, True, True]
    assert all(timing.working > 0 for timing in timings) and timings[-1].disk > 0
    assert undone.reserved and undone.disk > 0 and any("band is unknown" in reason for reason in undone.bounds)
    assert not lab.storage.exists()


def test_a_search_counts_the_points_that_it_has_yet_to_propose_as_its_longest(lab):
    search = "search={max_steps: {low: 5, high: 40}, points: 5, batch: 2}"
    left = left_of(lab, "ordering.yaml", search, "train.patience=1", "datasets.day.tests={other: dev.jsonl}")
    assert [len(batch) for batch in left.batches] == [4, 4, 2]
    assert {trial.steps for batch in left.batches[1:] for trial in batch} == {40}
    assert len(left.scorings) == 2 and left.bounds


def test_a_job_goes_to_the_first_free_worker():
    assert wall_seconds([5, 3, 3, 1], 2) == 6


def test_a_damaged_checkpoint_counts_as_no_steps():
    assert checkpoint_step(io.BytesIO(b"PK, and no more")) == 0


def test_a_price_is_a_gpu_hours_or_else_a_cpu_hours():
    assert Allocation(4, 0.5, "cuda").cost(7200, 3) == Cost(7200, 1, 8, 3)
    assert Allocation(4, 0, "cpu").cost(1800, 3) == Cost(1800, 0, 2, 6)
    assert (Cost(1, 0, 1, None) + Cost(1, 0, 1, 5)) == replace(Cost(2, 0, 2), money=None)


def test_a_spent_budget_ends_features_between_batches_but_not_after_the_last():
    spent = replace(preparation(None), budget=Budget(Resources(max_hours=1e-15)))
    spent.count("features", 2, 2)
    with pytest.raises(BudgetSpent):
        spent.count("features", 1, 2)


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
