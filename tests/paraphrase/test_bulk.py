"""Lower precisions, the packed states of a CPU, and batches that halve."""

import json
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch

from corpora.errors import InputError, SentlabError
from corpora.pretrained import resolve
from encoder_kit import devices
from paraphrase.classifiers import Classifier, FineTuned
from paraphrase.features import encoders
from paraphrase.features.extraction import InProcess, extract, load_model
from paraphrase.features.extractor import Extractor, in_precision
from paraphrase.features.steps import Step
from paraphrase.fine_tuning import TrainingData, fine_tune
from paraphrase.fitting import fit_scaled_logistic
from paraphrase.inference import check_inference, in_bulk, sample_to_check
from paraphrase.network import start_from
from paraphrase.saved import Inference, SavedModel
from paraphrase.settings import FineTuningSettings
from tests.tiny_encoders import tiny_encoder
from tests.tiny_paraphrase import WORDS, make_pairs

PAIRS = make_pairs(210)
ROWS = [(pair.text1, pair.text2) for pair in PAIRS[:9]]
SETTINGS = FineTuningSettings(batch_size=8, epochs=1)
AS_IT_IS = Classifier("logistic", {"weights.0": np.ones((1, 1)), "bias.0": np.zeros(1)})


def values(outputs):
    return np.array([output.value for output in outputs])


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


@pytest.mark.parametrize("kind", ["embedding", "alignment", "translation", "cross-encoding"])
def test_a_step_halves_its_batch_until_it_fits_and_says_when_one_input_does_not(extractor, monkeypatch, kind):
    step = next(step for step in extractor.steps if step.kind == kind)
    inputs = ROWS if kind in ("alignment", "cross-encoding") else [(second,) for _, second in ROWS]
    expected = values(load_model(step, "cpu")(inputs)).tolist()
    with_room_for(2, monkeypatch)
    found = values(load_model(step, "cpu")(inputs))
    assert found.tolist() == expected if kind == "translation" else np.allclose(found, expected, atol=1e-5)
    with_room_for(0, monkeypatch)
    with pytest.raises(SentlabError, match="ran out of memory on a single input"):
        load_model(step, "cpu")(inputs)


def test_a_network_halves_its_batch_too(names, monkeypatch):
    network = start_from(resolve(names.source_encoder), SETTINGS, 0, "cpu")
    expected, network.forward_path = network.logits(PAIRS[:9]), "stock"
    with_room_for(2, monkeypatch)
    np.testing.assert_allclose(network.logits(PAIRS[:9]), expected, atol=1e-5)


def test_packed_states_align_and_embed_as_sentence_transformers_does(tmp_path, monkeypatch):
    from sentence_transformers import SentenceTransformer

    folder = tiny_encoder(tmp_path, "bert")
    step, rows = Step("source_encoder", resolve(str(folder)), aligns=True), [*ROWS, ("", " ".join(WORDS * 30))]
    expected = load_model(step, "cpu")(rows)
    stock, texts = SentenceTransformer(str(folder), device="cpu"), [second for _, second in rows]
    (folder / "sentence_bert_config.json").write_text(json.dumps({"max_seq_length": stock.max_seq_length}))
    monkeypatch.setattr(encoders, "SMALL_ENCODER", step.pretrained.name)
    monkeypatch.setattr("paraphrase.features.encoders._load", None)
    embeddings = load_model(replace(step, aligns=False), "cpu")([(text,) for text in texts])
    np.testing.assert_allclose(values(embeddings), stock.encode(texts), atol=1e-5)
    found = load_model(step, "cpu")(rows)
    np.testing.assert_allclose(values(found), values(expected), atol=1e-5)
    assert [output.flag for output in found] == [""] * 9 + ["trimmed"]
    cosines = values(load_model(replace(step, precision="int8"), "cpu")(rows))[:, 0]
    assert 0 < np.abs(cosines - values(expected)[:, 0]).max() < 0.02


def test_the_sample_is_of_validation_pairs_if_enough_have_labels_and_of_training_pairs_if_not():
    train, unlabelled = make_pairs(900, seed=1), [replace(pair, label=None) for pair in PAIRS]
    assert set(sample_to_check(train, PAIRS[:100], PAIRS).pairs) == set(PAIRS)
    for dev in (PAIRS[:100], unlabelled, [replace(pair, label=0) for pair in PAIRS]):
        pairs, split = sample_to_check(train, dev)
        assert (len(pairs), split) == (500, "training") and set(pairs) <= set(train)
    assert sample_to_check(PAIRS[:199], PAIRS[:100]) is None


