"""What `doctor` and the sharing of GPUs try out on a GPU."""

from dataclasses import replace

import pytest
import torch

from coherence.evaluation import ShuffledDocuments
from coherence.self_test import compare_with_cpu
from coherence.settings import Settings, TrialConfig
from coherence.training import TrialData
from coherence.trial import profile_memory
from encoder_kit import attention
from encoder_kit.batches import Spans
from encoder_kit.graphs import Graphs
from tests.coherence.plain_loop import prepared


def test_a_sound_gpu_agrees_with_the_cpu(gpu):
    found = compare_with_cpu(torch.device(gpu), "fp32")
    assert found.agrees and (found.forward_path, found.attention, found.notes) == ("graphed", "masked", [])


@pytest.mark.parametrize("fault", ["ignores the queries", "crosses documents"])
def test_one_whose_attention_is_wrong_does_not_at_any_precisions_tolerance(gpu, monkeypatch, fault):
    masked = attention.masked

    def faulty(queries, tokens):
        if fault == "crosses documents":
            whole = Spans(tokens.starts[:: len(tokens.counts)], sum(tokens.counts), [sum(tokens.counts)])
            return masked(whole, whole)
        return lambda query, *rest: masked(queries, tokens)(0 * query, *rest)

    monkeypatch.setattr(attention, "masked", faulty)
    monkeypatch.setattr("coherence.self_test._COMPARED_STEPS", 2)
    assert not replace(compare_with_cpu(torch.device(gpu), "fp32"), precision="bf16").agrees


def test_a_memory_profile_replays_the_largest_batch(new_model, gpu, monkeypatch):
    model, step, taken = new_model(head="pairs").to(gpu), Graphs.step, []
    monkeypatch.setattr(Graphs, "step", lambda self, shape, *rest: taken.append(shape) or step(self, shape, *rest))
    corpus, _ = prepared(model, [["a", "b"]] * 9 + [["a " * 50] * 2, ["a"] * 20] * 4)
    profile_memory(model, TrialData(corpus, ShuffledDocuments([], [], corpus)), TrialConfig(Settings()))
    assert [(shape.tokens, shape.sentences) for shape in taken] == [(512, 16)] * 2 + [(256, 20)] * 2
