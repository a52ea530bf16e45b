"""Translation on transformers, and on CTranslate2 against it."""

from functools import partial

import pytest
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from corpora.errors import InputError
from corpora.files import UNFINISHED
from paraphrase.features import ctranslate2_models, translation
from paraphrase.features.extraction import InProcess, load_model
from paraphrase.features.extractor import Compute, Extractor, resolve_extractor
from paraphrase.features.steps import Output, SuspectCount
from paraphrase.features.translation import loops
from paraphrase.settings import TranslationSettings
from tests.tiny_paraphrase import POSITIONS, WORDS, build_marian, build_opus_like, build_t5, make_pairs

TEXTS = ["el gato come pan.", "la sopa.", "un perro grande mira el fuego rojo hoy."]
TWELVE = [(pair.text1, pair.text2) for pair in make_pairs(12)]
SOURCES = [(second,) for _, second in TWELVE]
plain_t5 = partial(build_t5, behaviour="plain")
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
INPUTS = [*((pair.text1, pair.text2) for pair in make_pairs(20)), ("", " ".join(WORDS * 3))]
SINGLES = [(second,) for _, second in INPUTS]


@pytest.mark.parametrize(("build", "prefix"), [(build_marian, ""), (build_t5, "Translate Spanish to English: ")])
@pytest.mark.parametrize(("own_beams", "beams"), [(1, None), (3, None), (3, 1)])
def test_a_batch_translates_as_stock_generate_does_each_text(tmp_path, names, build, prefix, own_beams, beams):
    step = step_for(build(tmp_path, beams=own_beams), names, beams=beams)
    tokenizer, model = AutoTokenizer.from_pretrained(tmp_path), AutoModelForSeq2SeqLM.from_pretrained(tmp_path)
    rows = [
        model.generate(**tokenizer(prefix + text, return_tensors="pt"), num_beams=beams or own_beams, max_length=30)[0]
        for text in TEXTS
    ]
    expected = [Output(tokenizer.decode(row, skip_special_tokens=True).strip()) for row in rows]
    assert step.translation.prefix == prefix
    assert load_model(step, "cpu")([(text,) for text in TEXTS]) == expected
    assert len(set(expected)) > 1


def test_text_without_words_is_not_sent(names, monkeypatch):
    translator = load_model(step_for(names.translator, names), "cpu")
    monkeypatch.setattr(translator, "_generate", None)
    assert translator([("",), ("¿…?",)]) == [Output(""), Output("¿…?")]


def test_sentences_are_translated_one_by_one(names):
    translator = load_model(step_for(names.translator, names), "cpu")
    whole, *parts = translator([(" ".join(TEXTS),), *((text,) for text in TEXTS)])
    assert whole.value == " ".join(part.value for part in parts)


@pytest.mark.parametrize("text", [" ".join(WORDS * 8), ", ".join(WORDS * 4), "gato" * 150])
def test_text_over_the_limit_is_divided_and_none_is_lost(names, text):
    translator = load_model(step_for(names.translator, names), "cpu")
    pieces, tokenizer = translator.pieces(text), AutoTokenizer.from_pretrained(names.translator)
    assert "".join(pieces).replace(" ", "") == text.replace(" ", "")
    assert all(len(tokenizer(piece)["input_ids"]) <= POSITIONS for piece in pieces)
    assert translator([(text,)])[0].flag == ""


@pytest.mark.parametrize("build", [build_marian, build_t5])
@pytest.mark.parametrize("beams", [1, 2])
def test_each_output_is_capped_by_its_own_source_and_not_by_its_batch(tmp_path, names, build, beams):
    translator = load_model(step_for(build(tmp_path, "looping", beams), names), "cpu")
    tokenizer = AutoTokenizer.from_pretrained(tmp_path)
    for text, output in zip(TEXTS, translator([(text,) for text in TEXTS]), strict=True):
        assert len(output.value.split()) == 2 * len(tokenizer(text)["input_ids"]) + 10
        assert output.flag == "looping"


def test_an_empty_translation_is_flagged_and_the_source_stands_in(tmp_path, names):
    translator = load_model(step_for(build_marian(tmp_path, "empty"), names), "cpu")
    assert translator([(TEXTS[0],)]) == [Output(TEXTS[0], "empty")]


