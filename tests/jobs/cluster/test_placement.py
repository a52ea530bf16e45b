"""Which trial runs on which GPU: the rule by itself, and on Ray's fake GPUs."""

import json
import sys
from itertools import product

import pytest

from jobs.cluster.sharing import Placement
from jobs.store.job_files import JobFiles
from jobs.store.location import Location
from tests.jobs.lab import Process
from tests.jobs.ray_cluster import RayCluster


def filled(placement, gpus, each, now=0):
    """What each GPU runs once its workers have asked, in the order in which Ray places them."""
    asked = {gpu: [placement.assign((gpu, slot), gpu, now) for slot in range(each)] for gpu in range(gpus)}
    return ["".join(filter(None, trials)) for trials in asked.values()]


def test_fewer_trials_than_gpus_take_one_each():
    assert filled(Placement(dict.fromkeys("abc", 1), 4), 4, 4) == ["a", "b", "c", ""]


def test_trials_of_equal_length_are_dealt_out_evenly():
    assert list(map(len, filled(Placement(dict.fromkeys("abcdef", 1), 4), 4, 4))) == [2, 2, 1, 1]


def test_the_longest_trials_part_and_one_that_decides_the_end_has_no_company():
    costs = {"A": 20, "B": 6, "C": 6, "d": 2, "e": 1.5, "f": 1, "g": 0.5}
    assert filled(Placement(costs, 3), 3, 2) == ["A", "Bg", "Cf"]


def test_a_trial_is_not_slowed_so_much_that_it_would_outlast_the_run():
    assert filled(Placement({"A": 10, "B": 10, "c": 4, "d": 4, "e": 1, "f": 1}, 2), 2, 4) == ["Ae", "Bf"]


def test_a_gpu_that_comes_free_early_takes_what_was_planned_for_another():
    placement = Placement({"A": 10, "B": 9, "C": 8, "d": 1, "e": 1}, 2)
    assert filled(placement, 2, 1) == ["A", "B"]
    assert placement.release((0, 0), 200) == "A" and placement.assign("next", 0, 0) == "C"


def test_a_gpu_that_does_not_come_is_waited_for_ten_minutes():
    placement = Placement({"a": 1, "b": 1}, 200)
    assert filled(placement, 1, 2) == ["a"]
    assert [placement.assign((0, 1), 0, now) for now in (599, 601)] == [None, "b"]


def test_a_later_round_waits_for_the_other_gpus_as_the_first_did():
    placement = Placement({"a": 1, "b": 1}, 2)
    assert filled(placement, 2, 1) == ["a", "b"]
    assert [placement.release((gpu, 0), 3600) for gpu in range(2)] == ["a", "b"]
    placement.add({"c": 1, "d": 1})
    assert filled(placement, 2, 2, now=3600) == ["c", "d"]


@pytest.mark.parametrize(("seconds", "may_move", "moved"), [(100, True, "B"), (1, True, None), (100, False, None)])
def test_a_trial_with_long_to_go_leaves_a_shared_gpu_for_one_that_has_come_free(seconds, may_move, moved):
    """A hundredth of each trial takes so many seconds."""
    placement = Placement({"A": 11, "B": 5, "C": 5}, 2, lambda: may_move)
    assert filled(placement, 2, 2) == ["A", "BC"]
    for trial, done in product("ABC", (1, 2)):
        placement.advance(trial, done / 100, done * seconds)
    assert placement.next_to_move() is None
    placement.release((0, 0), 200)
    assert placement.put_back(placement.next_to_move(), 200) == moved
    assert [placement.assign("new", 1, 200), placement.assign("other", 0, 200)] == [None, moved]


def test_a_gpu_that_comes_after_all_trials_have_begun_gets_one_of_them():
    placement = Placement({"a": 2, "b": 2}, 2)
    assert [placement.assign(worker, 0, now) for worker, now in enumerate((0, 601))] == ["a", "b"]
    assert placement.shares() == {0: 0.5, 1: 0.5}
    for trial, done in product("ab", (1, 2)):
        placement.advance(trial, done / 100, done * 100)
    placement.offer(0)
    assert placement.next_to_move() is None
    placement.offer(1)
    assert placement.put_back(placement.next_to_move(), 900) == placement.assign("late", 1, 900) == "a"
    assert placement.shares() == {1: 1, "late": 1}


