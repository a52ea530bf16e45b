"""What an encoder is shown, how its inputs are grouped, and its precisions, on a CPU and on a GPU."""

import json
import shutil
import subprocess
import sys
import threading
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
import transformers
from sentence_transformers import SentenceTransformer
from tokenizers.pre_tokenizers import ByteLevel

from corpora.errors import InputError, SentlabError
from corpora.pretrained import resolve
from corpora.values import Pair
from encoder_kit import devices
from paraphrase.classifiers import CheapFeatures, Classifier, as_scored
from paraphrase.features import ctranslate2_models, encoders
from paraphrase.features.encoders import TokenStates, align
from paraphrase.features.extraction import InProcess, extract, load_model
from paraphrase.features.extractor import Compute, Extractor, in_precision, resolve_extractor
from paraphrase.features.steps import Step
from paraphrase.network import start_from
from paraphrase.saved import SavedModel, read_model
from paraphrase.settings import (
    FineTuningSettings,
    PretrainedNames,
    TranslationSettings,
)
from tests.paraphrase.layers import products_of_linear_layers, with_room_for
from tests.tiny_encoders import tiny_encoder
from tests.tiny_paraphrase import WORDS, make_pairs

TEXTS = ["el gato come pan.", "la casa"]
ENGLISH = TranslationSettings(source_language="en")
TWELVE = [(pair.text1, pair.text2) for pair in make_pairs(12)]
SOURCES = [(second,) for _, second in TWELVE]
LABELLED = make_pairs(210)
ROWS = [(pair.text1, pair.text2) for pair in LABELLED[:9]]
NOISY = [replace(pair, label=1 - pair.label) if row % 8 == 0 else pair for row, pair in enumerate(make_pairs(120))]
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
INPUTS = [*((pair.text1, pair.text2) for pair in make_pairs(20)), ("", " ".join(WORDS * 3))]
SINGLES = [(second,) for _, second in INPUTS]
KINDS = ["embedding", "alignment", "cross-encoding"]
ON_A_CPU_BESIDE_A_GPU = """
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


def embeddings(step):
    return np.stack([output.value for output in load_model(step, "cpu")([(text,) for text in TEXTS])])


@pytest.fixture(scope="module")
def stock(names):
    return SentenceTransformer(names.source_encoder, device="cpu")


def with_prompts(stock, folder, default=None, **prompts):
    stock.save(str(folder), create_model_card=False)
    file = folder / "config_sentence_transformers.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"prompts": prompts, "default_prompt_name": default}))
    return str(folder)


@pytest.mark.parametrize(
    ("default", "given", "prefix"),
    [("other", None, "ayer "), (None, None, "hoy "), ("other", "mira ", "mira "), ("other", "", ""), (None, "", None)],
)
def test_a_prefix_is_the_setting_or_the_default_prompt_or_the_query_prompt(stock, tmp_path, default, given, prefix):
    folder = with_prompts(stock, tmp_path, default, query="hoy ", other="ayer ")
    names = PretrainedNames(source_encoder=folder, source_prefix=given, english_encoder=folder, english_prefix="el ")
    source, english = resolve_extractor(["source_cosine", "english_cosine"], names, ENGLISH).steps
    assert (source.prefix, english.prefix) == (prefix, "el ")
    assert ("prefix" in source.identity) == (prefix is not None)
    np.testing.assert_allclose(embeddings(source), stock.encode([(prefix or "") + text for text in TEXTS]), atol=1e-5)


def test_an_alignment_reads_the_prefix_and_leaves_its_tokens_out(names, stock):
    step = Step("source_encoder", resolve(names.source_encoder), aligns=True, prefix="hoy mira ")
    outputs = TokenStates(step, "cpu")([(text,) for text in [*TEXTS, "el " * 61]])
    for text, output in zip(TEXTS, outputs, strict=False):
        state_TH = stock.encode("hoy mira " + text, output_value="token_embeddings")[3:-1]
        np.testing.assert_allclose(output.value[1][-1], torch.nn.functional.normalize(state_TH), atol=1e-5)
    assert [output.flag for output in outputs] == ["", "", "trimmed"]


def test_a_saved_model_keeps_its_prefix_and_one_of_a_release_gains_none(stock, tmp_path):
    names = PretrainedNames(source_encoder=with_prompts(stock, tmp_path / "encoder", query="hoy "))
    classifier = Classifier("logistic", {"weights.0": np.ones((1, 1)), "bias.0": np.zeros(1)})
    SavedModel("es-cosine", resolve_extractor(["source_cosine"], names, ENGLISH), classifier).save(tmp_path / "new")
    assert read_model(tmp_path / "new").extractor.steps[0].prefix == "hoy "
    record = shutil.copytree(tmp_path / "new", tmp_path / "old") / "model.json"
    fields = json.loads(record.read_text())
    del fields["extractor"]["steps"][0]["prefix"]
    record.write_text(json.dumps(fields))
    (step,) = read_model(record.parent).extractor.steps
    np.testing.assert_allclose(embeddings(step), stock.encode(TEXTS), atol=1e-5)


def test_our_systems_read_a_text_in_capitals_as_in_ordinary_case_and_the_papers_as_typed(tmp_path):
    cased = resolve(str(tiny_encoder(tmp_path, "bert")))
    pairs = [Pair("", text, "At noon the cat eats.") for text in ("The cat eats at noon.", "THE CAT EATS AT NOON.")]
    step = Step("source_encoder", cased)
    extractor = Extractor(("source_cosine", "alignment"), (step, replace(step, aligns=True)))
    features = extract(pairs, extractor, InProcess())
    values, cheap = features.values, CheapFeatures("stack", pairs, features)
    logits = start_from(cased, FineTuningSettings(), 0, "cpu").logits(pairs)
    for ordinary, in_capitals in (cheap.matrix(cheap.lexical.frequencies(np.arange(2))), logits):
        np.testing.assert_allclose(in_capitals, ordinary, atol=1e-6)
    assert as_scored("stack", pairs[0]) == as_scored("stack", pairs[1])
    assert abs(values["source_cosine"][0] - values["source_cosine"][1]) > 1e-3


def gpt2(folder, **special):
    vocabulary = {token: number for number, token in enumerate(["<|endoftext|>", *sorted(ByteLevel.alphabet())])}
    transformers.GPT2Tokenizer(vocab=vocabulary, merges=[], padding_side="left", **special).save_pretrained(folder)
    sizes = {"n_embd": 8, "n_layer": 1, "n_head": 2, "n_positions": 32, "bos_token_id": 0, "eos_token_id": 0}
    config = transformers.GPT2Config(vocab_size=len(vocabulary), num_labels=1, **sizes)
    transformers.GPT2ForSequenceClassification(config).save_pretrained(folder)
    return resolve(str(folder))


@pytest.mark.parametrize("role", ["source_encoder", "cross_encoder"])
def test_an_encoder_without_a_padding_token_answers_in_a_batch_as_it_does_alone(tmp_path, role):
    model = load_model(Step(role, gpt2(tmp_path)), "cpu")
    inputs = [(text, "el") if role == "cross_encoder" else (text,) for text in TEXTS]
    alone = [model([texts])[0].value for texts in inputs]
    np.testing.assert_allclose([output.value for output in model(inputs)], alone, atol=1e-5)


def test_an_encoder_with_no_special_token_at_all_is_refused(tmp_path):
    pretrained = gpt2(tmp_path, eos_token=None, bos_token=None, unk_token=None)
    with pytest.raises(InputError, match="no padding token"):
        load_model(Step("source_encoder", pretrained), "cpu")


@pytest.mark.parametrize(("role", "inputs"), [("source_encoder", SOURCES), ("cross_encoder", TWELVE)])
def test_an_encoder_in_int8_differs_by_its_arithmetic_alone(extractor, monkeypatch, role, inputs):
    (step,) = (step for step in extractor.steps if step.role == role and not step.aligns)
    lossy = replace(step, int8=True)

    def values(step):
        return np.array([output.value for output in load_model(step, "cpu")(inputs)])

    exact, rough = values(step), values(lossy)
    assert lossy.key != step.key and 1e-5 < np.abs(exact - rough).mean() < exact.std(axis=0).mean()
    monkeypatch.setattr(ctranslate2_models, "runtime", lambda *_: {"compute_type": "float32"})
    np.testing.assert_allclose(values(lossy), exact, atol=1e-5)


def test_an_encoder_that_ctranslate2_lacks_is_refused_in_int8(tmp_path, names):
    transformers.MPNetConfig().save_pretrained(tmp_path)
    names = names.model_copy(update={"source_encoder": str(tmp_path)})
    with pytest.raises(InputError, match="can't run in int8: its architecture, mpnet"):
        resolve_extractor(["source_cosine"], names, TranslationSettings(), compute=Compute(int8=["source_encoder"]))


def values(outputs):
    return np.array([output.value for output in outputs])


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


def test_a_gpus_steps_multiply_in_tf32_and_exact_ones_never_do(extractor, gpu):
    for precision, expected in (("auto", "tf32"), ("fp32", "ieee")):
        for step in in_precision(extractor.only(["cross_encoder"]), precision, gpu).steps:
            inputs = [ROWS[0][:1]] if step.translation else ROWS[:1]
            with devices.fp32_products(tf32=expected != "tf32"):  # as a user's code may have left it
                assert products_of_linear_layers(partial(load_model(step, gpu), inputs)) == {expected}


def test_alignment_on_a_worked_example_either_way_round():
    similarity = np.array([[0.1, 0.9, 0.0, 0.2], [0.8, 0.1, 0.0, 0.1], [0.0, 0.2, 0.7, 0.3]])
    expected = [0.675, 0.8, 0.6, 0.8, 0.75, 1, 1 / 3, 1]
    assert align(similarity) == pytest.approx(expected) == align(similarity.T)


def test_the_aligner_agrees_with_sentence_transformers_however_little_it_keeps(names, extractor, monkeypatch):
    pairs = [*make_pairs(300), Pair("", "", "el gato")]
    found = extract(pairs, extractor.only(["alignment"]), InProcess()).values["alignment"]
    stock = SentenceTransformer(names.source_encoder, device="cpu")
    for pair, row in zip(pairs[:5], found, strict=False):
        a, b = stock.encode([pair.text1, pair.text2], normalize_embeddings=True)
        states = [tokens[1:-1] for tokens in stock.encode([pair.text1, pair.text2], output_value="token_embeddings")]
        assert [row[0], *row[-8:]] == pytest.approx([a @ b, *align(stock.similarity(*states).numpy())], abs=1e-5)
    monkeypatch.setattr("paraphrase.features.encoders._KEPT_BYTES", 0)
    again = extract(pairs, extractor.only(["alignment"]), InProcess()).values["alignment"]
    np.testing.assert_allclose(again[:, :3], found[:, :3], atol=1e-5)


def test_in_int8_the_aligner_reads_the_last_layer(names, extractor):
    quantised = resolve_extractor(["alignment"], names, TranslationSettings(), compute=Compute(int8=["source_encoder"]))
    found, exact = (extract(NOISY[:9], one.only(["alignment"]), InProcess()).values for one in (quantised, extractor))
    assert found["alignment"].shape == (9, 9)
    np.testing.assert_allclose(found["alignment"][:, :3], exact["alignment"][:, [0, -8, -7]], atol=0.05)


def step_and_inputs(names, kind):
    role = "cross_encoder" if kind == "cross-encoding" else "source_encoder"
    step = Step(role, resolve(getattr(names, role)), aligns=kind == "alignment")
    return step, SINGLES if kind == "embedding" else INPUTS


def batch_as_a_gpu_does(monkeypatch):
    monkeypatch.setattr(encoders, "groups_for_a_cpu", encoders.groups_for_a_gpu)
    monkeypatch.setattr(encoders, "_GPU_TOKENS", 50)
    monkeypatch.setattr(encoders, "_COUNTED_AT_ONCE", 16)


def test_groups_fill_the_budget_with_their_padding_and_a_longer_input_goes_alone():
    groups = encoders.within_budget(np.array([3, 25, 10, 4, 9, 3, 6, 0]), 20)
    assert [group.tolist() for group in groups] == [[1], [2, 4], [6, 3, 0], [5, 7]]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("kind", KINDS)
def test_a_gpus_batches_give_a_cpus_features_and_fp16_rounds_them(names, monkeypatch, kind, device):
    step, inputs = step_and_inputs(names, kind)
    expected = load_model(step, "cpu")(inputs)
    batch_as_a_gpu_does(monkeypatch)
    full, half = (load_model(replace(step, precision=one), device)(inputs) for one in ("fp32", "fp16"))
    np.testing.assert_allclose(values(full), values(expected), atol=1e-4)
    assert [output.flag for output in full] == [""] * 20 + ["trimmed"]
    assert values(half).dtype == np.float32 and 1e-6 < np.abs(values(half) - values(full)).mean() < 1e-2


def test_the_next_group_is_tokenised_while_this_one_is_in_use(names, monkeypatch):
    batch_as_a_gpu_does(monkeypatch)
    model, made = SentenceTransformer(names.source_encoder, device="cpu"), threading.Semaphore(0)
    threads = threading.active_count()
    monkeypatch.setattr(model, "preprocess", lambda *_, **__: made.release())
    groups = encoders.groups_for_a_gpu(model, SINGLES, None)
    next(groups)
    assert made.acquire(timeout=60) and made.acquire(timeout=60)
    groups.close()
    assert threading.active_count() <= threads


def test_a_models_own_prompt_and_width_are_kept(names, tmp_path):
    own = {"prompts": {"query": "hoy "}, "default_prompt_name": "query", "truncate_dim": 8}
    SentenceTransformer(names.source_encoder, device="cpu", **own).save(str(tmp_path), create_model_card=False)
    expected = SentenceTransformer(str(tmp_path), device="cpu").encode([text for (text,) in SINGLES])
    found = load_model(Step("source_encoder", resolve(str(tmp_path))), "cpu")(SINGLES)
    np.testing.assert_allclose(values(found), expected, atol=1e-5)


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


@pytest.mark.gpu
def test_features_on_a_cpu_do_not_start_cuda(names):
    command = [sys.executable, "-c", ON_A_CPU_BESIDE_A_GPU, names.source_encoder, names.cross_encoder]
    assert subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip() == "False"