@pytest.mark.parametrize("behaviour", ["empty", "looping"])
def test_a_translator_that_mostly_fails_is_stopped_and_named(tmp_path, names, behaviour):
    with pytest.raises(InputError, match=f"{tmp_path}.* 3 {behaviour}"):
        InProcess()(step_for(build_marian(tmp_path, behaviour), names), [(text,) for text in TEXTS])


def test_the_suspect_rate_is_judged_on_all_texts_and_not_on_a_bad_start(names):
    count = SuspectCount(step_for(names.translator, names), total=100)
    count.add([Output("", "looping")] * 10)
    count.check()
    count.add([Output("")] * 89 + [Output("", "empty")])
    with pytest.raises(InputError, match="1 empty and 10 looping translations of 100"):
        count.check()


def test_repetition_is_a_loop_unless_the_source_repeats_too():
    assert loops("It is the food, the food, the food, the food.", "es la comida")
    assert not loops("ha ha ha ha", "ja ja ja ja")
    assert not loops("the food of the day and the food of the night", "la comida")


def test_translators_that_would_give_garbage_are_refused(tmp_path, names):
    with pytest.raises(InputError, match=r"Set translation\.prefix"):
        step_for(build_t5(tmp_path), names, source_language="nah")
    with pytest.raises(InputError, match="translates from 'es'"):
        step_for(names.translator, names, source_language="fr")
    with pytest.raises(InputError, match="Marian or T5"):
        step_for(names.source_encoder, names)


def step_for(folder, names, int8=(), device="cpu", exact=False, on_note=print, **settings):
    names = names.model_copy(update={"translator": str(folder)})
    settings = TranslationSettings(**settings)
    return resolve_extractor(
        ["english_cosine"], names, settings, compute=Compute(device, int8, exact), on_note=on_note
    ).steps[0]


@pytest.mark.parametrize("build", [build_opus_like, plain_t5])
@pytest.mark.parametrize(("own_beams", "beams"), [(1, None), (3, 1)])
def test_greedy_translations_are_those_of_transformers(tmp_path, names, build, own_beams, beams):
    step = step_for(build(tmp_path, beams=own_beams), names, beams=beams)
    stock = step_for(tmp_path, names, beams=beams, engine="transformers")
    expected = load_model(stock, "cpu")(SOURCES)
    assert step.translation.engine == "ctranslate2" and step.key != stock.key
    assert load_model(step, "cpu")(SOURCES) == expected and len(set(expected)) > 3


def test_a_beam_search_has_the_models_width_and_does_not_depend_on_its_batch(tmp_path, names):
    model = load_model(step_for(build_opus_like(tmp_path, beams=3), names), "cpu")
    together = model(SOURCES)
    assert together == [output for text in SOURCES for output in model([text])]
    assert together == load_model(step_for(tmp_path, names, beams=3), "cpu")(SOURCES)
    assert together != load_model(step_for(tmp_path, names, beams=1), "cpu")(SOURCES)


def test_a_model_is_converted_once_for_fp32_and_int8(tmp_path, names, monkeypatch):
    step = step_for(plain_t5(tmp_path), names)
    load_model(step, "cpu")
    monkeypatch.setattr(ctranslate2_models, "_Converter", None)
    lossy = step_for(tmp_path, names, int8=["translator"])
    assert len(load_model(lossy, "cpu")(SOURCES)) == len(SOURCES) and lossy.key != step.key


def test_a_conversion_that_changes_the_model_is_refused_and_not_kept(tmp_path, names, conversions):
    step = step_for(build_opus_like(tmp_path, zero_start=False), names)
    with pytest.raises(InputError, match=r"translation\.engine=transformers"):
        load_model(step, "cpu")
    assert not [path for path in conversions.glob(f"{step.pretrained.revision}*") if path.is_dir()]


def test_what_a_killed_conversion_left_is_removed_by_the_next(tmp_path, names, conversions):
    step = step_for(plain_t5(tmp_path, beams=5), names)
    load_model(step, "cpu")
    (folder,) = (path for path in conversions.glob(f"{step.pretrained.revision}*") if path.is_dir())
    abandoned = folder.rename(f"{folder}{UNFINISHED}0")
    load_model(step, "cpu")
    assert folder.is_dir() and not abandoned.exists()


