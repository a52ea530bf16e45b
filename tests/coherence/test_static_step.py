"""A GPU's step: padded to a few shapes, recorded and replayed."""

import copy
import random

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from coherence import decoding
from coherence.pair_head import PairScores
from coherence.settings import TrainSettings
from coherence.training import Optimizer, summed_loss, with_gold
from corpora.values import Document
from encoder_kit import attention, devices
from encoder_kit.batches import Shapes, lay_out
from encoder_kit.optimizer import LossScale
from encoder_kit.tokens import tokenize
from tests.coherence.fitting import judge
from tests.coherence.plain_loop import assert_steps_equal_a_plain_loop, plain_loss, prepared
from tests.cuda_stand_in import kernels
from tests.operator_calls import OperatorCalls
from tests.tiny_encoders import PACKED_FAMILIES, learnable_documents

each_family = pytest.mark.parametrize("family", PACKED_FAMILIES)
each_readout = pytest.mark.parametrize("readout", ["marker", "mean"])
each_head = pytest.mark.parametrize("head", ["scalar", "pairs"])


class OneDevice(TorchDispatchMode):
    """Refuses an operator whose tensors are on several devices, even where torch would let a scalar or an index by."""

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        tensors = [value for value in tree_leaves((args, kwargs)) if isinstance(value, torch.Tensor)]
        assert len({tensor.device for tensor in tensors}) <= 1, operator
        return operator(*args, **(kwargs or {}))


def of_lengths(*counts):
    rng = random.Random(0)
    return [[" ".join(rng.choices("abcdefgh", k=rng.randint(0, 2))) for _ in range(count)] for count in counts]


def padded_loss(model, corpus, examples, half):
    documents = [example.sentences for example in examples]
    shape = Shapes(corpus, model.capacity).fitting(documents, 6)
    special = model.tokenizer.cls_token_id, model.tokenizer.sep_token_id
    layout = with_gold(lay_out(documents, *special, shape), [example.shown for example in examples], shape)
    tensors = layout.on(model.device)
    return summed_loss(model, layout.batch(tensors), tensors["gold_BN"], None, half)


def assert_equal_to_stock(model, half, tolerance):
    corpus, batches = prepared(model, of_lengths(2, 11, 23, 7))
    examples, weights = [*batches[0], batches[1][0]], list(model.parameters())
    ours, plain = padded_loss(model, corpus, examples, half), sum(plain_loss(model, one) for one in examples)
    assert ours.item() == pytest.approx(plain.item(), rel=tolerance / 10)
    found, expected = (torch.cat([g.flatten() for g in torch.autograd.grad(loss, weights)]) for loss in (ours, plain))
    assert (found - expected).norm() < tolerance * expected.norm()


@each_family
@each_readout
@each_head
def test_the_loss_and_gradients_of_a_padded_batch_equal_stock_transformers(new_model, gpu, family, readout, head):
    assert_equal_to_stock(new_model(family, dropout=0.0, readout=readout, head=head).to(gpu).train(), None, 1e-4)


@each_family
@each_readout
@each_head
def test_replayed_steps_train_as_a_plain_loop_does(new_model, gpu, family, readout, head):
    model = new_model(family, dropout=0.0, readout=readout, head=head).to(gpu)
    assert assert_steps_equal_a_plain_loop(model, TrainSettings()).forward_path == "graphed"


@pytest.mark.parametrize(("family", "readout"), [("roberta", "marker"), ("bert", "mean")])
def test_so_do_those_with_token_matches(new_model, gpu, monkeypatch, family, readout):
    monkeypatch.setattr("coherence.pair_head._TOKEN_PAIRS_AT_ONCE", 5000)  # so that some are computed again
    model = new_model(family, dropout=0.0, readout=readout, head="pairs", match_tokens=True).to(gpu)
    assert assert_steps_equal_a_plain_loop(model, TrainSettings()).forward_path == "graphed"


