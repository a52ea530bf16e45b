"""CTranslate2 against transformers."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import transformers

from corpora.errors import InputError
from corpora.files import UNFINISHED
from paraphrase.features import ctranslate2_models
from paraphrase.features.extraction import load_model
from paraphrase.features.extractor import Compute, Extractor, resolve_extractor
from paraphrase.settings import TranslationSettings
from tests.tiny_paraphrase import build_opus_like, build_t5, make_pairs

PAIRS = [(pair.text1, pair.text2) for pair in make_pairs(12)]
TEXTS = [(second,) for _, second in PAIRS]
plain_t5 = partial(build_t5, behaviour="plain")


def translator(folder, names, int8=(), device="cpu", exact=False, on_note=print, **settings):
    names = names.model_copy(update={"translator": str(folder)})
    settings = TranslationSettings(**settings)
    return resolve_extractor(
        ["english_cosine"], names, settings, compute=Compute(device, int8, exact), on_note=on_note
    ).steps[0]


@pytest.mark.parametrize("build", [build_opus_like, plain_t5])
@pytest.mark.parametrize(("own_beams", "beams"), [(1, None), (3, 1)])
def test_greedy_translations_are_those_of_transformers(tmp_path, names, build, own_beams, beams):
    step = translator(build(tmp_path, beams=own_beams), names, beams=beams)
    stock = translator(tmp_path, names, beams=beams, engine="transformers")
    expected = load_model(stock, "cpu")(TEXTS)
    assert step.translation.engine == "ctranslate2" and step.key != stock.key
    assert load_model(step, "cpu")(TEXTS) == expected and len(set(expected)) > 3


def test_a_beam_search_has_the_models_width_and_does_not_depend_on_its_batch(tmp_path, names):
    model = load_model(translator(build_opus_like(tmp_path, beams=3), names), "cpu")
    together = model(TEXTS)
    assert together == [output for text in TEXTS for output in model([text])]
    assert together == load_model(translator(tmp_path, names, beams=3), "cpu")(TEXTS)
    assert together != load_model(translator(tmp_path, names, beams=1), "cpu")(TEXTS)


def test_a_model_is_converted_once_for_fp32_and_int8(tmp_path, names, monkeypatch):
    step = translator(plain_t5(tmp_path), names)
    load_model(step, "cpu")
    monkeypatch.setattr(ctranslate2_models, "_Converter", None)
    lossy = translator(tmp_path, names, int8=["translator"])
    assert len(load_model(lossy, "cpu")(TEXTS)) == len(TEXTS) and lossy.key != step.key


def test_a_conversion_that_changes_the_model_is_refused_and_not_kept(tmp_path, names, conversions):
    step = translator(build_opus_like(tmp_path, zero_start=False), names)
    with pytest.raises(InputError, match=r"translation\.engine=transformers"):
        load_model(step, "cpu")
    assert not [path for path in conversions.glob(f"{step.pretrained.revision}*") if path.is_dir()]


def test_what_a_killed_conversion_left_is_removed_by_the_next(tmp_path, names, conversions):
    step = translator(plain_t5(tmp_path, beams=5), names)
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
            translator(tmp_path, names)
    file.unlink()
    assert translator(tmp_path, names).translation.engine == "transformers"


def test_transformers_takes_what_ctranslate2_cannot_unless_that_was_asked_for(tmp_path, names):
    assert translator(plain_t5(tmp_path / "plain"), names, device="cuda").translation.engine == "transformers"
    assert translator(names.translator, names).translation.engine == "transformers"
    assert translator(build_t5(tmp_path / "biased"), names).translation.engine == "transformers"
    for asked in ({"engine": "ctranslate2"}, {"int8": ["translator"]}):
        with pytest.raises(InputError, match=r"generates with .*sequence_bias"):
            translator(tmp_path / "biased", names, **asked)
    with pytest.raises(InputError, match="CPU only"):
        translator(tmp_path / "plain", names, int8=["translator"], device="cuda")
    with pytest.raises(InputError, match="CPU only"):
        load_model(translator(tmp_path / "plain", names, int8=["translator"]), "cuda")


def test_an_exact_recipe_leaves_a_beam_search_to_transformers_and_says_so(tmp_path, names):
    notes = []
    exact = partial(translator, build_opus_like(tmp_path, beams=3), names, exact=True, on_note=notes.append)
    assert [exact(beams=beams).translation.engine for beams in (None, 1)] == ["transformers", "ctranslate2"]
    assert len(notes) == 1 and "beam search" in notes[0]


def test_a_model_trained_on_a_cpu_translates_with_transformers_on_a_gpu_and_says_so(tmp_path, names):
    trained, notes = Extractor((), (translator(plain_t5(tmp_path), names),)), []
    assert trained.moved_to("cpu", notes.append) == trained and not notes
    assert trained.moved_to("cuda", notes.append).steps == (translator(tmp_path, names, device="cuda"),)
    assert "runs on transformers" in notes[0]


@pytest.mark.parametrize(("role", "inputs"), [("source_encoder", TEXTS), ("cross_encoder", PAIRS)])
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
