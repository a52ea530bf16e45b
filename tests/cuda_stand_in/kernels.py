"""The kernels that a CPU lacks, or that take other arguments on a GPU. Signatures and derivatives are torch's own."""

from functools import partial
from itertools import pairwise

import torch

aten = torch.ops.aten


def _flash_forward(
    query, key, value, query_starts, key_starts, most_queries, most_keys, dropout, causal, debug, **more
):
    """As the kernel is documented: (rows, heads, size) and int32 starts. A row that it doesn't reach is garbage."""
    if torch.cuda.get_device_capability() < (8, 0):
        raise RuntimeError("FlashAttention only supports Ampere GPUs or newer.")
    assert query.dtype == key.dtype == value.dtype and query.dtype in (torch.float16, torch.bfloat16)
    assert query_starts.dtype == key_starts.dtype == torch.int32 and query.stride(2) == key.stride(2) == 1
    assert query_starts.is_cuda and key_starts.is_cuda and not (causal or debug)
    context = torch.full_like(query, torch.nan, memory_format=torch.contiguous_format)
    seed = torch.randint(2**62, (), device=query.device) if dropout else query.new_zeros((), dtype=torch.int64)
    with torch.autocast("cuda", enabled=False):
        for asks, own, weight, kept in _documents(query, key, query_starts, key_starts, more, dropout, seed):
            assert 0 < asks.stop - asks.start <= most_queries and 0 < own.stop - own.start <= most_keys
            context[asks] = torch.einsum("hqk,khs->qhs", weight * kept, value[own].float())
    return context, query.new_empty(0), seed, query.new_empty(0), query.new_empty(0)


def _flash_backward(gradient, query, key, value, context, sums, query_starts, key_starts, *rest, **more):
    _, _, dropout, _, seed, _ = rest
    results = [state.new_full(state.shape, torch.nan) for state in (query, key, value)]
    for asks, own, weight, kept in _documents(query, key, query_starts, key_starts, more, dropout, seed):
        q, k, v, g = (state.float().transpose(0, 1) for state in (query[asks], key[own], value[own], gradient[asks]))
        weight_gradient = g @ v.mT * kept
        logit_gradient = (
            weight * (weight_gradient - (weight * weight_gradient).sum(2, keepdim=True)) / q.shape[2] ** 0.5
        )
        results[0][asks] = (logit_gradient @ k).transpose(0, 1)
        results[1][own] = (logit_gradient.mT @ q).transpose(0, 1)
        results[2][own] = ((weight * kept).mT @ g).transpose(0, 1)
    return tuple(results)


def _documents(query, key, query_starts, key_starts, options, dropout, seed):
    """Each one's rows of queries and of keys, its attention weights, and what dropout multiplies them by."""
    generator = torch.Generator().manual_seed(int(seed))
    for (a, b), (c, d) in zip(pairwise(query_starts.tolist()), pairwise(key_starts.tolist()), strict=True):
        logit = torch.einsum("qhs,khs->hqk", query[a:b].float(), key[c:d].float()) / query.shape[2] ** 0.5
        if options.get("window_size_left") is not None:  # the last query is in line with the last key
            ahead = torch.arange(c - d, 0) - torch.arange(a - b, 0)[:, None]
            outside = (ahead < -options["window_size_left"]) | (ahead > options["window_size_right"])
            logit = logit.masked_fill(outside.cuda(), -torch.inf)
        kept = (torch.rand(logit.shape, generator=generator) >= dropout) / (1 - dropout)
        yield slice(a, b), slice(c, d), logit.softmax(2), kept.cuda()


def _lstm_cell(input_gates, hidden_gates, cell, input_bias=None, hidden_bias=None):
    gates = input_gates + hidden_gates
    if input_bias is not None:
        gates = gates + input_bias + hidden_bias
    admit, keep, candidate, emit = gates.chunk(4, dim=1)
    admit, keep, candidate, emit = admit.sigmoid(), keep.sigmoid(), candidate.tanh(), emit.sigmoid()
    new_cell = keep * cell + admit * candidate
    return emit * new_cell.tanh(), new_cell, torch.cat([admit, keep, candidate, emit], dim=1)


def _lstm_cell_backward(hidden_gradient, cell_gradient, cell, new_cell, gates, has_bias):
    admit, keep, candidate, emit = gates.chunk(4, dim=1)
    squashed = new_cell.tanh()
    if hidden_gradient is None:
        hidden_gradient = torch.zeros_like(new_cell)
    through_cell = hidden_gradient * emit * (1 - squashed**2)
    if cell_gradient is not None:
        through_cell = through_cell + cell_gradient
    by_gate = [
        through_cell * candidate * admit * (1 - admit),
        through_cell * cell * keep * (1 - keep),
        through_cell * admit * (1 - candidate**2),
        hidden_gradient * squashed * emit * (1 - emit),
    ]
    gates_gradient = torch.cat(by_gate, dim=1)
    return gates_gradient, through_cell * keep, gates_gradient.sum(0) if has_bias else None


def _softmax(operator, values, dim, half_to_float):
    values = values.float() if half_to_float else values
    return operator.out(values, dim, False, out=values.new_empty(values.shape))


def _softmax_backward(operator, gradient, output, dim, input_type):
    return operator(gradient.cpu(), output.cpu(), dim, gradient.dtype).to(gradient.device, input_type)


KERNELS = {
    "_flash_attention_forward": _flash_forward,
    "_flash_attention_backward": _flash_backward,
    "_thnn_fused_lstm_cell": _lstm_cell,
    "_thnn_fused_lstm_cell_backward_impl": _lstm_cell_backward,
    "_softmax": partial(_softmax, aten._softmax),
    "_log_softmax": partial(_softmax, aten._log_softmax),
    "_softmax_backward_data": partial(_softmax_backward, aten._softmax_backward_data),
    "_log_softmax_backward_data": partial(_softmax_backward, aten._log_softmax_backward_data),
}