@each_head
def test_no_sentence_of_a_long_document_is_left_out(new_model, gpu, monkeypatch, head):
    monkeypatch.setattr("coherence.pair_head._PAIRS_AT_ONCE", 4000)  # so that pairs are computed again, too
    model, documents = new_model(dropout=0.0, head=head).to(gpu), of_lengths(45, 3, 17, 41, 12, 90, 36)
    settings = TrainSettings(weight_decay=0.1)
    assert assert_steps_equal_a_plain_loop(model, settings, documents).forward_path == "graphed"


@each_readout
@each_head
def test_the_step_mixes_in_no_tensor_of_the_hosts(new_model, stand_in, readout, head):
    model = new_model("roberta", readout=readout, head=head, match_tokens=True).to(stand_in).train()
    corpus, (batch, *_) = prepared(model, of_lengths(2, 23))
    with OneDevice():
        padded_loss(model, corpus, batch, None).backward()
    assert all(weight.grad.is_cuda for weight in model.parameters())


@pytest.mark.parametrize("length", [6, 14])
def test_nor_does_the_search_for_orders(length):
    pairs, ends = torch.empty(3, length, length, device="meta"), torch.empty(3, length, device="meta")
    with OneDevice():
        orders, confidences = decoding._search(PairScores(pairs, pairs, ends, ends), 2, 1.5)
    assert (orders.shape, confidences.shape) == ((3, 2, length), (3, 2))


@pytest.fixture
def flash_gpu(gpu):
    if not devices.is_ampere_or_later(torch.device(gpu)):
        pytest.skip("this GPU has neither bf16 nor flash attention")
    attention.flash_fault.cache_clear()
    yield gpu
    attention.flash_fault.cache_clear()


@pytest.mark.parametrize(("half", "tolerance"), [(torch.float16, 0.02), (torch.bfloat16, 0.1)])
@pytest.mark.parametrize(
    ("family", "readout"),
    [("roberta", "marker"), ("distilbert", "mean"), ("modernbert", "marker"), ("modernbert", "mean")],
)
def test_flash_attention_in_half_precision_is_close_to_stock(new_model, flash_gpu, half, tolerance, family, readout):
    model = new_model(family, dropout=0.0, readout=readout, head="pairs").to(flash_gpu).train()
    assert attention.flash_fault(model.device, half, 16) is None
    with OperatorCalls() as calls:
        assert_equal_to_stock(model, half, tolerance)
    assert calls.names.count("_flash_attention_forward") == 2


def test_a_flash_kernel_that_is_wrong_is_named_and_not_used(new_model, flash_gpu, monkeypatch):
    monkeypatch.setattr(attention, "flash", lambda *spans: lambda query, key, value, *rest: query)
    model, notes = new_model(dropout=0.0).to(flash_gpu).train(), []
    Optimizer(model, prepared(copy.deepcopy(model))[0], TrainSettings(), "fp16", on_note=notes.append)
    assert len(notes) == 1 and "differ from plain attention" in notes[0]
    assert_equal_to_stock(model, torch.float16, 0.02)


def test_so_is_one_whose_two_passes_drop_different_weights(stand_in, monkeypatch):
    documents, seeds = kernels._documents, iter(range(9))
    monkeypatch.setattr(kernels, "_documents", lambda *given: documents(*given[:-1], next(seeds)))
    fault = attention.flash_fault.__wrapped__(torch.device(stand_in), torch.bfloat16, 64)
    assert "drops other weights" in fault


def test_every_batch_fits_its_shape_and_equal_shapes_have_equal_sizes(new_model):
    rng, tokenizer, sizes = random.Random(0), new_model().tokenizer, {}
    texts = [["a " * rng.randint(0, 11) for _ in range(rng.randint(2, 40))] for _ in range(60)]
    corpus = tokenize(tokenizer, texts)
    shapes = Shapes(corpus, 512)
    for _ in range(300):
        documents = [corpus.sentences(index) for index in rng.sample(range(60), rng.randint(1, 12))]
        shape = shapes.fitting(documents, 12)
        layout = lay_out(documents, 1, 2, shape)
        assert min(layout.token_counts) > 0 and max(layout.token_counts) <= shape.longest
        assert max(map(len, documents)) <= shape.sentences and sum(layout.token_counts) == shape.tokens
        own = [array.shape for array in layout.arrays.values()]
        assert sizes.setdefault(shape, own) == own


