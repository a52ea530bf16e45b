"""What the other tests rely on a GPU to refuse or to do. On a real one, these check the stand-in's rules."""

import copy

import pytest
import torch


def recorded(step):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = step()
    return graph, result


def test_the_hosts_tensors_and_the_gpus_do_not_mix(gpu):
    ones = torch.ones(3, device=gpu)
    assert (ones + torch.tensor(1.0))[torch.tensor([0])].tolist() == [2]
    with pytest.raises(RuntimeError, match="same device"):
        ones + torch.ones(3)
    with pytest.raises(TypeError, match="cuda:0"):
        ones.numpy()


def test_autocast_follows_cudas_lists(gpu):
    ones = torch.ones(3, 3, device=gpu)
    with torch.autocast(gpu, torch.float16):
        assert ((ones @ ones).dtype, (ones @ ones).softmax(0).dtype) == (torch.float16, torch.float32)


def test_dropout_draws_from_the_gpus_generator_alone(gpu):
    ones, on_host, on_gpu = torch.ones(99, device=gpu), torch.get_rng_state(), torch.cuda.get_rng_state()
    first, second = (torch.dropout(ones, 0.5, True) for _ in range(2))
    assert torch.equal(torch.get_rng_state(), on_host) and not torch.equal(first, second)
    torch.cuda.set_rng_state(on_gpu)
    assert torch.equal(torch.dropout(ones, 0.5, True), first)


def test_memory_counts_while_a_tensor_or_a_view_of_it_lives(gpu):
    before = torch.cuda.memory_allocated()
    view = torch.zeros(1024, device=gpu)[:1]
    assert torch.cuda.memory_allocated() == before + 4096
    del view
    assert torch.cuda.memory_allocated() == before


def test_a_recording_changes_nothing_and_a_replay_keeps_the_hosts_values(gpu):
    total, added, factors = torch.zeros(1, device=gpu), torch.ones(1, device=gpu), [2]
    graph, _ = recorded(lambda: total.add_(added * factors[0]))
    assert total.item() == 0
    added.fill_(10)
    factors[0] = 3
    graph.replay()
    assert total.item() == 20


@pytest.mark.parametrize(
    "step",
    [
        lambda ones: ones.sum().item(),
        lambda ones: ones.tolist(),
        lambda ones: ones[ones > 0],
        lambda ones: ones[[0, 1]],
        lambda ones: torch.ones(3).to(ones.device),
        lambda ones: torch.tensor([1], device=ones.device),
        lambda ones: torch.cuda.synchronize(),
    ],
    ids=["item", "tolist", "mask", "list of indices", "copy", "new tensor", "wait"],
)
def test_a_recording_refuses_what_needs_the_host(stand_in, step):
    ones = torch.ones(3, device=stand_in)
    with pytest.raises(RuntimeError, match="capturing"):
        recorded(lambda: step(ones))


def test_an_lstm_has_the_cpus_outputs_and_gradients(stand_in):
    on_cpu, inputs = torch.nn.LSTM(3, 4), torch.randn(5, 2, 3)
    on_gpu = copy.deepcopy(on_cpu).to(stand_in)
    expected, found = on_cpu(inputs)[0], on_gpu(inputs.to(stand_in))[0]
    torch.testing.assert_close(found.cpu(), expected)
    (expected.square().sum() + found.square().sum().cpu()).backward()
    for ours, theirs in zip(on_gpu.parameters(), on_cpu.parameters(), strict=True):
        torch.testing.assert_close(ours.grad.cpu(), theirs.grad)
