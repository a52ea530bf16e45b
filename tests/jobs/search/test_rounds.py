"""Searches on a synthetic objective with a known optimum and seed noise, with a real storage."""

import random
from dataclasses import replace
from statistics import median

import pytest

from jobs.plan.search import Search
from jobs.results.files import save_results
from jobs.results.plans import save_plan
from jobs.run.garbage import remove_pruned_checkpoints, remove_unwanted_models
from jobs.store.job_files import Failure, JobFiles, Pause
from jobs.store.location import Location
from jobs.store.tables import DataRecord
from jobs.store.trials import Trial, trial_id
from jobs.tasks.ordering.spec import OrderingSearch
from tests.jobs.made_up import finish, made_up_experiment

GRID = {"reshuffle": [0, 50, 100, 150], "remove": [0, 25, 50]}
RANGES = {"reshuffle": {"low": 0, "high": 200}, "remove": {"low": 0, "high": 100}, "points": 36}
OPTIMUM = {"reshuffle": 100, "remove": 25}
STEPS = 400


def truth(point):
    return 70 - ((point["reshuffle"] - 100) / 30) ** 2 - ((point["remove"] - 25) / 15) ** 2


def measured(trial, step):
    return truth(trial.point) * (step / STEPS) ** 0.2 + random.Random(f"{trial.id} {step}").gauss(0, 0.5)


class Bench:
    """Stands in for the workers. Each `run` is a new driver, which knows only what the storage holds."""

    def __init__(self, folder, name="search", fails=lambda trial: False):
        self.storage, self.name, self.fails = Location(str(folder)), name, fails
        self.ran = []

    def run(self, search, *, seeds=(0, 1, 2), datasets=("one",), die_after=None, keep="all"):
        def trials_at(model, point):
            settings = {"augment": point, "pretrained": {}}
            return [
                Trial(
                    trial_id({**point, "data": data, "seed": seed}),
                    model,
                    data,
                    seed,
                    settings,
                    1,
                    1,
                    STEPS,
                    data,
                    point,
                )
                for data in datasets
                for seed in seeds
            ]

        spec = {"task": "ordering", "models": ["model"], "search": search, "keep_models": keep}
        experiment = made_up_experiment(
            self.storage, self.name, spec, {name: DataRecord({}, {}, []) for name in datasets}, []
        )
        driver = Search(OrderingSearch.model_validate(search), experiment, trials_at)
        failed, count = set(), 0
        while True:
            self.experiment = experiment = replace(experiment, trials=driver.trials(failed))
            save_plan(experiment)
            driver.save()
            remove_pruned_checkpoints(experiment)
            if not (pending := [trial for trial in experiment.pending() if trial.id not in failed]):
                remove_unwanted_models(experiment, experiment.records())
                return save_results(experiment, experiment.records())
            random.Random(len(self.ran)).shuffle(pending)
            for trial in pending:
                if count == die_after:
                    return None
                count += 1
                self.attempt(trial, failed)

    def attempt(self, trial, failed):
        files = JobFiles(self.storage, trial.id)
        self.ran.append((trial.id, trial.stop))
        if self.fails(trial):
            files.fail(Failure("it broke", ""))
            failed.add(trial.id)
        elif trial.stop:
            files.checkpoint.write_bytes(b"")
            score = measured(trial, trial.stop)
            files.record_pause(Pause(trial.stop, score, 1, []), self.experiment.primary_metric)
        else:
            (files.folder / "outputs" / "model" / "weights").write_bytes(b"")
            # Test data would pick the worst point.
            result = {"dev": {"acc": measured(trial, STEPS)}, "test": {"acc": -truth(trial.point)}, "steps": STEPS}
            finish(files, result)


def points(results):
    return [
        (point["point"], point["status"], point["score"]) for point in results["search"]["models"]["model"]["points"]
    ]


def test_a_grid_finds_the_optimum_by_the_mean_over_seeds_and_data_sets(tmp_path):
    results = Bench(tmp_path).run(GRID, datasets=("one", "two"))
    assert results["best_augment"] == results["best"]["two"]["points"]["model"] == OPTIMUM
    scores = [trial["dev"]["acc"] for trial in results["trials"] if trial["point"] == OPTIMUM]
    assert results["search"]["models"]["model"]["score"] == pytest.approx(sum(scores) / 6)
    assert len(results["trials"]) == 12 * 6


