import json
import shutil

import numpy as np
import pytest

import paraphrase
from corpora.errors import InputError
from paraphrase.features.extraction import InProcess, extract
from paraphrase.features.extractor import resolve_extractor
from paraphrase.fitting import Examples, fit_classifier
from paraphrase.saved import SavedModel
from paraphrase.settings import PretrainedNames, TranslationSettings
from paraphrase.systems import PAPER_SYSTEMS, SYSTEMS
from tests.tiny_paraphrase import WORDS, build_encoder, make_pairs

PAIRS = make_pairs(30)
LABELS = np.array([pair.label for pair in PAIRS])


def train(folder, system, extractor):
    matrix = extract(PAIRS, extractor.only(system.features), InProcess()).matrix(system.features)
    classifier, _ = fit_classifier(system.classifier, Examples(matrix, LABELS), seed=0)
    SavedModel(system.name, extractor, classifier).save(folder)
    return classifier.probabilities(matrix)


@pytest.fixture
def folder(tmp_path):
    names = PretrainedNames(source_encoder=str(build_encoder(tmp_path / "encoder")))
    train(tmp_path / "model", SYSTEMS["es-cosine"], resolve_extractor(["source_cosine"], names, TranslationSettings()))
    return tmp_path / "model"


@pytest.mark.parametrize("name", PAPER_SYSTEMS)
def test_a_loaded_model_predicts_raw_pairs_as_the_fitted_one_did(tmp_path, extractor, name):
    expected = train(tmp_path, SYSTEMS[name], extractor)
    model = paraphrase.load(tmp_path)
    predictions = model.predict(PAIRS)
    np.testing.assert_allclose([prediction.probability for prediction in predictions], expected, atol=1e-5)
    assert [prediction.label for prediction in predictions] == list(expected > 0.5)
    assert model.system == name and model.predict([]) == []
    assert sorted(path.name for path in tmp_path.iterdir()) == ["classifier.safetensors", "model.json"]


def test_predict_takes_tuples_warns_of_trimming_and_refuses_other_things(folder):
    model = paraphrase.load(folder)
    assert model.predict([(f" {PAIRS[0].text1}\n", PAIRS[0].text2)]) == model.predict(PAIRS[:1])
    with pytest.warns(UserWarning, match="trimmed"):
        model.predict([(" ".join(WORDS * 3), "el gato")])
    for wrong in (("el", "la"), [("el", None)], [("el", "la", "un")]):
        with pytest.raises(InputError, match="pairs of texts"):
            model.predict(wrong)


def test_a_pretrained_folder_that_changed_or_went_is_reported(folder):
    build_encoder(folder.parent / "encoder", seed=9)
    with pytest.raises(InputError, match=r"source_encoder .* changed"):
        paraphrase.load(folder)
    shutil.rmtree(folder.parent / "encoder")
    with pytest.raises(InputError, match="is gone"):
        paraphrase.load(folder)


def test_a_wrong_damaged_or_newer_folder_is_reported(folder):
    with pytest.raises(InputError, match="not a saved paraphrase model"):
        paraphrase.load(folder.parent)
    (folder / "classifier.safetensors").write_bytes(b"cut")
    with pytest.raises(InputError, match="damaged"):
        paraphrase.load(folder)
    record = json.loads((folder / "model.json").read_text())
    (folder / "model.json").write_text(json.dumps(record | {"format": 9}))
    with pytest.raises(InputError, match="format 9"):
        paraphrase.load(folder)
