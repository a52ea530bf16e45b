"""What long documents and large encoders need: sliding windows, and layers that are computed again."""

import json
from contextlib import contextmanager

import numpy as np
import pytest
import torch
import transformers

from coherence.loading import build
from coherence.settings import NetworkSettings
from corpora.values import Document
from encoder_kit import attention, forward, layouts
from encoder_kit.batches import Shapes, lay_out
from encoder_kit.loading import read_encoder
from encoder_kit.tokens import TokenizedDocuments
from tests import cuda_stand_in
from tests.coherence.fitting import judge
from tests.coherence.plain_loop import prepared
from tests.tiny_encoders import learnable_documents, tiny_encoder


def modernbert(**changes):
    """Layers as published: one that sees all, two with a window, and so on. The weights are large, so faults show."""
    sizes = {"hidden_size": 16, "intermediate_size": 24, "num_attention_heads": 2, "num_hidden_layers": 4}
    torch.manual_seed(0)
    config = transformers.ModernBertConfig(**sizes | {"local_attention": 8} | changes)
    encoder = transformers.ModernBertModel(config)
    for weight in encoder.layers.parameters():
        weight.data += 0.3 * torch.randn_like(weight)
    return encoder.train()


def batch_of(*documents, device="cpu"):
    """Each document is given as the lengths of its sentences."""
    rng = np.random.default_rng(0)
    layout = lay_out([[rng.integers(3, 40, length) for length in lengths] for lengths in documents], 1, 2)
    return layout.batch(layout.on(torch.device(device)))


def states_and_gradient(encode, encoder, batch, markers_only, half=None):
    torch.manual_seed(0)
    with torch.autocast(encoder.device.type, half, enabled=half is not None):
        states = encode(encoder, encoder.get_input_embeddings()(batch.token_T), batch, markers_only=markers_only)
    direction = torch.linspace(-1, 2, states.numel(), device=states.device).view_as(states)
    gradients = torch.autograd.grad((states * direction).sum(), list(encoder.parameters()))
    return states, torch.cat([gradient.flatten() for gradient in gradients])


@contextmanager
def kept_sizes():
    """The size of each block of memory that is kept for the backward pass."""
    sizes = {}

    def note(kept):
        sizes[kept.untyped_storage().data_ptr()] = kept.untyped_storage().nbytes()
        return kept

    with torch.autograd.graph.saved_tensors_hooks(note, lambda kept: kept):
        yield sizes.values()


@pytest.fixture(params=["cpu", *(pytest.param(kind, marks=pytest.mark.gpu) for kind in ("masked", "flash"))])
def device_and_half(request):
    """What leads to each kind of attention."""
    if request.param == "flash" and not attention.has_flash(torch.device("cuda"), torch.float16, 8):
        pytest.skip("this GPU has no flash attention")
    return "cpu" if request.param == "cpu" else "cuda", torch.float16 if request.param == "flash" else None


@pytest.mark.parametrize("markers_only", [True, False])
@pytest.mark.parametrize(
    "changes",
    [{}, {"num_hidden_layers": 3}, {"attention_bias": True, "norm_bias": True}],
    ids=["as published", "a window last", "some biases"],
)
def test_modernbert_equals_stock_transformers(device_and_half, changes, markers_only):
    device, half = device_and_half
    encoder, batch = modernbert(**changes).to(device), batch_of([9, 0, 30, 4], [1], [2, 2], [17, 6], device=device)
    found = states_and_gradient(forward.packed, encoder, batch, markers_only, half)
    expected = states_and_gradient(forward.stock, encoder, batch, markers_only)
    rounded = states_and_gradient(forward.stock, encoder, batch, markers_only, half)
    # Half precision may cost us about as much as it costs stock transformers.
    for ours, exact, theirs in zip(found, expected, rounded, strict=True):
        assert (ours - exact).norm() < 1e-4 * exact.norm() + 3 * (theirs - exact).norm()


def test_rotary_positions_that_depend_on_the_batch_stay_on_the_stock_path():
    assert layouts.can_pack(modernbert())
    assert not layouts.can_pack(modernbert(rope_scaling={"rope_type": "dynamic", "factor": 2.0}))


