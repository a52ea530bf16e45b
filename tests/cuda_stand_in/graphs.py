"""Streams and CUDA graphs, with the limits that make graphs hard to get right.

A recording changes nothing and refuses whatever needs the host. A replay runs no Python of the step: only the
recorded operators, with the same numbers as arguments and on the same tensors.
"""

from contextlib import contextmanager

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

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
_INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}


class Stream(torch.Stream):
    """Work is done as it is given, so there is never any to wait for."""

    def __new__(cls, device=None, priority=0):
        return super().__new__(cls, stream_id=0, device_index=0, device_type=int(torch._C._autograd.DeviceType.CUDA))

    def __init__(self, device=None, priority=0):
        self.tape = None  # while it records

    def is_capturing(self):
        return self.tape is not None

    def wait_stream(self, other):
        pass

    def synchronize(self):
        if self.is_capturing():
            raise RuntimeError("waiting is not permitted when the stream is capturing")


_streams = [Stream()]  # the default one, and those of the open `stream` blocks


def current_stream(device=None):
    return _streams[-1]


@contextmanager
def stream(chosen):
    _streams.append(chosen)
    try:
        yield
    finally:
        _streams.pop()


def _tensors(value):
    """Those in an operator's arguments or results. torch's own tree functions would double the time of a recording."""
    if isinstance(value, list | tuple):
        return [tensor for item in value for tensor in _tensors(item)]
    return [value] if isinstance(value, torch.Tensor) else []


def _needs_the_host(operator, args, tensors):
    kind = operator.overloadpacket
    if kind in _INDEXING:  # a mask selects a number of rows that only the host can allocate
        return any(index.is_cpu or index.dtype == torch.bool for index in _tensors(args[1]))
    if kind in (aten._to_copy, aten.copy_):
        return any(tensor.is_cpu for tensor in tensors)
    return kind in _NEED_THE_HOST


def _written(operator, args, kwargs):
    """The tensors that a call writes to."""
    arguments = operator._schema.arguments
    given = dict(zip((argument.name for argument in arguments), args, strict=False)) | kwargs
    return _tensors([given.get(own.name) for own in arguments if own.alias_info and own.alias_info.is_write])


def _as_recorded(value):
    """A graph holds the address of a GPU's tensor, and the value of a scalar on the host."""
    if isinstance(value, list | tuple):
        return [_as_recorded(item) for item in value]
    if not isinstance(value, torch.Tensor):
        return value
    return value.data if value.is_cuda else value.detach().clone()


class _Tape(TorchDispatchMode):
    """Notes the GPU's operators. They are computed too, as only that gives their results' sizes, and then undone."""

    def __init__(self):
        super().__init__()
        self.calls, self._overwritten = [], []
        self._generator_state = torch.cuda.get_rng_state()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if operator._schema.is_mutable:
            self._overwritten += [(own.data, own.clone()) for own in _written(operator, args, kwargs) if own.is_cuda]
        result = operator(*args, **kwargs)
        tensors = _tensors((args, *kwargs.values(), result))
        if not any(tensor.is_cuda for tensor in tensors):
            return result
        if _needs_the_host(operator, args, tensors):
            raise RuntimeError(f"{operator} is not permitted when the stream is capturing")
        if operator.namespace == "aten" and not operator.is_view and torch.Tag.inplace_view not in operator.tags:
            options = {name: _as_recorded(value) for name, value in kwargs.items()}
            self.calls.append((operator, _as_recorded(args), options, _as_recorded(_tensors(result))))
        return result

    def undo(self):
        while self._overwritten:
            tensor, value = self._overwritten.pop()
            tensor.copy_(value.detach())
        torch.cuda.set_rng_state(self._generator_state)


class CUDAGraph:
    def __init__(self):
        self.calls = None

    def replay(self):
        if self.calls is None:
            raise RuntimeError("Called CUDAGraph::replay without a preceding successful capture.")
        with torch.no_grad(), torch.autocast("cuda", enabled=False), _disable_current_modes():
            for operator, args, kwargs, outputs in self.calls:
                for output, result in zip(outputs, _tensors(operator(*args, **kwargs)), strict=True):
                    output.copy_(result)


@contextmanager
def graph(cuda_graph, pool=None, recording_stream=None, capture_error_mode="global"):
    recording_stream = recording_stream or Stream()
    if recording_stream is _streams[0]:
        raise RuntimeError("CUDA graphs must be captured on a non-default stream.")
    recording_stream.tape = tape = _Tape()
    try:
        with stream(recording_stream), tape:
            yield
    finally:
        recording_stream.tape = None
        tape.undo()
    cuda_graph.calls = tape.calls
