import pytest

from paraphrase.features.extractor import resolve_extractor
from paraphrase.settings import TranslationSettings
from tests.tiny_paraphrase import FEATURES, build_models


@pytest.fixture(scope="session")
def names(tmp_path_factory):
    return build_models(tmp_path_factory.mktemp("models"))


@pytest.fixture(scope="session")
def extractor(names):
    return resolve_extractor(FEATURES, names, TranslationSettings())
