import pytest

from corpora import InputError
from jobs.cluster.resources import Allocation, Capacity, Nodes
from jobs.spec.schema import Resources

HEAD = Nodes(cpu=0, gpu=0)


def allocate(*nodes, workers=90, memory=4, **request):
    return Capacity(nodes, "the cluster").allocate(Resources(**request), workers=workers, memory=memory)


@pytest.mark.parametrize(("workers", "cpu"), [(1, 8), (2, 4), (3, 2), (90, 1)])
def test_cpus_are_shared_out_among_the_specs_trials(workers, cpu):
    assert allocate(Nodes(8, 0), workers=workers) == Allocation(cpu, 0, "cpu")


@pytest.mark.parametrize("memory", range(1, 70, 3))
def test_no_more_trials_run_at_once_than_fit_in_memory(memory):
    machine = Nodes(16, 0, memory=memory)
    assert 1 <= machine.slots(allocate(machine)) <= max(1, memory // 4)


def test_a_gpu_is_used_where_there_is_one():
    assert allocate(HEAD, Nodes(32, 4)) == Allocation(4, 1, "cuda")
    assert allocate(HEAD, Nodes(32, 4), gpu=0).device == "cpu"
    assert allocate(HEAD, Nodes(32, 4), device="cpu").gpu == 0


@pytest.mark.parametrize(("gpu", "per_card"), [(0.5, 2), (0.4, 2), (0.25, 4), (0.1, 10)])
def test_the_default_cpus_never_keep_a_card_from_filling(gpu, per_card):
    node = Nodes(4, 1, count=3)
    assert node.slots(allocate(HEAD, node, gpu=gpu)) == 3 * per_card


@pytest.mark.parametrize(
    ("request_", "cause"),
    [({"cpu": 8, "gpu": 1}, "at most 4 CPUs on one GPU node"), ({"gpu": 2}, "a trial uses one GPU")],
)
def test_a_request_must_fit_one_node(request_, cause):
    with pytest.raises(InputError, match=cause):
        allocate(Nodes(64, 0), Nodes(4, 2), **request_)


def test_a_gpu_that_torch_cannot_find_is_an_error_and_no_fallback(monkeypatch):
    monkeypatch.setattr("torch.cuda.device_count", lambda: 0)
    monkeypatch.setattr("torch.set_num_threads", lambda count: None)
    with pytest.raises(InputError, match="finds no GPU"):
        Allocation(1, 1, "cuda").claim()