@pytest.mark.parametrize("prune", [False, True])
def test_an_adaptive_search_closes_in_on_the_optimum(tmp_path, prune):
    late = []
    for seed in range(3):
        results = Bench(tmp_path / str(seed)).run({**RANGES, "sampler_seed": seed, "prune": prune}, seeds=(0, 1))
        assert len(points(results)) == 36
        assert truth(results["best_augment"]) > 69  # the best 7% of the space
        late += [truth(point) for point, _, _ in points(results)[-16:]]
    assert median(late) > 66  # that of random points is 61.6


@pytest.mark.parametrize("prune", [False, True])
@pytest.mark.parametrize("search", [GRID, {**RANGES, "points": 14}], ids=["grid", "adaptive"])
def test_a_search_killed_again_and_again_ends_as_an_undisturbed_one(tmp_path, search, prune):
    search = {**search, "prune": prune}
    calm, killed = Bench(tmp_path / "calm"), Bench(tmp_path / "killed")
    expected = calm.run(search)
    while not (results := killed.run(search, die_after=5)):
        pass
    assert points(results) == points(expected)
    assert sorted(killed.ran, key=str) == sorted(calm.ran, key=str)


def test_halving_keeps_the_better_half_at_each_step_count(tmp_path):
    bench = Bench(tmp_path)
    results = bench.run({**GRID, "prune": True})
    assert results["best_augment"] == OPTIMUM
    assert sorted(trial["steps"] for trial in results["trials"]) == [100] * 18 + [200] * 9 + [400] * 9
    assert results["search"]["steps"] == {"taken": 1800 + 1800 + 3600, "pruned": 18 * 300 + 9 * 200}
    pruned = [trial for trial in results["trials"] if trial["status"] == "pruned"]
    assert len(pruned) == 27 and all(trial["dev"] is trial["model_path"] is None for trial in pruned)
    assert not list(tmp_path.glob("trials/*/checkpoint.pt"))

    bench.ran.clear()
    assert points(bench.run({**GRID, "prune": True})) == points(results) and not bench.ran


def test_a_pruned_trial_is_never_reused_as_a_finished_one(tmp_path):
    pruned = {t["id"] for t in Bench(tmp_path).run({**GRID, "prune": True})["trials"] if t["status"] == "pruned"}
    whole = Bench(tmp_path, "whole")
    assert {trial["status"] for trial in whole.run(GRID)["trials"]} == {"finished"}
    assert {key for key, _ in whole.ran} == pruned


def test_pruning_takes_up_trials_that_finished_elsewhere(tmp_path):
    Bench(tmp_path, "earlier").run({"reshuffle": [0], "remove": [0]}, seeds=[0])
    results = Bench(tmp_path).run({**GRID, "prune": True})
    assert points(results)[0][:2] == ({"reshuffle": 0, "remove": 0}, "finished")
    assert results["best_augment"] == OPTIMUM and not results["unfinished"]


@pytest.mark.parametrize("prune", [False, True])
def test_a_point_with_a_failed_seed_cannot_win_until_that_seed_has_run(tmp_path, prune):
    bench = Bench(tmp_path, fails=lambda trial: trial.point == OPTIMUM and trial.seed == 1)
    results = bench.run({**GRID, "prune": prune})
    assert (OPTIMUM, "failed", None) in points(results)
    assert results["best_augment"] not in (OPTIMUM, None) and not results["unfinished"]
    assert len(list(tmp_path.glob("trials/*/checkpoint.pt"))) == (2 if prune else 0)  # its other seeds lose nothing
    assert Bench(tmp_path).run({**GRID, "prune": prune})["best_augment"] == OPTIMUM


def test_a_search_in_which_everything_fails_stops_after_one_batch(tmp_path):
    results = Bench(tmp_path, fails=lambda trial: True).run(RANGES)
    assert (len(points(results)), results["best_augment"], results["best"]) == (4, None, {})


def test_more_seeds_or_a_larger_budget_keep_the_points_tried(tmp_path):
    bench = Bench(tmp_path)
    first = [point for point, _, _ in points(bench.run({**RANGES, "points": 10}, seeds=[0]))]
    later = [point for point, _, _ in points(bench.run({**RANGES, "points": 12}, seeds=[0, 1]))]
    assert later[:10] == first and len(later) == 12 and len(bench.ran) == 24


def test_a_budget_over_the_size_of_the_space_tries_each_point_once(tmp_path):
    results = Bench(tmp_path).run({**GRID, "points": 20}, seeds=[0])
    assert len(points(results)) == len(results["trials"]) == 12


def test_keeping_the_best_leaves_the_winners_model(tmp_path):
    results = Bench(tmp_path).run(GRID, keep="best")
    (kept,) = [trial for trial in results["trials"] if trial["model_path"]]
    assert (kept["point"], kept["model_path"]) == (OPTIMUM, results["best_model"])