@each_head
def test_the_host_makes_under_twenty_calls_for_a_replayed_step(new_model, gpu, head):
    model = new_model(head=head).to(gpu).train()
    corpus, (batch, *_) = prepared(model)
    optimizer = Optimizer(model, corpus, TrainSettings(), "fp32")
    for _ in range(2):
        optimizer.step(batch, 1e-3)
    with OperatorCalls() as calls:
        optimizer.step(batch, 1e-3)
    assert optimizer.forward_path == "graphed" and 0 < len(calls.names) < 20


@pytest.mark.parametrize("clip", [None, 1.0])
def test_loss_scaling_does_what_torchs_scaler_does(gpu, monkeypatch, clip):
    monkeypatch.setattr("encoder_kit.optimizer._CALM_STEPS", 3)
    ours, theirs = (torch.nn.Parameter(torch.ones(5, device=gpu)) for _ in range(2))
    our_adam, their_adam = (torch.optim.AdamW([weight], 0.1, eps=1.0, fused=True) for weight in (ours, theirs))
    scale, scaler = LossScale(ours.device), torch.amp.GradScaler(gpu, growth_interval=3)
    for size in (1, torch.inf, 0.01, 2, 3, 1, torch.nan, torch.inf, 5, 1):
        direction = size * torch.linspace(-1, 2, 5, device=gpu)
        ours.grad = theirs.grad = None
        (ours @ direction * scale.scale).backward()
        scale.hand_over(our_adam, [ours.grad], clip)
        our_adam.step()
        scaler.scale(theirs @ direction).backward()
        if clip:
            scaler.unscale_(their_adam)
            torch.nn.utils.clip_grad_norm_([theirs], clip)
        scaler.step(their_adam)
        scaler.update()
        torch.testing.assert_close(ours, theirs)
        assert scale.state().items() <= scaler.state_dict().items()

    stored = LossScale(ours.device)  # the checkpoints of earlier releases hold that scaler's state
    stored.load(scaler.state_dict())
    assert stored.state() == scale.state()


@pytest.mark.parametrize(("capability", "expected"), [((7, 5), "fp16"), ((8, 0), "bf16"), ((12, 0), "bf16")])
def test_auto_is_bf16_where_the_gpu_has_it(monkeypatch, capability, expected):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
    assert devices.precision_on(torch.device("cuda"), "auto") == expected
    assert devices.precision_on(torch.device("cuda"), "fp16") == "fp16"


@each_head
def test_a_gpu_evaluates_as_a_cpu_does(new_model, gpu, head):
    model = new_model(head=head)
    prepared(model)
    texts = [[f"{letter} {count}" for letter in "abcdefghijklmno"[:count]] for count in (0, 1, 2, 9, 13, 15)]
    documents = [*learnable_documents(12, 0), *(Document(str(len(own)), tuple(own)) for own in texts)]
    found = judge(model, documents, gpu)
    expected = judge(model, documents)
    assert found.metrics == expected.metrics
    for ours, theirs in zip(found.predictions, expected.predictions, strict=True):
        assert ours.scores == pytest.approx(theirs.scores, abs=1e-4)
        assert ours.confidence == pytest.approx(theirs.confidence, rel=0.01)


@each_head
def test_evaluation_reads_no_more_often_from_the_gpu_for_more_documents(new_model, gpu, monkeypatch, head):
    model, reads = new_model(head=head), []
    for name in ("tolist", "item", "cpu", "numpy", "__bool__"):
        read = getattr(torch.Tensor, name)
        monkeypatch.setattr(torch.Tensor, name, lambda tensor, read=read: reads.append(read) or read(tensor))

    def count(documents):
        reads.clear()
        judge(model, learnable_documents(documents, 0), gpu)
        return len(reads)

    assert 0 < count(20) == count(200)