def test_only_a_generation_config_that_is_known_to_be_missing_changes_the_engine(tmp_path, names):
    file = plain_t5(tmp_path) / "generation_config.json"
    for damaged in ("{", "[]"):
        file.write_text(damaged)
        with pytest.raises(InputError, match=r"Cannot read generation_config\.json"):
            step_for(tmp_path, names)
    file.unlink()
    assert step_for(tmp_path, names).translation.engine == "transformers"


def test_transformers_takes_what_ctranslate2_cannot_unless_that_was_asked_for(tmp_path, names):
    assert step_for(plain_t5(tmp_path / "plain"), names, device="cuda").translation.engine == "transformers"
    assert step_for(names.translator, names).translation.engine == "transformers"
    assert step_for(build_t5(tmp_path / "biased"), names).translation.engine == "transformers"
    for asked in ({"engine": "ctranslate2"}, {"int8": ["translator"]}):
        with pytest.raises(InputError, match=r"generates with .*sequence_bias"):
            step_for(tmp_path / "biased", names, **asked)
    with pytest.raises(InputError, match="CPU only"):
        step_for(tmp_path / "plain", names, int8=["translator"], device="cuda")
    with pytest.raises(InputError, match="CPU only"):
        load_model(step_for(tmp_path / "plain", names, int8=["translator"]), "cuda")


def test_an_exact_recipe_leaves_a_beam_search_to_transformers_and_says_so(tmp_path, names):
    notes = []
    exact = partial(step_for, build_opus_like(tmp_path, beams=3), names, exact=True, on_note=notes.append)
    assert [exact(beams=beams).translation.engine for beams in (None, 1)] == ["transformers", "ctranslate2"]
    assert len(notes) == 1 and "beam search" in notes[0]


def test_a_model_trained_on_a_cpu_translates_with_transformers_on_a_gpu_and_says_so(tmp_path, names):
    trained, notes = Extractor((), (step_for(plain_t5(tmp_path), names),)), []
    assert trained.moved_to("cpu", notes.append) == trained and not notes
    assert trained.moved_to("cuda", notes.append).steps == (step_for(tmp_path, names, device="cuda"),)
    assert "runs on transformers" in notes[0]


@pytest.mark.parametrize("device", DEVICES)
def test_translations_do_not_depend_on_the_budget(extractor, monkeypatch, device):
    step = extractor.only(["cross_encoder"]).steps[0]
    translator = load_model(step, device)
    expected = translator(SINGLES[:8])
    monkeypatch.setattr(translation, "_GPU_TOKENS", 30)
    monkeypatch.setattr(translator, "_device", "cuda")
    assert len(translator._batches([text for (text,) in SINGLES[:8]], 8)) > 1
    assert translator(SINGLES[:8]) == expected


def ctranslate2_on_a_gpu(names, folder):
    names = names.model_copy(update={"translator": str(build_t5(folder, "plain"))})
    settings = TranslationSettings(engine="ctranslate2")
    return resolve_extractor(["english_cosine"], names, settings, compute=Compute("cuda")).steps[0]


def test_ctranslate2_is_refused_on_a_gpu_where_it_loads_but_cannot_compute(names, tmp_path, monkeypatch):
    class WithoutCublas:
        def __init__(self, *_, **__):
            pass

        def translate_batch(self, *_, **__):
            raise RuntimeError("Library libcublas.so.12 is not found or cannot be loaded")

    step = ctranslate2_on_a_gpu(names, tmp_path)
    load_model(step, "cpu")  # converts it
    monkeypatch.setattr("ctranslate2.Translator", WithoutCublas)
    with pytest.raises(InputError, match=r"libcublas\.so\.12 is not found.*translation\.engine=transformers"):
        load_model(step, "cuda")


@pytest.mark.gpu
def test_ctranslate2_that_loads_on_a_gpu_translates_there(names, tmp_path):
    pytest.importorskip("ctranslate2")
    step = ctranslate2_on_a_gpu(names, tmp_path)
    try:
        translator = load_model(step, "cuda")
    except InputError as error:
        assert "can't compute on this GPU" in str(error)
    else:
        assert translator(SINGLES[:8]) == load_model(step, "cpu")(SINGLES[:8])