_DRIVER = """
import json, os, time
from dataclasses import dataclass
from pathlib import Path
from jobs.cluster.job import Ended, Halt, Job, Retried
from jobs.cluster.resources import Budget
from jobs.cluster.resources import Capacity, Nodes, Allocation
from jobs.cluster.session import ray_session
from jobs.spec.schema import Resources
from jobs.store.location import Location
from jobs.store.job_files import Failure

HERE = Path.cwd()

@dataclass
class Work:
    name: str
    until: dict  # how often each of some trials has begun when this one ends
    deaths: int = 0

    def run(self, attempt):
        import ray
        log, began = HERE / self.name, time.monotonic()
        with log.open("a") as file:
            print(f"{ray.get_runtime_context().get_node_id()}:{ray.get_gpu_ids()[0]}", file=file)
        if len(log.read_text().split()) <= self.deaths:
            os._exit(1)
        while any(len((HERE / name).read_text().split()) < count for name, count in self.until.items()):
            attempt.progress(time.monotonic() - began, 10**6)
            if attempt.should_halt:
                return Halt(0)
            time.sleep(0.1)
        return {}

def run(works, costs, nodes, budget=None, on_start=bool):
    from jobs.cluster.scheduler import Scheduler
    capacity, half, seen = Capacity((Nodes(4, 2), Nodes(2, 1, count=nodes)), ""), Allocation(1, 0.5, "cpu"), []
    for work in works:
        (HERE / work.name).touch()
    def hear(job, event):
        on_start(job.id)
        if isinstance(event, Failure | Halt | Retried | Ended):
            seen.append(f"{type(event).__name__} {job.id}")
    with Scheduler(Location.parse("runs"), capacity, budget or Budget(Resources()), hear) as scheduler:
        scheduler.run([Job(work.name, "trial", work.name, work, half, cost) for work, cost in zip(works, costs)])
        scheduler.release_workers()
    return sorted(seen)

Path("runs/experiments").mkdir(parents=True)
with ray_session():
    moved = {"C": 2}
    works = [Work("A", moved), Work("B", {"A": 1, "C": 1, "d": 2}), Work("C", moved), Work("d", moved, deaths=1)]
    spread = run(works, [20, 20, 8, 4], nodes=1)
    budget, started = Budget(Resources(max_hours=1)), set()
    def spend(key):
        started.add(key)
        if started >= set("EFG"):
            budget._max_hours = 0
    halted = run([Work(name, {name: 9}) for name in "EFG"] + [Work("H", {}, deaths=9)], [1, 1, 1, 2], 2, budget, spend)
print(json.dumps([spread, halted, list(budget._held)]))
"""


@pytest.mark.ray
def test_on_ray_trials_spread_over_gpus_and_nodes_and_retries_and_budgets_hold(tmp_path, warm_python):
    """Three GPUs on two nodes. The second run reckons with a fourth, as of an autoscaler, which never comes."""
    (tmp_path / "home").mkdir()
    (folder := tmp_path / "driver").mkdir()
    with RayCluster(tmp_path / "home", warm_python) as cluster:
        cluster.add(num_cpus=4, num_gpus=2, include_dashboard=False)
        cluster.add(num_cpus=2, num_gpus=1)
        with Process([sys.executable, "-c", _DRIVER], folder, cluster.environment) as driver:
            spread, halted, still_charged = json.loads(driver.finish().stdout)
    gpus = {file.name: file.read_text().split() for file in folder.glob("?")}
    assert len({gpus[name][0] for name in "ABC"}) == 3 and set(gpus["d"]) == {gpus["C"][0]}
    assert gpus["C"][1:] == gpus["B"]
    assert spread == ["Ended A", "Ended B", "Ended C", "Ended d", "Halt C", "Retried d"]
    costs = {name: JobFiles(Location(str(folder / "runs")), name).result().cost for name in "Ad"}
    shares = {name: cost.gpu_hours * 3600 / cost.seconds for name, cost in costs.items()}
    assert shares["A"] == pytest.approx(1) and shares["d"] < 1  # each reserved half a GPU, and A had it alone
    assert len({gpus[name][0] for name in "EFG"}) == 3 and not still_charged
    assert halted == ["Ended H", "Failure H", "Halt E", "Halt F", "Halt G", *["Retried H"] * 3]
