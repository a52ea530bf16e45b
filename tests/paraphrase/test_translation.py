import pytest
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from corpora.errors import InputError
from paraphrase.features.extraction import InProcess, load_model
from paraphrase.features.extractor import resolve_extractor
from paraphrase.features.steps import Output, SuspectCount
from paraphrase.features.translation import loops
from paraphrase.settings import TranslationSettings
from tests.tiny_paraphrase import POSITIONS, WORDS, build_marian, build_t5

TEXTS = ["el gato come pan.", "la sopa.", "un perro grande mira el fuego rojo hoy."]


def step_for(folder, names, **settings):
    names = names.model_copy(update={"translator": str(folder)})
    return resolve_extractor(["english_cosine"], names, TranslationSettings(**settings)).steps[0]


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