@pytest.mark.parametrize("dropout", [0.0, 0.1])
def test_what_training_keeps_grows_in_proportion_to_a_documents_length(dropout):
    def kept(tokens):
        with kept_sizes() as sizes:
            states_and_gradient(forward.packed, modernbert(attention_dropout=dropout), batch_of([tokens - 2]), False)
        return sum(sizes)

    assert kept(1200) <= 2 * kept(600)


def test_a_cpu_computes_a_long_batch_again_unasked():
    def kept(*documents):
        with kept_sizes() as sizes:
            states_and_gradient(forward.packed, modernbert(), batch_of(*documents), False)
        return sum(sizes)

    assert kept(*[[700]] * 3) < kept(*[[350]] * 6) / 4


@pytest.mark.parametrize("markers_only", [True, False])
@pytest.mark.parametrize("family", ["roberta", "modernbert"])
def test_checkpointed_layers_keep_less_and_change_nothing_even_with_dropout(
    new_model, device_and_half, family, markers_only
):
    device, half = device_and_half
    model, batch = new_model(family, dropout=0.3).to(device), batch_of([9, 0, 30, 4], [1], [17, 6], device=device)
    prepared(model)
    encoder = model.encoder.train()
    with kept_sizes() as all_kept:
        expected = states_and_gradient(forward.packed, encoder, batch, markers_only, half)
    next_draw = torch.rand((), device=device)

    encoder.activation_checkpointing_enable()
    with kept_sizes() as less_kept:
        found = states_and_gradient(forward.packed, encoder, batch, markers_only, half)
    tolerance = 0 if device == "cpu" or cuda_stand_in.is_in_use() else 1e-2  # a real GPU sums in no fixed order
    for ours, theirs in zip(found, expected, strict=True):
        assert (ours - theirs).norm() <= tolerance * theirs.norm()
    assert torch.rand((), device=device) == next_draw
    assert sum(less_kept) < sum(all_kept) / 3


def test_a_checkpoints_own_wish_for_checkpointing_is_not_taken_over(tmp_path):
    file = tiny_encoder(tmp_path) / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"gradient_checkpointing": True}))
    assert not read_encoder(str(tmp_path), None)[0].is_activation_checkpointing


def test_batches_of_long_documents_fit_few_shapes_with_little_padding():
    rng = np.random.default_rng(0)
    starts = np.cumsum([0, *rng.integers(1000, 8191, 100)])
    corpus = TokenizedDocuments(np.zeros(starts[-1], np.int32), starts, np.arange(101))
    shapes, found, real = Shapes(corpus, 8192), [], 0
    for _ in range(200):
        documents = [corpus.sentences(index) for index in rng.choice(100, 4)]
        found.append(shapes.fitting(documents, 4))
        counts = lay_out(documents, 1, 2, found[-1]).token_counts
        assert 0 < min(counts) <= max(counts) <= found[-1].longest
        real += sum(counts[:4])
    assert len(set(found)) < 36 and sum(shape.tokens for shape in found) < 1.05 * real


@pytest.fixture(scope="module")
def long_model(tmp_path_factory):
    folder = tiny_encoder(tmp_path_factory.mktemp("long"), "modernbert", positions=8192)
    return build(str(folder), NetworkSettings(hidden_size=32, max_tokens=8192), seed=0)


def test_a_document_of_8192_tokens_is_read_whole(long_model):
    result = judge(long_model, [Document("long", ("a " * 4000, "b " * 4189)), *learnable_documents(2, 0)])
    assert result.metrics["trimmed_documents"] == 0 and sorted(result.predictions[0].order) == [0, 1]


def test_short_of_memory_batches_shrink_to_less_than_a_long_context(long_model):
    def refuse_large_batches(module, inputs):
        if len(inputs[0].token_T) > 600:
            raise torch.OutOfMemoryError

    documents = learnable_documents(40, 0)
    expected = judge(long_model, documents).metrics
    with long_model.register_forward_pre_hook(refuse_large_batches):
        assert judge(long_model, documents).metrics == expected
