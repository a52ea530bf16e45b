"""How many trials go on a card, given what they are measured to need."""

import math
from dataclasses import dataclass

import pytest

from jobs.cluster import gpus, sharing
from jobs.cluster.resources import Allocation, Capacity, Nodes
from jobs.cluster.sharing import Footprint, GpuSharing
from jobs.spec.schema import Resources

GB = 10**9


@dataclass(frozen=True)
class Work:
    size: float  # GB of the card

    def measure(self, storage):
        if not self.size:
            raise ValueError("it is damaged")
        return Footprint(self.size * GB, host=5 * GB, free=39 * GB)


@pytest.fixture
def measured(monkeypatch):
    works = []

    def measure_here(whole, some, storage, count):
        works.extend(some)
        return sharing._measure(whole, some, storage)

    monkeypatch.setattr(sharing, "measure_on_gpus", measure_here)
    monkeypatch.setattr(Allocation, "claim", lambda allocation: allocation.device)
    monkeypatch.setattr(gpus, "_ask_driver", lambda fields: "Default")
    return works


def on_a_card(works, nodes=None, smallest=math.inf, notes=None, rounds=1, **request):
    nodes, request = nodes or Nodes(16, 1), Resources(**request)
    capacity = Capacity((nodes,), "this machine")
    shared = GpuSharing(capacity, request, smallest, None, ([] if notes is None else notes).append)
    for _ in range(rounds):
        allocation = shared.allocate(capacity.allocate(request, workers=len(works), memory=1), works)
    return nodes.slots(allocation) / nodes.gpu / nodes.count


@pytest.mark.parametrize(("need", "count"), [(1, 4), (7, 4), (8, 3), (12, 2), (16, 1), (38, 1)])
def test_a_card_takes_as_many_as_fit_with_a_margin_and_four_at_most(measured, need, count):
    assert on_a_card([Work(need)] * 8) == count


def test_the_largest_trial_and_the_smallest_card_decide_and_each_size_is_measured_once(measured):
    assert on_a_card([Work(1), Work(12)] * 4, rounds=3) == 2
    assert measured == [Work(1), Work(12)]
    assert on_a_card([Work(4)] * 8, smallest=16 * GB) == 2


def test_cpus_and_the_hosts_memory_are_limits_too(measured):
    assert on_a_card([Work(1)] * 80, Nodes(12, 4)) == 3
    assert on_a_card([Work(1)] * 80, cpu=8) == 2
    assert on_a_card([Work(1)] * 80, Nodes(16, 1, memory=11 * GB)) == 2


def test_trials_spread_over_the_cards_before_they_share(measured):
    assert on_a_card([Work(1)] * 8, Nodes(64, 4, count=2)) == 1 and not measured
    assert on_a_card([Work(1)] * 9, Nodes(64, 4, count=2)) == 2


@pytest.mark.parametrize(("gpu", "count"), [(1, 1), (0.125, 8)])
def test_the_users_share_stands(measured, gpu, count):
    assert on_a_card([Work(1)] * 8, gpu=gpu) == count and not measured


def test_what_cannot_be_measured_takes_a_whole_card(measured):
    notes = []
    assert on_a_card([Work(1), Work(0)] * 4, notes=notes) == 1 and "it is damaged" in notes[-1]
    assert on_a_card([Work(1), object()] * 4) == 1


def test_a_card_that_takes_one_process_is_not_shared(measured, monkeypatch):
    monkeypatch.setattr(gpus, "_ask_driver", lambda fields: {"compute_mode": "Exclusive_Process"}[fields])
    notes = []
    assert on_a_card([Work(1)] * 8, notes=notes) == 1 and "one process at a time" in notes[-1]


@pytest.mark.parametrize(("cpus", "count"), [(2, 1), (6, 1), (8, 2), (16, 4)])
def test_a_share_for_which_the_cpus_run_out_before_the_last_gpu_is_widened_with_a_note(measured, cpus, count):
    notes = []
    capacity, request = Capacity((Nodes(cpus, 4),), "this machine"), Resources(cpu=1, gpu=0.25)
    asked = capacity.allocate(request, workers=8, memory=1)
    allocation = GpuSharing(capacity, request, math.inf, None, notes.append).allocate(asked, [Work(1)] * 8)
    assert allocation.on_a_gpu == count and len(notes) == (count < 4)
