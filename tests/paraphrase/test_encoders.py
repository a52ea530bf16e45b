"""What an encoder is shown: its prefix, texts in ordinary case, and padding."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers
from sentence_transformers import SentenceTransformer
from tokenizers.pre_tokenizers import ByteLevel

from corpora.errors import InputError
from corpora.pretrained import resolve
from corpora.values import Pair
from paraphrase.classifiers import CheapFeatures, Classifier, as_scored
from paraphrase.features.encoders import TokenStates
from paraphrase.features.extraction import InProcess, extract, load_model
from paraphrase.features.extractor import Extractor, resolve_extractor
from paraphrase.features.steps import Step
from paraphrase.network import start_from
from paraphrase.saved import SavedModel, read_model
from paraphrase.settings import FineTuningSettings, PretrainedNames, TranslationSettings
from tests.tiny_encoders import tiny_encoder

TEXTS = ["el gato come pan.", "la casa"]
ENGLISH = TranslationSettings(source_language="en")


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
