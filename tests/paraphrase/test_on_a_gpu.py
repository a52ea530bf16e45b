"""What a card does differently. The code is the same on a CPU, which runs it here too."""

import subprocess
import sys
import threading
from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers
from sentence_transformers import SentenceTransformer

import paraphrase
from corpora.errors import InputError
from corpora.pretrained import resolve
from paraphrase import fine_tuning as training
from paraphrase.features import encoders, translation
from paraphrase.features.extraction import InProcess, extract, load_model
from paraphrase.features.extractor import Compute, in_precision, resolve_extractor
from paraphrase.features.steps import Step
from paraphrase.network import start_from
from paraphrase.saved import SavedModel
from paraphrase.settings import EvaluationSettings, FineTuningSettings, TranslationSettings
from paraphrase.systems import SYSTEMS
from paraphrase.trial import CascadeTrial
from tests.tiny_paraphrase import WORDS, build_t5, make_pairs

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
PAIRS = [*((pair.text1, pair.text2) for pair in make_pairs(20)), ("", " ".join(WORDS * 3))]
TEXTS = [(second,) for _, second in PAIRS]
KINDS = ["embedding", "alignment", "cross-encoding"]
ON_A_CPU_BESIDE_A_CARD = """
import sys, torch
from corpora.pretrained import resolve
from paraphrase.features.extraction import load_model
from paraphrase.features.steps import Step
encoder, scorer = map(resolve, sys.argv[1:])
load_model(Step("source_encoder", encoder), "cpu")([("el gato",)])
for step in (Step("source_encoder", encoder, aligns=True), Step("cross_encoder", scorer)):
    load_model(step, "cpu")([("el gato", "un perro")])
print(torch.cuda.is_initialized())
"""


def step_and_inputs(names, kind):
    role = "cross_encoder" if kind == "cross-encoding" else "source_encoder"
    step = Step(role, resolve(getattr(names, role)), aligns=kind == "alignment")
    return step, TEXTS if kind == "embedding" else PAIRS


def values(outputs):
    return np.array([output.value for output in outputs])


def batch_as_a_card_does(monkeypatch):
    monkeypatch.setattr(encoders, "groups_for_a_cpu", encoders.groups_for_a_gpu)
    monkeypatch.setattr(encoders, "_GPU_TOKENS", 50)
    monkeypatch.setattr(encoders, "_COUNTED_AT_ONCE", 16)


def test_groups_fill_the_budget_with_their_padding_and_a_longer_input_goes_alone():
    groups = encoders.within_budget(np.array([3, 25, 10, 4, 9, 3, 6, 0]), 20)
    assert [group.tolist() for group in groups] == [[1], [2, 4], [6, 3, 0], [5, 7]]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("kind", KINDS)
def test_a_cards_batches_give_a_cpus_features_and_fp16_rounds_them(names, monkeypatch, kind, device):
    step, inputs = step_and_inputs(names, kind)
    expected = load_model(step, "cpu")(inputs)
    batch_as_a_card_does(monkeypatch)
    full, half = (load_model(replace(step, precision=one), device)(inputs) for one in ("fp32", "fp16"))
    np.testing.assert_allclose(values(full), values(expected), atol=1e-4)
    assert [output.flag for output in full] == [""] * 20 + ["trimmed"]
    assert values(half).dtype == np.float32 and 1e-6 < np.abs(values(half) - values(full)).mean() < 1e-2


def test_the_next_group_is_tokenised_while_this_one_is_in_use(names, monkeypatch):
    batch_as_a_card_does(monkeypatch)
    model, made = SentenceTransformer(names.source_encoder, device="cpu"), threading.Semaphore(0)
    threads = threading.active_count()
    monkeypatch.setattr(model, "preprocess", lambda *_, **__: made.release())
    groups = encoders.groups_for_a_gpu(model, TEXTS, None)
    next(groups)
    assert made.acquire(timeout=60) and made.acquire(timeout=60)
    groups.close()
    assert threading.active_count() <= threads


def test_a_models_own_prompt_and_width_are_kept(names, tmp_path):
    own = {"prompts": {"query": "hoy "}, "default_prompt_name": "query", "truncate_dim": 8}
    SentenceTransformer(names.source_encoder, device="cpu", **own).save(str(tmp_path), create_model_card=False)
    expected = SentenceTransformer(str(tmp_path), device="cpu").encode([text for (text,) in TEXTS])
    found = load_model(Step("source_encoder", resolve(str(tmp_path))), "cpu")(TEXTS)
    np.testing.assert_allclose(values(found), expected, atol=1e-5)


@pytest.mark.parametrize("device", DEVICES)
def test_translations_do_not_depend_on_the_budget(extractor, monkeypatch, device):
    step = extractor.only(["cross_encoder"]).steps[0]
    translator = load_model(step, device)
    expected = translator(TEXTS[:8])
    monkeypatch.setattr(translation, "_GPU_TOKENS", 30)
    monkeypatch.setattr(translator, "_device", "cuda")
    assert len(translator._batches([text for (text,) in TEXTS[:8]], 8)) > 1
    assert translator(TEXTS[:8]) == expected


