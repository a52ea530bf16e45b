"""The precision of a saved model in bulk."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch

import paraphrase
from corpora.errors import InputError
from corpora.pretrained import resolve
from encoder_kit import devices
from paraphrase.classifiers import UNSCALED, FineTuned
from paraphrase.features.extraction import InProcess, extract
from paraphrase.features.extractor import Extractor, in_precision
from paraphrase.fitting import Examples, fit_scaled_logistic
from paraphrase.inference import check_inference, in_bulk, sample_to_check
from paraphrase.network import start_from
from paraphrase.saved import Inference, SavedModel
from paraphrase.settings import FineTuningSettings
from tests.paraphrase.evaluating import config_of, evaluated
from tests.paraphrase.layers import products_of_linear_layers
from tests.tiny_paraphrase import make_pairs

LABELLED = make_pairs(210)
SETTINGS = FineTuningSettings(batch_size=8, epochs=1)
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def test_the_sample_is_of_validation_pairs_if_enough_have_labels_and_of_training_pairs_if_not():
    train, unlabelled = make_pairs(900, seed=1), [replace(pair, label=None) for pair in LABELLED]
    assert set(sample_to_check(train, LABELLED[:100], LABELLED).pairs) == set(LABELLED)
    for dev in (LABELLED[:100], unlabelled, [replace(pair, label=0) for pair in LABELLED]):
        pairs, split = sample_to_check(train, dev)
        assert (len(pairs), split) == (500, "training") and set(pairs) <= set(train)
    assert sample_to_check(LABELLED[:199], LABELLED[:100]) is None


def test_int8_is_allowed_only_where_f1_holds(extractor):
    cosine, source = extractor.only(["source_cosine"]), partial(extract, source=InProcess())
    labels = np.array([pair.label for pair in LABELLED])
    cosines = source(LABELLED, cosine).values["source_cosine"].astype(float)
    model = SavedModel("es-cosine", cosine, fit_scaled_logistic(Examples(cosines, labels)))

    def spoilt_by_int8(pairs, asked):
        return source(pairs[::-1] if asked.steps[0].precision == "int8" else pairs, asked)

    held, lost = (check_inference(model, sample_to_check(LABELLED), one) for one in (source, spoilt_by_int8))
    assert (held.cpu, held.pairs) == ("int8", 210) and min(held.f1["fp32"], held.f1["int8"]) > 0.9
    assert lost.cpu == "fp32" and lost.f1["int8"] < 0.5 < lost.f1["fp32"]


def test_a_network_that_loses_f1_in_int8_may_keep_it_in_bf16(names, monkeypatch):
    network = start_from(resolve(names.source_encoder), SETTINGS, 0, "cpu")
    sign = {"fp32": 1, "bf16": 1, "int8": -1}
    network.logits = lambda pairs, precision: sign[precision] * np.array([pair.label - 0.5 for pair in pairs])
    monkeypatch.setattr(devices, "has_bf16", lambda device: True)
    model = SavedModel("fine-tuned", Extractor((), ()), FineTuned(network, UNSCALED))
    found = check_inference(model, sample_to_check((), LABELLED), None)
    assert found == Inference("bf16", 210, "validation", {"fp32": 1, "int8": 0, "bf16": 1})
    assert check_inference(model, sample_to_check(LABELLED), None) == Inference()  # it may know these by heart


def test_a_network_predicts_in_the_half_precision_that_its_gpu_has_and_says_so(names, each_gpu):
    network, notes = start_from(resolve(names.source_encoder), SETTINGS, 0, each_gpu), []
    exact = SavedModel("fine-tuned", Extractor((), ()), FineTuned(network, UNSCALED))
    assert in_bulk(exact, each_gpu, 1, notes.append) is exact
    model = in_bulk(replace(exact, inference=Inference()), each_gpu, 1, notes.append)
    half = "bf16" if torch.cuda.get_device_capability()[0] >= 8 else "fp16"
    assert half in products_of_linear_layers(partial(model.classify, LABELLED[:3], None))
    assert notes == [f"computing in {half}; --precision fp32 turns that off"]
    network.encoder.encoder.layer[0].intermediate.dense.bias.data += 1e5
    with pytest.raises(InputError, match="--precision fp32"):
        replace(model, network_precision="fp16").classify(LABELLED[:3], None)


@pytest.mark.parametrize("device", DEVICES)
def test_a_model_trained_on_fp16_is_saved_as_any_other_and_predicts_on_a_cpu(extractor, tmp_path, device):
    pairs, full = make_pairs(60), extractor.only(["alignment"])
    half = in_precision(full, "fp16", "cuda")
    features = extract(pairs, half, InProcess(device))
    _, stack = evaluated(config_of("stack", half), pairs, lambda *_: features)
    trained = SavedModel("stack", half, stack)
    trained.save(tmp_path)
    assert "fp16" not in (tmp_path / "model.json").read_text().replace(full.steps[0].pretrained.name, "")
    expected, _ = trained.classify(pairs, lambda *_: features)
    assert [one.label for one in paraphrase.load(tmp_path).predict(pairs)] == [one.label for one in expected]