def test_int8_is_allowed_only_where_f1_holds(extractor):
    cosine, source = extractor.only(["source_cosine"]), partial(extract, source=InProcess())
    labels = np.array([pair.label for pair in PAIRS])
    cosines = source(PAIRS, cosine).values["source_cosine"].astype(float)
    model = SavedModel("es-cosine", cosine, fit_scaled_logistic(cosines, labels))

    def spoilt_by_int8(pairs, asked):
        return source(pairs[::-1] if asked.steps[0].precision == "int8" else pairs, asked)

    held, lost = (check_inference(model, sample_to_check(PAIRS), one) for one in (source, spoilt_by_int8))
    assert (held.cpu, held.pairs) == ("int8", 210) and min(held.f1["fp32"], held.f1["int8"]) > 0.9
    assert lost.cpu == "fp32" and lost.f1["int8"] < 0.5 < lost.f1["fp32"]


def test_a_network_that_loses_f1_in_int8_may_keep_it_in_bf16(names, monkeypatch):
    network = start_from(resolve(names.source_encoder), SETTINGS, 0, "cpu")
    sign = {"fp32": 1, "bf16": 1, "int8": -1}
    network.logits = lambda pairs, precision: sign[precision] * np.array([pair.label - 0.5 for pair in pairs])
    monkeypatch.setattr(devices, "has_bf16", lambda device: True)
    model = SavedModel("fine-tuned", Extractor((), ()), FineTuned(network, AS_IT_IS))
    found = check_inference(model, sample_to_check((), PAIRS), None)
    assert found == Inference("bf16", 210, "validation", {"fp32": 1, "int8": 0, "bf16": 1})
    assert check_inference(model, sample_to_check(PAIRS), None) == Inference()  # it may know these by heart


@pytest.mark.parametrize(("exact", "expected"), [(False, "bf16"), (True, "fp32")])
def test_a_cpu_with_bf16_trains_in_it_unless_the_run_is_exact(names, monkeypatch, exact, expected):
    monkeypatch.setattr(devices, "has_bf16", lambda device: True)
    network = start_from(resolve(names.source_encoder), SETTINGS, 0, "cpu")
    outcome = fine_tune(network, TrainingData(PAIRS[:8], PAIRS[:6]), SETTINGS, 0, exact=exact)
    assert outcome.precision == expected and np.array_equal(outcome.logits, network.logits(PAIRS[:6]))


def test_a_gpus_steps_multiply_in_tf32_and_exact_ones_never_do(extractor, gpu):
    for precision, expected in (("auto", "tf32"), ("fp32", "ieee")):
        for step in in_precision(extractor.only(["cross_encoder"]), precision, gpu).steps:
            inputs = [ROWS[0][:1]] if step.translation else ROWS[:1]
            with devices.fp32_products(tf32=expected != "tf32"):  # as a user's code may have left it
                assert products_of_linear_layers(partial(load_model(step, gpu), inputs)) == {expected}


@pytest.mark.parametrize("exact", [False, True])
def test_a_gpu_validates_in_half_precision_unless_the_run_is_exact(names, gpu, exact):
    network = start_from(resolve(names.source_encoder), SETTINGS, 0, gpu)
    outcome = fine_tune(network, TrainingData(PAIRS[:8], PAIRS[:6]), SETTINGS, 0, graphs=False, exact=exact)
    in_fp32, in_half = network.logits(PAIRS[:6]), network.logits(PAIRS[:6], outcome.precision)
    assert not np.array_equal(in_fp32, in_half) and np.array_equal(outcome.logits, in_fp32 if exact else in_half)


def test_a_network_predicts_in_the_half_precision_that_its_gpu_has_and_says_so(names, each_gpu):
    network, notes = start_from(resolve(names.source_encoder), SETTINGS, 0, each_gpu), []
    exact = SavedModel("fine-tuned", Extractor((), ()), FineTuned(network, AS_IT_IS))
    assert in_bulk(exact, each_gpu, 1, notes.append) is exact
    model = in_bulk(replace(exact, inference=Inference()), each_gpu, 1, notes.append)
    half = "bf16" if torch.cuda.get_device_capability()[0] >= 8 else "fp16"
    assert half in products_of_linear_layers(partial(model.classify, PAIRS[:3], None))
    assert notes == [f"computing in {half}; --precision fp32 turns that off"]
    network.encoder.encoder.layer[0].intermediate.dense.bias.data += 1e5
    with pytest.raises(InputError, match="--precision fp32"):
        replace(model, network_precision="fp16").classify(PAIRS[:3], None)