@pytest.mark.parametrize("device", DEVICES)
def test_cudnn_attention_is_off_for_fp16_and_on_again_afterwards(names, device):
    step, inputs = step_and_inputs(names, "embedding")
    embedder, seen = load_model(replace(step, precision="fp16"), device), set()
    embedder._model.register_forward_hook(lambda *_: seen.add(torch.backends.cuda.cudnn_sdp_enabled()))
    embedder(inputs)
    assert seen == {False} and torch.backends.cuda.cudnn_sdp_enabled()


@pytest.mark.parametrize("kind", KINDS)
def test_a_sound_model_that_overflows_fp16_is_not_called_damaged(names, tmp_path, kind):
    step, inputs = step_and_inputs(names, kind)
    model = transformers.BertForSequenceClassification.from_pretrained(names.cross_encoder)
    large = model.classifier if kind == "cross-encoding" else model.bert.encoder.layer[0].intermediate.dense
    large.bias.data += 1e5
    model.save_pretrained(tmp_path)
    transformers.AutoTokenizer.from_pretrained(names.cross_encoder).save_pretrained(tmp_path)
    step = replace(step, pretrained=resolve(str(tmp_path)))
    assert np.isfinite(values(load_model(step, "cpu")(inputs))).all()
    with pytest.raises(InputError, match=r"not finite in fp16.*precision=fp32"):
        load_model(replace(step, precision="fp16"), "cpu")(inputs)


@pytest.mark.parametrize("device", DEVICES)
def test_a_model_trained_on_fp16_is_saved_as_any_other_and_predicts_on_a_cpu(extractor, tmp_path, device):
    pairs, full = make_pairs(60), extractor.only(["alignment"])
    half = in_precision(full, "fp16", "cuda")
    features = extract(pairs, half, InProcess(device))
    evaluation = EvaluationSettings(folds=2, grouped=False, curve_step=None)
    _, stack = CascadeTrial(SYSTEMS["stack"], half, evaluation, 0, 0).run(pairs, lambda *_: features)
    trained = SavedModel("stack", half, stack)
    trained.save(tmp_path)
    assert "fp16" not in (tmp_path / "model.json").read_text().replace(full.steps[0].pretrained.name, "")
    expected, _ = trained.classify(pairs, lambda *_: features)
    assert [one.label for one in paraphrase.load(tmp_path).predict(pairs)] == [one.label for one in expected]


def ctranslate2_on_a_card(names, folder):
    names = names.model_copy(update={"translator": str(build_t5(folder, "plain"))})
    settings = TranslationSettings(engine="ctranslate2")
    return resolve_extractor(["english_cosine"], names, settings, compute=Compute("cuda")).steps[0]


def test_ctranslate2_is_refused_on_a_card_where_it_loads_but_cannot_compute(names, tmp_path, monkeypatch):
    class WithoutCublas:
        def __init__(self, *_, **__):
            pass

        def translate_batch(self, *_, **__):
            raise RuntimeError("Library libcublas.so.12 is not found or cannot be loaded")

    step = ctranslate2_on_a_card(names, tmp_path)
    load_model(step, "cpu")  # converts it
    monkeypatch.setattr("ctranslate2.Translator", WithoutCublas)
    with pytest.raises(InputError, match=r"libcublas\.so\.12 is not found.*translation\.engine=transformers"):
        load_model(step, "cuda")


@pytest.mark.gpu
def test_ctranslate2_that_loads_on_a_card_translates_there(names, tmp_path):
    pytest.importorskip("ctranslate2")
    step = ctranslate2_on_a_card(names, tmp_path)
    try:
        translator = load_model(step, "cuda")
    except InputError as error:
        assert "can't compute on this GPU" in str(error)
    else:
        assert translator(TEXTS[:8]) == load_model(step, "cpu")(TEXTS[:8])


def fine_tune(names, device):
    pairs, settings = make_pairs(16), FineTuningSettings(learning_rate=1e-2, batch_size=8, epochs=1)
    network = start_from(resolve(names.source_encoder), settings, 0, device)
    return training.fine_tune(network, training.TrainingData(pairs, pairs), settings, 0).logits


@pytest.mark.parametrize("device", DEVICES)
def test_fine_tuning_follows_its_seed_and_leaves_the_process_as_it_was(names, device):
    def state():
        generator = torch.get_rng_state() if device == "cpu" else torch.cuda.get_rng_state()
        return generator.tolist(), transformers.logging.is_progress_bar_enabled()

    transformers.logging.enable_progress_bar()
    before = state()
    first = fine_tune(names, device)
    assert state() == before
    torch.rand(1, device=device)
    np.testing.assert_allclose(fine_tune(names, device), first, atol=1e-3)


def test_fine_tuning_on_a_cpu_touches_no_cards_generator(names, monkeypatch):
    touched = []
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    for name in ("get_rng_state", "set_rng_state", "manual_seed", "manual_seed_all"):
        monkeypatch.setattr(torch.cuda, name, lambda *_, name=name: touched.append(name))
    fine_tune(names, "cpu")
    assert touched == []


@pytest.mark.gpu
def test_features_on_a_cpu_do_not_start_cuda(names):
    command = [sys.executable, "-c", ON_A_CPU_BESIDE_A_CARD, names.source_encoder, names.cross_encoder]
    assert subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip() == "False"
