"""Watches and limits what a model's layers do."""

import pytest
import torch

from encoder_kit import devices


def products_of_linear_layers(compute):
    """Returns how a GPU was told to multiply in each dense layer's call: fp16, bf16, tf32 or ieee."""
    seen, linear = set(), torch.nn.functional.linear

    def watched(*given):
        output = linear(*given)
        half = {torch.float16: "fp16", torch.bfloat16: "bf16"}.get(output.dtype)
        seen.add(half or torch.backends.cuda.matmul.fp32_precision)
        return output

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.nn.functional, "linear", watched)
        compute()
    return seen


def with_room_for(inputs, monkeypatch):
    """Memory then runs out in any pass over more inputs, as the word table is the first thing that each reads."""
    embedding = torch.nn.functional.embedding

    def limited(tokens, *rest):
        if tokens.ndim == 2 and len(tokens) > inputs:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return embedding(tokens, *rest)

    monkeypatch.setattr(torch.nn.functional, "embedding", limited)
    monkeypatch.setattr(devices, "free_memory", lambda: None)
