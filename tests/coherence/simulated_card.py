"""Stands in for a card on a CPU, with the limits that make CUDA graphs hard to get right.

A recording changes nothing and refuses to read a value on the host. A replay runs no Python of the step: only the
recorded operators, with the same numbers as arguments and on the same tensors.
"""

from contextlib import contextmanager
from itertools import pairwise

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves

aten = torch.ops.aten
_NEED_THE_HOST = {
    aten._local_scalar_dense,
    aten.is_nonzero,
    aten.equal,
    aten.nonzero,
    aten.masked_select,
    aten._unique2,
    aten.repeat_interleave,
    aten.lift_fresh,  # a tensor made from the host's data
}


def _tensors(values):
    return [value for value in tree_leaves(values) if isinstance(value, torch.Tensor)]


class OperatorCalls(TorchDispatchMode):
    """Lists the operators that the host calls within the block."""

    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.names.append(operator.overloadpacket.__name__)
        return operator(*args, **(kwargs or {}))


class OneDevice(TorchDispatchMode):
    """Refuses an operator whose tensors are on several devices."""

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        assert len({tensor.device for tensor in _tensors((args, kwargs))}) <= 1, operator
        return operator(*args, **(kwargs or {}))


class _Tape(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls, self.overwritten = [], []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if operator.overloadpacket in _NEED_THE_HOST:
            raise RuntimeError(f"{operator} is not permitted when the stream is capturing")
        given = dict(zip((argument.name for argument in operator._schema.arguments), args, strict=False)) | kwargs
        for argument in operator._schema.arguments:
            if argument.alias_info and argument.alias_info.is_write:
                self.overwritten += [(own.data, own.detach().clone()) for own in _tensors(given.get(argument.name))]
        result = operator(*args, **kwargs)
        if operator.namespace == "aten" and not operator.is_view and torch.Tag.inplace_view not in operator.tags:
            self.calls.append((operator, args, kwargs, [own.data for own in _tensors(result)]))
        return result


class SimulatedRecorder:
    def __init__(self, device):
        self.tapes = []

    def eagerly(self, step):
        return step()

    def record(self, step):
        tape = _Tape()
        try:
            with torch.random.fork_rng(devices=[]), tape:
                loss = step()
        finally:
            for tensor, value in reversed(tape.overwritten):
                tensor.copy_(value)
        self.tapes.append(tape)

        def replay():
            with torch.no_grad(), _disable_current_modes():  # a card would run these without the host
                for operator, args, kwargs, outputs in tape.calls:
                    for output, value in zip(outputs, _tensors(operator(*args, **kwargs)), strict=True):
                        output.copy_(value)
            return loss.clone()

        return replay


def _flash_forward(
    query, key, value, query_starts, key_starts, most_queries, most_keys, dropout, causal, debug, **more
):
    """As the kernel is documented: (rows, heads, size) and int32 starts. A row that it doesn't reach is garbage."""
    assert query.dtype == key.dtype == value.dtype and query.dtype in (torch.float16, torch.bfloat16)
    assert query_starts.dtype == key_starts.dtype == torch.int32 and query.stride(2) == key.stride(2) == 1
    assert not (causal or debug)
    context, seed = torch.full(query.shape, torch.nan), torch.randint(2**62, ())
    with torch.autocast("cpu", enabled=False):
        for asks, own, weight, kept in _documents(query, key, query_starts, key_starts, more, dropout, seed):
            assert 0 < asks.stop - asks.start <= most_queries and 0 < own.stop - own.start <= most_keys
            context[asks] = torch.einsum("hqk,khs->qhs", weight * kept, value[own].float())
    return context.to(query.dtype), torch.empty(0), seed, torch.empty(0), torch.empty(0)


def _flash_backward(gradient, query, key, value, context, sums, query_starts, key_starts, *rest, **more):
    _, _, dropout, _, seed, _ = rest
    results = [torch.full(state.shape, torch.nan) for state in (query, key, value)]
    for asks, own, weight, kept in _documents(query, key, query_starts, key_starts, more, dropout, seed):
        q, k, v, g = (state.float().transpose(0, 1) for state in (query[asks], key[own], value[own], gradient[asks]))
        weight_gradient = g @ v.mT * kept
        logit_gradient = (
            weight * (weight_gradient - (weight * weight_gradient).sum(2, keepdim=True)) / q.shape[2] ** 0.5
        )
        results[0][asks] = (logit_gradient @ k).transpose(0, 1)
        results[1][own] = (logit_gradient.mT @ q).transpose(0, 1)
        results[2][own] = ((weight * kept).mT @ g).transpose(0, 1)
    return tuple(result.to(query.dtype) for result in results)


def _documents(query, key, query_starts, key_starts, options, dropout, seed):
    """Each one's rows of queries and of keys, its attention weights, and what dropout multiplies them by."""
    generator = torch.Generator().manual_seed(int(seed))
    for (a, b), (c, d) in zip(pairwise(query_starts.tolist()), pairwise(key_starts.tolist()), strict=True):
        logit = torch.einsum("qhs,khs->hqk", query[a:b].float(), key[c:d].float()) / query.shape[2] ** 0.5
        if options.get("window_size_left") is not None:  # the last query is in line with the last key
            ahead = torch.arange(c - d, 0) - torch.arange(a - b, 0)[:, None]
            outside = (ahead < -options["window_size_left"]) | (ahead > options["window_size_right"])
            logit = logit.masked_fill(outside, -torch.inf)
        kept = (torch.rand(logit.shape, generator=generator) >= dropout) / (1 - dropout)
        yield slice(a, b), slice(c, d), logit.softmax(2), kept


@contextmanager
def simulated_flash_kernel():
    """Gives torch's own operator a CPU kernel, so that its signature and its derivative are the real ones."""
    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl("_flash_attention_forward", _flash_forward, "CPU")
        library.impl("_flash_attention_backward", _flash_backward, "CPU")
        yield
